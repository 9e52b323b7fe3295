"""A worker's end of the shared queue: the requests it has leased, and its outbox for Redis."""

import os
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from scrapy import Request, Spider
from scrapy_redis.queue import PriorityQueue

from crawlproj.frontier import codec
from crawlproj.frontier.redis.filter import SharedFilter
from crawlproj.frontier.redis.server import url_of
from crawlproj.politeness.hosts import WAITING
from crawlproj.run.outcome import outcome_of
from crawlproj.utils.scrapy_internals import requests_under_way

Message = tuple[str, str | bytes, str | bytes | int]


class LeaseQueue(PriorityQueue):  # type: ignore[misc]
    """scrapy-redis's queue, with a prefetch and an outbox in place of its blocking calls.

    The outbox reaches Redis in order. So a request is acknowledged after the links that it found.
    """

    spider: Spider

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._outcome = outcome_of(self.spider.crawler)
        self.filter = SharedFilter(self.spider.crawler)
        self.outbox: deque[Message] = deque()
        self.held: set[str] = set()  # The leases to renew, until Redis has heard of their end.
        self._ready: deque[tuple[str, Request]] = deque()
        self._started: dict[Request, str] = {}
        self._unreadable: list[str] = []

    def __len__(self) -> int:
        return len(self._ready)

    def push(self, request: Request) -> None:
        if waiting := request.meta.get(WAITING):
            self.outbox.append(("wait", self._started.pop(request), waiting[0]))
            return
        digest = self.filter.digest(request)
        try:
            data = self._encode_request(request)
        except ValueError as error:
            self._outcome.lose(request.url, str(error))
            return
        # The id sorts by time, so requests of one priority leave in the order in which they came.
        head = f"{time.time_ns():016x}{os.urandom(4).hex()} {-request.priority} "
        self.outbox.append(("push", digest, head.encode() + data))

    def pop(self, timeout: float = 0) -> Request | None:
        if not self._ready:
            return None
        lease, request = self._ready.popleft()
        self._started[request] = lease
        return request

    def receive(self, leased: Iterable[bytes]) -> None:
        for queued in leased:
            head, _, rest = queued.partition(b" ")
            lease = head.decode(errors="replace")
            if lease in self.held:  # It ran out while we were working on it.
                continue
            self.held.add(lease)
            try:
                fields = self.serializer.loads(rest.partition(b" ")[2])
                self._ready.append((lease, codec.to_request(fields, self.spider)))
            except codec.Undecodable as error:
                self._outcome.lose(url_of(queued), str(error))
                self._unreadable.append(lease)

    def take_finished(self) -> list[str]:
        """The leases of the requests whose links are in the outbox and items in the pipelines."""
        busy = requests_under_way(self.spider.crawler)
        finished, self._unreadable = self._unreadable, []
        return finished + [self._started.pop(r) for r in list(self._started) if r not in busy]

    def give_back_unstarted(self) -> None:
        while self._ready:
            self.outbox.append(("give_back", self._ready.pop()[0], ""))

    def sent(self, number: int) -> None:
        """Redis has heard the first `number` messages of the outbox."""
        for _ in range(number):
            verb, lease, _ = self.outbox.popleft()
            if verb in ("ack", "wait", "give_back"):
                self.held.discard(str(lease))
