"""Makes a spider one worker of a shared crawl."""

import asyncio
import itertools
import json
import logging
import time
import uuid
from contextlib import suppress
from typing import Any, Self

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro, ensure_awaitable
from scrapy_redis.scheduler import Scheduler
from twisted.internet.defer import Deferred

from crawlproj.frontier import bloom, codec
from crawlproj.frontier.dupefilter import report_bloom
from crawlproj.frontier.job import describe_crawl
from crawlproj.frontier.redis.acknowledger import Acknowledger
from crawlproj.frontier.redis.clock import RedisClock
from crawlproj.frontier.redis.queue import LeaseQueue, Message
from crawlproj.frontier.redis.server import RedisAway, Server, url_of
from crawlproj.politeness.hosts import OFFER_SECS, WAKE, hosts_of
from crawlproj.run.outcome import Tally, abort, outcome_of
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import downloads_under_way, requests_under_way
from crawlproj.utils.settings import read_number, server_url
from crawlproj.utils.text import describe, printable, redact
from crawlproj.utils.workers import this_worker

logger = logging.getLogger(__name__)

MOST_DEATHS = 4
_MESSAGES_PER_CALL = 500
_IDLE_SIGNAL_SECS = 1
_SHORTEST_POLL_SECS, _POLL_SECS = 0.005, 0.1


class SharedScheduler(Scheduler):  # type: ignore[misc]
    """The engine's calls never block: one background task does all the talking to Redis."""

    queue: LeaseQueue
    has_host_queues = True

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._crawler, self._outcome, self._hosts = crawler, outcome_of(crawler), hosts_of(crawler)
        self._server = Server(server_url(settings, "REDIS_URL"), crawler.spidercls.name)
        self._clock = RedisClock(self._server)
        self._lease_secs = read_number(settings, "REDIS_LEASE_SECS", 30)
        self._outage_secs = read_number(settings, "REDIS_OUTAGE_SECS", 60)
        self._layers = bloom.plan_for(settings) if settings.getbool("BLOOM_ENABLED") else []
        self._concurrency = settings.getint("CONCURRENT_REQUESTS") or 100
        self._per_host = settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        self._nudge = asyncio.Event()
        self._talking: asyncio.Task[None] | None = None
        self._away_since: float | None = None
        self._alone = self._over = self._closing = self._asking = False
        self._state, self._state_version = state_of(crawler), 0
        self._name, self._queued = uuid.uuid4().hex, 0
        self._idle = self._is_waiting = False  # Whether the spider agrees to end, or wants to wait.
        self._next_idle_signal, self._was_idle = 0.0, False
        # The filter lives in Redis, so that checking a URL and queueing it are one step.
        super().__init__(
            self._server.redis,
            persist=True,
            queue_cls=LeaseQueue,
            dupefilter=BaseDupeFilter(),
            serializer=codec,
        )
        crawler.signals.connect(self._start_talking, signals.engine_started)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @staticmethod
    def check_settings(settings: BaseSettings) -> None:
        Server(server_url(settings, "REDIS_URL"), "")
        read_number(settings, "REDIS_OUTAGE_SECS")
        if (lease := read_number(settings, "REDIS_LEASE_SECS", 30)) < 0.5:
            raise SetupError(f"REDIS_LEASE_SECS must be 0.5 or more, not {lease:g}")

    def open(self, spider: Spider) -> Deferred[None]:
        super().open(spider)
        self._state.send = lambda key, value: self.queue.outbox.append(("state", key, value))
        return deferred_from_coro(self._join(spider))

    def close(self, reason: str) -> Deferred[None]:
        return deferred_from_coro(self._leave(reason))

    def enqueue_request(self, request: Request) -> bool:
        if WAKE in request.meta:
            return True
        if self.queue.filter.is_seen_here(request):
            return False
        self._crawler.stats.inc_value("scheduler/enqueued/redis")
        self._idle, self._next_idle_signal = False, 0
        self._nudge.set()
        return bool(super().enqueue_request(request))

    def has_pending_requests(self) -> bool:
        """To the engine, always. Only Redis knows when the whole crawl is idle."""
        return not self._asking or len(self.queue) > 0

    @property
    def backlog(self) -> int:
        return self._queued + len(self.queue) + len(self.queue.outbox)

    def next_request(self) -> Request | None:
        request: Request | None = super().next_request()
        if request:
            self._crawler.stats.inc_value("scheduler/dequeued/redis")
            self._idle = False
            # A suspect stays here until its end, even to wait for its host.
            (self._hosts.tried_alone if self._alone else self._hosts.scheduled).add(request)
        elif self._talking and self.queue.held and not requests_under_way(self._crawler):
            self._acknowledger.hurry()
        if len(self.queue) <= self._concurrency // 4:
            self._nudge.set()
        return request

    async def _join(self, spider: Spider) -> None:
        group = worker.group if (worker := this_worker()) else ""
        with self._outcome.opening():
            try:
                crawl = await self._server.join(describe_crawl(spider), self._layers, group)
            except RedisAway as error:
                raise SetupError(str(error)) from None
            self._layers = [bloom.Layer(*layer) for layer in json.loads(crawl["layers"])]
            self._shared = self._outcome.joined(crawl["id"], self._server.name, int(crawl["items"]))
            self._acknowledger = Acknowledger(self._crawler, self.queue, self._shared, self._nudge)
            self._hosts.shared_clock = self._clock
            await ensure_awaitable(self.queue.filter.open())

    def _start_talking(self) -> None:
        self._acknowledger.start()
        self._talking = asyncio.create_task(self._talk())

    def _is_quiet(self) -> bool:
        self._asking = True
        try:
            return self._crawler.engine.spider_is_idle()
        finally:
            self._asking = False

    def _signal_idle(self) -> bool:
        """No request is left anywhere. Return whether the spider was asked for more."""
        if self._idle or time.monotonic() < self._next_idle_signal or not self._is_quiet():
            return False
        self._idle, self._next_idle_signal = True, time.monotonic() + _IDLE_SIGNAL_SECS
        self._was_idle = True
        results = self._crawler.signals.send_catch_log(
            signals.spider_idle, spider=self.spider, dont_log=(DontCloseSpider, CloseSpider)
        )
        raised = [getattr(result, "value", None) for _, result in results]
        self._is_waiting = any(isinstance(error, DontCloseSpider) for error in raised)
        self._idle = self._idle and not self._is_waiting
        for error in raised if self._idle else ():
            if isinstance(error, CloseSpider) and error.reason != "finished":
                self._idle = False
                deferred_from_coro(self._crawler.engine.close_spider_async(reason=error.reason))
        return True

    def _take_state(self, version: int, *flat: bytes) -> None:
        self._state_version = version
        unsent = {key for verb, key, _ in self.queue.outbox if verb == "state"} if flat else ()
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            if key.decode() not in unsent:  # Ours is newer.
                self._state.receive(key.decode(), value.decode())

    async def _talk(self) -> None:
        while not self._over and not self._closing:
            self._nudge.clear()
            try:
                pause = await self._exchange()
            except RedisAway as error:
                self._note_outage(error)
                await asyncio.sleep(2 * _POLL_SECS)
                continue
            except Exception as error:  # Or the worker would wait for ever.
                logger.exception("The shared queue failed")
                self._stop(f"The shared queue failed: {describe(error)}")
                return
            if not self.queue.outbox:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._nudge.wait()

    async def _exchange(self) -> float:
        """Return how long it is until the next call is due."""
        engine, queue = self._crawler.engine, self.queue
        leaving = self._closing or not engine.running
        if leaving:
            queue.give_back_unstarted()
        messages = list(itertools.islice(queue.outbox, _MESSAGES_PER_CALL))
        self._alone = self._alone and bool(queue.held)
        want = self._concurrency * 3 // 2 - len(queue) - downloads_under_way(self._crawler)
        want += self._hosts.silent
        all_told = len(messages) == len(queue.outbox) and not self._acknowledger.has_untold
        worker = {
            "crawl": self._shared.id,
            "held": list(queue.held),
            "lease": int(self._lease_secs * 1000),
            "most_deaths": MOST_DEATHS,
            "reconnected": self._away_since is not None,
            "state": self._state_version,
            "name": self._name,
            "waiting": self._is_waiting and not leaving,
            "want": 0 if leaving or self._alone or engine.paused else max(0, want),
            "room": self._hosts.room(),
            "usual_room": self._per_host,
            "offer": OFFER_SECS * 1000,
            "idle": self._idle and all_told and not leaving and self._is_quiet(),
        }
        state, *reply = await self._server.exchange(worker, messages)
        self._away_since = None
        queue.sent(len(messages))
        if state == b"finished":
            # A slow starter only repeats the start requests, but a spider that waits has new ones.
            self._finish(json.loads(reply[0]), [*messages, *queue.outbox] * self._was_idle)
        elif state == b"gone":
            self._stop(
                f"The crawl has gone from Redis at {self._server.name}: it came back empty, or "
                "the queue was reset. The crawl is not finished. The same command starts it anew."
            )
        else:
            leased, alone, due, filtered, self._queued, is_drained, new_state = reply
            self._take_state(*new_state)
            self._alone = self._alone or bool(alone)
            self._crawler.stats.inc_value("dupefilter/filtered", filtered)
            queue.receive(leased)
            if len(queue):
                self._hosts.wake_engine()
            if is_drained and not leaving and not queue.outbox and self._signal_idle():
                return 0
            if due <= 0 and not leased:  # We have no room. The engine asks again when there is.
                return _POLL_SECS
            return float(min(max(due / 1000, _SHORTEST_POLL_SECS), _POLL_SECS))
        return 0

    def _finish(self, result: dict[str, Any], unheard: list[Message]) -> None:
        cause = f"set aside, as {MOST_DEATHS} workers died on it"
        aside = [printable(redact(f"{url_of(queued)}: {cause}")) for queued in result["aside"]]
        lost = Tally(result["lost"], [*aside, *result["losses"]])
        for verb, _, queued in unheard:
            if verb == "push" and isinstance(queued, bytes):
                lost.add(printable(redact(f"{url_of(queued)}: the shared crawl had just finished")))
        self._outcome.all_finished(lost, result["items"], result["rejected"], set(result["spools"]))
        if self._layers:
            report_bloom(self._crawler, self._layers, result["added"])
        self._over = True
        deferred_from_coro(self._crawler.engine.close_spider_async(reason="finished"))

    def _note_outage(self, error: RedisAway) -> None:
        if self._away_since is None:
            self._away_since = time.monotonic()
            logger.warning("%s. Trying again for up to %g s.", error, self._outage_secs)
        elif time.monotonic() - self._away_since > self._outage_secs:
            self._stop(f"{error}. Gave up after REDIS_OUTAGE_SECS; the same command resumes.")

    def _stop(self, message: str) -> None:
        self._over = True
        self._hosts.stop()
        abort(self._crawler, message, "redis_failed")

    async def _leave(self, reason: str) -> None:
        if self._talking:
            await self._acknowledger.close()
            self._closing = True
            self._nudge.set()
            await self._talking
            with suppress(RedisAway):  # The leases then run out by themselves.
                while not self._over and (self.queue.outbox or len(self.queue) or self._is_waiting):
                    self._is_waiting = False
                    await self._exchange()
        self.queue.filter.close(reason)
        await self._clock.close()
        await self._server.close()
