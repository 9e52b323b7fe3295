"""Makes a spider one worker of a shared crawl."""

import asyncio
import itertools
import json
import logging
import time
from contextlib import suppress
from typing import Any, Self

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.exceptions import DontCloseSpider
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro
from scrapy_redis.scheduler import Scheduler
from twisted.internet.defer import Deferred

from crawlproj.frontier import bloom, codec
from crawlproj.frontier.dupefilter import report_bloom
from crawlproj.frontier.job import describe_crawl
from crawlproj.frontier.redis.acknowledger import Acknowledger
from crawlproj.frontier.redis.clock import RedisClock
from crawlproj.frontier.redis.queue import LeaseQueue
from crawlproj.frontier.redis.server import RedisAway, Server, url_of
from crawlproj.politeness.hosts import OFFER_SECS, WAKE, hosts_of
from crawlproj.run.outcome import Tally, outcome_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import downloads_under_way
from crawlproj.utils.settings import read_number, server_url
from crawlproj.utils.text import describe, printable, redact
from crawlproj.utils.workers import worker_file

logger = logging.getLogger(__name__)

MOST_DEATHS = 4
_MESSAGES_PER_CALL = 500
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
        self._idle = self._alone = self._over = self._closing = False
        # The filter lives in Redis, so that checking a URL and queueing it are one step.
        super().__init__(
            self._server.redis,
            persist=True,
            queue_cls=LeaseQueue,
            dupefilter=BaseDupeFilter(),
            serializer=codec,
        )
        crawler.signals.connect(self._on_idle, signals.spider_idle)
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
        return deferred_from_coro(self._join(spider))

    def close(self, reason: str) -> Deferred[None]:
        return deferred_from_coro(self._leave())

    def enqueue_request(self, request: Request) -> bool:
        if WAKE not in request.meta:
            self._crawler.stats.inc_value("scheduler/enqueued/redis")
            self._idle = False
            self._nudge.set()
            super().enqueue_request(request)
        return True

    def next_request(self) -> Request | None:
        request: Request | None = super().next_request()
        if request:
            self._crawler.stats.inc_value("scheduler/dequeued/redis")
            self._idle = False
            if not self._alone:  # A suspect stays here until its end, even to wait for its host.
                self._hosts.scheduled.add(request)
        if len(self.queue) <= self._concurrency // 4:
            self._nudge.set()
        return request

    async def _join(self, spider: Spider) -> None:
        group = path.parent.name if (path := worker_file()) else ""
        with self._outcome.opening():
            try:
                crawl = await self._server.join(describe_crawl(spider), self._layers, group)
            except RedisAway as error:
                raise SetupError(str(error)) from None
            self._layers = [bloom.Layer(*layer) for layer in json.loads(crawl["layers"])]
            self._shared = self._outcome.joined(crawl["id"], self._server.name)
            self._acknowledger = Acknowledger(self._crawler, self.queue, self._shared, self._nudge)
            self._hosts.shared_clock = self._clock

    def _start_talking(self) -> None:
        self._acknowledger.start()
        self._talking = asyncio.create_task(self._talk())

    def _on_idle(self) -> None:
        if not self._over:
            if not self._idle:
                self._idle = True
                self._acknowledger.hurry()
                self._nudge.set()
            raise DontCloseSpider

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
        all_told = len(messages) == len(queue.outbox) and not self._acknowledger.has_untold
        worker = {
            "crawl": self._shared.id,
            "held": list(queue.held),
            "lease": int(self._lease_secs * 1000),
            "most_deaths": MOST_DEATHS,
            "reconnected": self._away_since is not None,
            "want": 0 if leaving or self._alone or engine.paused else max(0, want),
            "room": self._hosts.room(),
            "usual_room": self._per_host,
            "offer": OFFER_SECS * 1000,
            "idle": self._idle and all_told and not leaving and engine.spider_is_idle(),
        }
        state, *reply = await self._server.exchange(worker, messages)
        self._away_since = None
        queue.sent(len(messages))
        if state == b"finished":
            self._finish(json.loads(reply[0]))
        elif state == b"gone":
            self._stop(
                f"The crawl has gone from Redis at {self._server.name}: it came back empty, or "
                "the queue was reset. The crawl is not finished. The same command starts it anew."
            )
        else:
            leased, alone, due, filtered = reply
            self._alone = self._alone or bool(alone)
            self._crawler.stats.inc_value("dupefilter/filtered", filtered)
            queue.receive(leased)
            if len(queue):
                self._hosts.wake_engine()
            if due <= 0 and not leased:  # We have no room. The engine asks again when there is.
                return _POLL_SECS
            return float(min(max(due / 1000, _SHORTEST_POLL_SECS), _POLL_SECS))
        return 0

    def _finish(self, result: dict[str, Any]) -> None:
        cause = f"set aside, as {MOST_DEATHS} workers died on it"
        aside = [printable(redact(f"{url_of(queued)}: {cause}")) for queued in result["aside"]]
        lost = Tally(result["lost"], [*aside, *result["losses"]])
        self._outcome.all_finished(lost, result["items"], result["rejected"], set(result["spools"]))
        if self._layers:
            report_bloom(self._crawler, self._layers, result["added"])
        self._over = True
        self._hosts.wake_engine()

    def _note_outage(self, error: RedisAway) -> None:
        if self._away_since is None:
            self._away_since = time.monotonic()
            logger.warning("%s. Trying again for up to %g s.", error, self._outage_secs)
        elif time.monotonic() - self._away_since > self._outage_secs:
            self._stop(f"{error}. Gave up after REDIS_OUTAGE_SECS; the same command resumes.")

    def _stop(self, message: str) -> None:
        self._over = True
        self._hosts.stop()
        self._outcome.fail(message)
        if not self._closing:
            deferred_from_coro(self._crawler.engine.close_spider_async(reason="redis_failed"))

    async def _leave(self) -> None:
        if self._talking:
            await self._acknowledger.close()
            self._closing = True
            self._nudge.set()
            await self._talking
            with suppress(RedisAway):  # The leases then run out by themselves.
                while not self._over and (self.queue.outbox or len(self.queue)):
                    await self._exchange()
        await self._clock.close()
        await self._server.close()
