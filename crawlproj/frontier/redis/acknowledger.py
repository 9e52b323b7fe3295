"""Acknowledges finished requests, once their items are safe in every output."""

import asyncio
from contextlib import suppress

from scrapy.crawler import Crawler
from scrapy.utils.defer import ensure_awaitable

from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.frontier.redis.queue import LeaseQueue
from crawlproj.run.outcome import SharedCrawl, abort, outcome_of
from crawlproj.utils.scrapy_internals import item_pipelines
from crawlproj.utils.text import describe

_ACKNOWLEDGE_SECS = 0.25


class Acknowledger:
    """Has a task of its own, so that leases are renewed while a slow database is flushed."""

    def __init__(
        self, crawler: Crawler, queue: LeaseQueue, shared: SharedCrawl, nudge: asyncio.Event
    ) -> None:
        self._crawler, self._queue, self._shared, self._nudge = crawler, queue, shared, nudge
        self._outcome = outcome_of(crawler)
        self._due = asyncio.Event()
        self._closing = False
        self._told_items = self._told_lost = self._told_rejected = 0

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def hurry(self) -> None:
        self._due.set()

    async def close(self) -> None:
        self._closing = True
        self._due.set()
        await self._task

    @property
    def has_untold(self) -> bool:
        """Whether there are items or losses that Redis has yet to hear of."""
        return self._told_lost < self._outcome.lost.count or self._told_items < self._items()

    async def _run(self) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ACKNOWLEDGE_SECS):
                    await self._due.wait()
            self._due.clear()
            last = self._closing
            await self._acknowledge()

    async def _acknowledge(self) -> None:
        finished, outbox = self._queue.take_finished(), self._queue.outbox
        items = self._items()
        if not finished and not self.has_untold:
            return
        try:
            await self._flush()
        except Exception as error:
            outbox.extend(("give_back", lease, "") for lease in finished)
            abort(self._crawler, f"An output could not be flushed: {describe(error)}")
            return
        if items > self._told_items:
            outbox.append(("spool", self._shared.spool, ""))
        lost = self._outcome.lost
        outbox.append(("count", "items", items - self._told_items))
        outbox.append(("count", "lost", lost.count - self._told_lost))
        outbox.append(("count", "rejected", self._outcome.rejected - self._told_rejected))
        self._told_rejected = self._outcome.rejected
        outbox.extend(("loss", message, "") for message in lost.examples[self._told_lost :])
        outbox.extend(("ack", lease, "") for lease in finished)
        self._told_items, self._told_lost = items, lost.count
        self._nudge.set()

    def _items(self) -> int:
        return int(self._crawler.stats.get_value("item_scraped_count", 0))

    async def _flush(self) -> None:
        for pipeline in item_pipelines(self._crawler):
            if flush := getattr(pipeline, "flush", None):
                await ensure_awaitable(flush())
        if cache := self._crawler.get_downloader_middleware(CacheMiddleware):
            await cache.flush()
