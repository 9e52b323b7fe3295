"""Starts a task for an item when there is one. Scrapy starts CONCURRENT_ITEMS for each response."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import default_settings

from crawlproj.utils.scrapy_internals import process_item

_AT_ONCE = default_settings.CONCURRENT_ITEMS


class ItemTasks:
    """The last spider middleware. It does with the output what the engine would do.

    CONCURRENT_ITEMS = 1 alone would stall a pipeline or a signal handler that returns an awaitable,
    and nothing shows that before it happens.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        tasks: set[asyncio.Future[None]] = set()
        taken, failure = 0, None
        try:
            async for value in result:
                if isinstance(value, Request):
                    try:
                        self._crawler.engine.crawl(value)
                    except Exception as error:  # It costs only this request.
                        failure = failure or error
                elif value is not None:
                    if len(tasks) >= _AT_ONCE:
                        _, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    tasks.add(asyncio.ensure_future(process_item(self._crawler, value, response)))
                taken += 1
                if taken % _AT_ONCE == 0:  # A callback may go on for ever.
                    await asyncio.sleep(0)
        finally:
            for task in tasks:
                await task
        if failure:
            raise failure
        return
        yield
