"""The scheduler of a single process, where requests wait for their host's turn."""

import hashlib
import math
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.pqueues import QueueProtocol, ScrapyPriorityQueue

from crawlproj.politeness.hosts import OFFER_SECS, WAITING, WAKE, Hosts, hosts_of

_UNTRIED = ""
_MOST_OPEN_LANES = 16  # On disk, each keeps files open.


class PoliteScheduler(Scheduler):
    @cached_property
    def _hosts(self) -> Hosts:
        assert self.crawler
        return hosts_of(self.crawler)

    def enqueue_request(self, request: Request) -> bool:
        return WAKE in request.meta or super().enqueue_request(request)

    def next_request(self) -> Request | None:
        request = super().next_request()
        if request and isinstance(self.mqs, HostQueues):
            self._hosts.scheduled.add(request)
        return request


class HostQueues:
    """One lane for requests that may yet be cache hits, and one for each host's misses."""

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: type[QueueProtocol],
        key: str,
        startprios: dict[str, Iterable[int]] | None = None,
        *,
        start_queue_cls: type[QueueProtocol] | None = None,
    ) -> None:
        self._crawler, self._hosts, self._key = crawler, hosts_of(crawler), key
        self._queue_cls, self._start_queue_cls = downstream_queue_cls, start_queue_cls
        self._opened: dict[str, ScrapyPriorityQueue] = {}  # The least recently used comes first.
        self._resting = dict(startprios or {})  # The priorities of the lanes that are closed.
        self._lanes = {name: len(self._lane(name)) for name in list(self._resting)}

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: object, **kwargs: object) -> Self:
        return cls(crawler, *args, **kwargs)  # type: ignore[arg-type]

    def push(self, request: Request) -> None:
        name = request.meta[WAITING][0] if WAITING in request.meta else _UNTRIED
        self._lane(name).push(request)
        self._lanes[name] = self._lanes.get(name, 0) + 1

    def pop(self) -> Request | None:
        now, soonest = time.monotonic(), math.inf
        for name in [name for name in self._lanes if name != _UNTRIED]:
            host = self._hosts.named(name)
            if wait := self._hosts.wait_for(host, now):
                soonest = min(soonest, wait)
            elif request := self._pop(name):
                _, request.dont_filter = request.meta.pop(WAITING)
                if not host.given_up:
                    host.offers[request] = now + OFFER_SECS
                return request
        if request := self._pop(_UNTRIED):
            return request
        self._hosts.wake_engine(soonest)
        return None

    def close(self) -> dict[str, Iterable[int]]:
        self._resting |= {name: lane.close() for name, lane in self._opened.items()}
        self._opened.clear()
        self._lanes.clear()
        return self._resting

    def __len__(self) -> int:
        return sum(self._lanes.values())

    def _lane(self, name: str) -> ScrapyPriorityQueue:
        if (lane := self._opened.pop(name, None)) is None:
            lane = ScrapyPriorityQueue(
                self._crawler,
                self._queue_cls,
                f"{self._key}/{hashlib.sha256(name.encode()).hexdigest()[:16]}",
                self._resting.pop(name, ()),
                start_queue_cls=self._start_queue_cls,
            )
        self._opened[name] = lane
        if self._key and len(self._opened) > _MOST_OPEN_LANES:
            oldest = next(iter(self._opened))
            self._resting[oldest] = self._opened.pop(oldest).close()
        return lane

    def _pop(self, name: str) -> Request | None:
        if self._lanes.pop(name, None) is None:
            return None
        lane, request = self._lane(name), None
        while request is None and len(lane):
            request = lane.pop()
        if left := len(lane):
            self._lanes[name] = left  # At the back, so that hosts take turns.
        else:
            self._opened.pop(name).close()
        return request
