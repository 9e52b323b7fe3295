"""The scheduler of a single process, where requests wait for their host's turn."""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.pqueues import QueueProtocol, ScrapyPriorityQueue

from crawlproj.politeness.hosts import WAITING, WAKE, Hosts, hosts_of

_UNTRIED = ""
_MOST_OPEN_QUEUES = 16  # On disk, each keeps files open.


class PoliteScheduler(Scheduler):
    has_host_queues = True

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
    """One queue for requests that may yet be cache hits, and one for each host's misses."""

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
        self._resting = dict(startprios or {})  # The priorities of the queues that are closed.
        self._lengths = {name: len(self._queue(name)) for name in list(self._resting)}

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: object, **kwargs: object) -> Self:
        return cls(crawler, *args, **kwargs)  # type: ignore[arg-type]

    def push(self, request: Request) -> None:
        name = request.meta[WAITING][0] if WAITING in request.meta else _UNTRIED
        self._queue(name).push(request)
        self._lengths[name] = self._lengths.get(name, 0) + 1

    def pop(self) -> Request | None:
        soonest = math.inf
        for name in [name for name in self._lengths if name != _UNTRIED]:
            if wait := self._hosts.wait_for(name):
                soonest = min(soonest, wait)
            elif request := self._pop(name):
                _, request.dont_filter = request.meta.pop(WAITING)
                self._hosts.offered(name, request)
                return request
        if request := self._pop(_UNTRIED):
            return request
        self._hosts.wake_engine(soonest)
        return None

    def close(self) -> dict[str, Iterable[int]]:
        self._resting |= {name: queue.close() for name, queue in self._opened.items()}
        self._opened.clear()
        self._lengths.clear()
        return self._resting

    def __len__(self) -> int:
        return sum(self._lengths.values())

    def _queue(self, name: str) -> ScrapyPriorityQueue:
        if (queue := self._opened.pop(name, None)) is None:
            queue = ScrapyPriorityQueue(
                self._crawler,
                self._queue_cls,
                f"{self._key}/{hashlib.sha256(name.encode()).hexdigest()[:16]}",
                self._resting.pop(name, ()),
                start_queue_cls=self._start_queue_cls,
            )
        self._opened[name] = queue
        if self._key and len(self._opened) > _MOST_OPEN_QUEUES:
            oldest = next(iter(self._opened))
            self._resting[oldest] = self._opened.pop(oldest).close()
        return queue

    def _pop(self, name: str) -> Request | None:
        if self._lengths.pop(name, None) is None:
            return None
        queue, request = self._queue(name), None
        while request is None and len(queue):
            request = queue.pop()
        if left := len(queue):
            self._lengths[name] = left  # At the back, so that hosts take turns.
        else:
            self._opened.pop(name).close()
        return request
