"""Fails the run if `start()` does. Before version 2.19, Scrapy only logs that, and goes on."""

from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro

from crawlproj.run.outcome import outcome_of
from crawlproj.utils.text import describe_bug, name_bug


class StartGuard:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._outcome.refusal:
            return
        try:
            async for value in start:
                yield value
        except CloseSpider as stop:
            if self._crawler.engine.spider:
                reason = stop.reason or "cancelled"
                deferred_from_coro(self._crawler.engine.close_spider_async(reason=reason))
        except Exception as error:
            cause = f"the parser failed: {describe_bug(error)}"
            self._outcome.lose("start()", cause, None, name_bug(error))
            self._crawler.signals.connect(self._end_as_failed, signals.spider_idle)
            raise

    def _end_as_failed(self) -> None:
        raise CloseSpider("start_error")
