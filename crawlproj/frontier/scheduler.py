"""The scheduler of a single process, where requests wait for their host's turn."""

import hashlib
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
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

    @property
    def backlog(self) -> int:
        return len(self)

    def enqueue_request(self, request: Request) -> bool:
        return WAKE in request.meta or super().enqueue_request(request)

    def next_request(self) -> Request | None:
        request = super().next_request()
        if request and isinstance(self.mqs, HostQueues):
            self._hosts.scheduled.add(request)
        return request


class HostQueues:
    """One queue for requests that may yet be cache hits, and one for each host's misses.

    A host's queue is looked at only when it is due, so thousands of paused hosts cost nothing.
    """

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
        self._changed = self._hosts.watch()
        self._tops: dict[str, int] = {}  # The best priority in each queue, negated.
        self._due, self._later, self._length = _Agenda(), _Agenda(), 0
        for name in list(self._resting):
            self._length += len(queue := self._queue(name))
            self._note(name, queue)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: object, **kwargs: object) -> Self:
        return cls(crawler, *args, **kwargs)  # type: ignore[arg-type]

    def push(self, request: Request) -> None:
        name = request.meta[WAITING][0] if WAITING in request.meta else _UNTRIED
        (queue := self._queue(name)).push(request)
        self._length += 1
        self._note(name, queue)

    def pop(self) -> Request | None:
        now = self._hosts.now()
        for name in [*self._later.take_until(now), *self._changed]:
            if name in self._tops and name != _UNTRIED:
                self._due.put(name, self._tops[name])
        self._changed.clear()
        while (name := self._due.first()) and self._tops[name] <= self._tops.get(
            _UNTRIED, math.inf
        ):
            self._due.remove(name)
            if wait := self._hosts.wait_for(name):
                self._later.put(name, now + wait)
            elif request := self._pop(name):
                _, request.dont_filter = request.meta.pop(WAITING)
                self._hosts.offered(name, request)
                return request
        if _UNTRIED in self._tops:
            return self._pop(_UNTRIED) or self.pop()
        self._hosts.wake_engine(self._later.first_rank() - now)
        return None

    def close(self) -> dict[str, Iterable[int]]:
        self._resting |= {name: queue.close() for name, queue in self._opened.items()}
        self._opened.clear()
        self._tops, self._due, self._later, self._length = {}, _Agenda(), _Agenda(), 0
        return self._resting

    def __len__(self) -> int:
        return self._length

    def _note(self, name: str, queue: ScrapyPriorityQueue) -> None:
        """After a change to the queue."""
        if queue.curprio is None or not len(queue):
            self._tops.pop(name, None)
            self._opened.pop(name).close()
        else:
            self._tops[name] = queue.curprio
            if name != _UNTRIED:
                self._due.put(name, queue.curprio)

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
        queue, request = self._queue(name), None
        while request is None and len(queue):
            request, self._length = queue.pop(), self._length - 1
        self._note(name, queue)
        return request


class _Agenda:
    """Names by their rank, lowest first. Those of one rank take turns."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str]] = []
        self._entries: dict[str, tuple[float, int, str]] = {}
        self._turns = itertools.count()

    def put(self, name: str, rank: float) -> None:
        if rank == math.inf:
            self.remove(name)
        elif name not in self._entries or self._entries[name][0] != rank:
            self._entries[name] = entry = rank, next(self._turns), name
            heapq.heappush(self._heap, entry)

    def remove(self, name: str) -> None:
        self._entries.pop(name, None)

    def first(self) -> str:
        while self._heap and self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else ""

    def first_rank(self) -> float:
        return self._heap[0][0] if self.first() else math.inf

    def take_until(self, rank: float) -> Iterator[str]:
        while self.first_rank() <= rank:
            self.remove(name := self._heap[0][2])
            yield name
