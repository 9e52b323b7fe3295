"""Each host's pace: when it may be asked again, and by how many requests at once.

Only this module changes a host's state. The others tell `Hosts` what happened.
"""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from crawlproj.politeness.local_clock import SLOW_SECS, LocalClock
from crawlproj.utils import scrapy_internals
from crawlproj.utils.settings import HOST_CLOCK, read_number

# How long a request that was let out of the queue may take to reach the throttle. It never does if
# the page has been cached in the meantime.
OFFER_SECS = 0.05
# A download stops counting against CONCURRENT_REQUESTS once its host has said nothing for this
# long: before its first page, and after. Only so many may, for each that the setting allows.
_FIRST_SILENCE_SECS, _LATER_SILENCE_SECS, _SILENT_PER_REQUEST = 2, 10, 8
_MOST_IDLE_CONNECTIONS = 200
WAKE = "_wake_engine"
WAITING = "_waiting_for"
# A host queue has its host's key as its name. Requests that wait for robots.txt may yet be cache
# hits, so they have a queue apart from the misses, with this after the key.
_FOR_ROBOTS = "/robots.txt"


@dataclass(eq=False)
class Host:
    key: str
    concurrency: int
    delay: float  # DOWNLOAD_DELAY, as AutoThrottle has adjusted it.
    jitter: float
    floor: float = 0  # Crawl-delay.
    slow: float = 0  # The delay after a 429.
    slow_until: float = 0
    ready_at: float = 0
    busy: int = 0
    last_answer: float = 0
    waiters: deque[asyncio.Future[None]] = field(default_factory=deque)
    offers: dict[Request, float] = field(default_factory=dict)
    loading_robots: int = 0
    given_up: str = ""
    is_alive: bool = False  # Whether its last download of a page was answered.
    silent: int = 0  # Its downloads that no longer count.

    @property
    def has_own_pace(self) -> bool:
        return bool(self.floor or self.given_up)

    @property
    def patience(self) -> float:
        return _LATER_SILENCE_SECS if self.is_alive else _FIRST_SILENCE_SECS

    @property
    def is_full(self) -> bool:
        return self.busy >= self.concurrency or self.silent > 0

    def gap(self, now: float) -> float:
        return max(self.delay, self.floor, self.slow if now < self.slow_until else 0)


class SharedClock(Protocol):
    """Paces a host across processes."""

    async def take(self, host: str, gap: float) -> float:
        """Take the host's turn and return 0, or return the seconds to wait."""

    def hold(self, host: str, seconds: float, slow: float) -> None: ...

    async def robots(self, origin: str, body: bytes | None) -> bytes | None:
        """Share a robots.txt with other workers or, given None, ask for theirs."""


class Hosts:
    """Does the waiting that Scrapy's download slots would do.

    A request asleep in a slot counts against CONCURRENT_REQUESTS, so it would hold up cache hits
    and other hosts. Here it goes back to the scheduler. AutoThrottle still sets the slot's delay,
    and we read it from there.
    """

    def __init__(self, crawler: Crawler, now: Callable[[], float]) -> None:
        self._crawler, self.now = crawler, now
        self._hosts: dict[str, Host] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._active: set[Host] = set()  # Those with downloads under way.
        self._watchers: list[set[str]] = []
        self._connections: dict[object, int] = {}  # How many may be idle, by where they lead.
        self._idle = self.silent = 0
        self._most_silent = _SILENT_PER_REQUEST * crawler.settings.getint("CONCURRENT_REQUESTS")
        self._closed = False
        self._stopped = False
        clock = crawler.settings[HOST_CLOCK]
        self.shared_clock: SharedClock | None = LocalClock(clock) if clock else None
        # The requests that our scheduler handed out. Only they can be handed back.
        self.scheduled: WeakSet[Request] = WeakSet()
        self.tried_alone: WeakSet[Request] = WeakSet()  # These go back only if the crawl stops.
        for name in ("DOWNLOAD_DELAY", "DOWNLOAD_DELAY_JITTER"):
            read_number(crawler.settings, name)
        crawler.signals.connect(self._close, signals.spider_closed)

    def of(self, request: Request) -> Host:
        # Scrapy writes the slot's name into meta, and a redirect to another host copies it.
        chain = request.meta.get("redirect_urls", ())
        if chain and request.meta.get("download_slot") in [urlsplit(url).hostname for url in chain]:
            del request.meta["download_slot"]
        if "download_slot" in request.meta and (server := self.server_of(request)).has_own_pace:
            return server
        return self.named(scrapy_internals.slot_key(self._crawler, request).removeprefix("www."))

    def server_of(self, request: Request) -> Host:
        """The host that robots.txt speaks for, whatever `download_slot` the spider has chosen."""
        return self.named((urlparse_cached(request).hostname or "").removeprefix("www."))

    def can_go_back(self, request: Request) -> bool:
        return request in self.scheduled or (request in self.tried_alone and self.is_stopping())

    def named(self, key: str) -> Host:
        if key not in self._hosts:
            settings = self._crawler.settings
            slots = settings.getdict("DOWNLOAD_SLOTS")
            own = slots.get(key) or slots.get(f"www.{key}", {})
            self._hosts[key] = Host(
                key,
                max(1, own.get("concurrency", settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"))),
                own.get("delay", settings.getfloat("DOWNLOAD_DELAY")),
                own.get(
                    "jitter",
                    0.5 * own["randomize_delay"] if "randomize_delay" in own else _jitter(settings),
                ),
            )
        return self._hosts[key]

    async def take_turn(self, host: Host, request: Request) -> bool:
        """Take the host's turn and one of its connections, if both are free."""
        now = self.now()
        if host.is_full or now < host.ready_at:
            return False
        if (delay := scrapy_internals.slot_delay(self._crawler, request)) is not None:
            host.delay = delay
        # Jitter only adds, so that a delay is a promise to the site.
        gap = max(host.gap(now), host.delay * (1 + random.random() * host.jitter))
        host.busy += 1
        if self.shared_clock and (wait := await self.shared_clock.take(host.key, gap)):
            host.busy -= 1
            host.ready_at = max(host.ready_at, self.now() + wait)
            return False
        if gap:
            host.ready_at = max(host.ready_at, self.now() + gap)
        self._active.add(host)
        self._count_connection(host, request)
        return True

    def went_silent(self, host: Host) -> bool:
        """A download has had no answer for `host.patience`. Return whether it stops counting."""
        if (
            host.is_alive and self.now() - host.last_answer < host.patience
        ) or self.silent >= self._most_silent:
            return False
        host.silent, self.silent = host.silent + 1, self.silent + 1
        self.wake_engine()
        return True

    def download_ended(
        self, host: Host, *, was_silent: bool = False, is_alive: bool | None = None
    ) -> None:
        host.busy -= 1
        host.silent, self.silent = host.silent - was_silent, self.silent - was_silent
        host.is_alive = host.is_alive if is_alive is None else is_alive
        host.last_answer = self.now()
        self._note_change(host)
        if host.floor:  # Counted from the answer, the gap holds by the server's clock too.
            self.hold(host, host.floor)
        while host.waiters and not _release(host.waiters.popleft()):
            pass

    async def connection_freed(self, host: Host, timeout: float) -> None:
        """Or `timeout` has passed. Most requests of a fast crawl come here, so it is kept cheap."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        host.waiters.append(waiter)
        timer = loop.call_later(timeout, _release, waiter)
        await waiter
        timer.cancel()

    def hold(self, host: Host, seconds: float, slow: float = 0) -> None:
        """Send nothing to `host` for `seconds`, and then keep gaps of `slow` for a while."""
        now = self.now()
        host.ready_at = max(host.ready_at, now + seconds)
        if slow:
            host.slow, host.slow_until = slow, now + seconds + SLOW_SECS
        if self.shared_clock:
            self.shared_clock.hold(host.key, seconds, slow)

    def speed_up(self, host: Host, slow: float) -> None:
        """Shorten the gaps that `hold` has set."""
        host.slow = slow
        if self.shared_clock:
            self.shared_clock.hold(host.key, 0, max(slow, 1e-6))

    def give_up(self, host: Host, reason: str) -> None:
        host.given_up = reason
        self._note_change(host)
        self.wake_engine()

    def robots_requested(self, host: Host) -> None:
        host.loading_robots += 1
        self._active.add(host)

    def robots_ended(self, host: Host) -> None:
        host.loading_robots -= 1
        self._note_change(host)
        self.wake_engine()

    def crawl_delay_found(self, host: Host, delay: float) -> bool:
        """Return whether it is longer than any before."""
        if longer := host.floor < delay < math.inf:
            host.floor = delay
        return longer

    def offered(self, queue: str, request: Request) -> None:
        """The scheduler has let `request` out of a host queue, to take the next turn."""
        if not queue.endswith(_FOR_ROBOTS) and not (host := self.named(queue)).given_up:
            host.offers[request] = self.now() + OFFER_SECS

    def arrived(self, host: Host, request: Request) -> bool:
        """`request` has reached the throttle. Return whether it had been offered a turn."""
        self._note_change(host)
        return host.offers.pop(request, None) is not None

    def watch(self) -> set[str]:
        """A set that gets each host queue whose wait may have become shorter than it was."""
        self._watchers.append(set())
        return self._watchers[-1]

    def send_back(self, request: Request, host: Host, *, for_robots: bool = False) -> Request:
        """Mark `request` so that a middleware can return it to wait in the scheduler."""
        self._crawler.stats.inc_value("politeness/sent_back")
        self.scheduled.discard(request)
        request.meta[WAITING] = [host.key + _FOR_ROBOTS * for_robots, request.dont_filter]
        request.dont_filter = True
        return request

    def wait_for(self, queue: str) -> float:
        """Seconds until the scheduler should let a request out of a host queue."""
        host = self.named(queue.removesuffix(_FOR_ROBOTS))
        if host.given_up:
            return 0
        if host.loading_robots:
            return math.inf
        if queue != host.key:
            return 0
        now = self.now()
        host.offers = {request: end for request, end in host.offers.items() if end > now}
        crowded = host.is_full or host.busy + len(host.offers) >= host.concurrency
        if host.offers and (crowded or host.gap(now)):
            return min(host.offers.values()) - now
        # The engine asks again by itself whenever a download ends.
        return math.inf if crowded else max(0, host.ready_at - now)

    def room(self) -> dict[str, int]:
        """How many requests each host queue may let out, where that is fewer than usual."""
        room = {}
        for host in self._active:
            if host.loading_robots:
                room[host.key] = room[host.key + _FOR_ROBOTS] = 0
            elif host.busy:
                room[host.key] = 0 if host.is_full else host.concurrency - host.busy
        return room

    def wake_engine(self, after: float = 0) -> None:
        """Have the engine ask the scheduler again, which it otherwise does every 5 seconds."""
        loop = asyncio.get_running_loop()
        if after < math.inf and (not self._timer or loop.time() + after < self._timer_due):
            if self._timer:
                self._timer.cancel()
            # uvloop's timers can't all say when they are due.
            self._timer, self._timer_due = loop.call_later(after, self._wake), loop.time() + after

    def stop(self) -> None:
        self._stopped = True

    def is_stopping(self) -> bool:
        return self._stopped or scrapy_internals.is_closing(self._crawler)

    def _note_change(self, host: Host) -> None:
        for changed in self._watchers:
            changed.update((host.key, host.key + _FOR_ROBOTS))
        if not host.busy and not host.loading_robots:
            self._active.discard(host)

    def _count_connection(self, host: Host, request: Request) -> None:
        """Scrapy keeps idle connections to every host for four minutes, each with an open file."""
        place = urlparse_cached(request)[:2], request.meta.get("proxy")
        if (more := host.busy - self._connections.get(place, 0)) > 0:
            self._connections[place], self._idle = host.busy, self._idle + more
            if self._idle > _MOST_IDLE_CONNECTIONS and len(self._connections) > 1:
                scrapy_internals.close_idle_connections(self._crawler)
                self._connections, self._idle = {}, 0

    def _wake(self) -> None:
        self._timer = None
        engine, scheduler = self._crawler.engine, scrapy_internals.scheduler_of(self._crawler)
        if engine.running and not self._closed and hasattr(scheduler, "has_host_queues"):
            # Scheduling a request is the only public way. Our schedulers drop this one.
            engine.crawl(Request("data:,", meta={WAKE: True}, dont_filter=True))

    def _close(self) -> None:
        self._closed = True


def _jitter(settings: BaseSettings) -> float:
    old, new = (
        settings.getpriority(n) or 0 for n in ("RANDOMIZE_DOWNLOAD_DELAY", "DOWNLOAD_DELAY_JITTER")
    )
    if old > new:
        return 0.5 * settings.getbool("RANDOMIZE_DOWNLOAD_DELAY")
    return settings.getfloat("DOWNLOAD_DELAY_JITTER", 0.5)  # Older versions of Scrapy lack it.


def _release(waiter: asyncio.Future[None]) -> bool:
    """Return whether it was still waiting."""
    if waiting := not waiter.done():
        waiter.set_result(None)
    return waiting


_registries: WeakKeyDictionary[Crawler, Hosts] = WeakKeyDictionary()


def hosts_of(crawler: Crawler, now: Callable[[], float] = time.monotonic) -> Hosts:
    """The first call for a crawler chooses the clock, which all of politeness then reads."""
    if crawler not in _registries:
        _registries[crawler] = Hosts(crawler, now)
    return _registries[crawler]
