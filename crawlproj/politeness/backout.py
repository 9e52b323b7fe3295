"""Says when the downloader is full, now that requests wait in the scheduler and not in it."""

import asyncio
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any, Self

from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler

from crawlproj.politeness.hosts import hosts_of
from crawlproj.utils.scrapy_internals import downloads_under_way, scheduler_of

_POLL_SECS = 0.02
_reader: ContextVar["LazyStartMiddleware | None"] = ContextVar("reader", default=None)


class PoliteDownloader(Downloader):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._hosts, self._limit = hosts_of(crawler), crawler.settings.getint("CONCURRENT_REQUESTS")

    def needs_backout(self) -> bool:
        if reader := _reader.get():
            reader.is_heeded = True
        return 0 < self._limit <= downloads_under_way(self.crawler) - self._hosts.silent


class LazyStartMiddleware:
    """Holds back a `start()` that asks `needs_backout()`, while enough requests are waiting."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self.is_heeded = crawler, False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        limit = self._crawler.settings.getint("CONCURRENT_REQUESTS")
        scheduler = scheduler_of(self._crawler)
        while True:
            _reader.set(self)
            try:
                value = await anext(start)
            except StopAsyncIteration:
                return
            finally:
                _reader.set(None)
            yield value
            while self.is_heeded and 0 < limit <= getattr(scheduler, "backlog", 0):
                await asyncio.sleep(_POLL_SECS)
