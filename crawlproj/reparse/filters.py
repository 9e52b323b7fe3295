"""Applies a reparse's filters to a replay."""

from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from crawlproj.cache import config
from crawlproj.cache.entry import Info
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.reparse.options import FILTERED, options_of
from crawlproj.run.outcome import outcome_of
from crawlproj.utils import clock


class FilterMiddleware:
    """Drops the items of the pages that the filters leave out. Their links are still followed."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._options = options_of(crawler)
        if not self._options.filter.is_set:
            raise NotConfigured
        self._rules = config.read_rules(crawler.settings)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        is_chosen = self._is_chosen(response)
        if not is_chosen:
            self._outcome.narrow(FILTERED)
        async for value in result:
            if is_chosen or isinstance(value, Request):
                yield value

    def _is_chosen(self, response: Response) -> bool:
        request, now = response.request, clock.real_time()
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        assert request and cache
        _, url, key = cache.page_of(request) or (b"", response.url, None)
        seen = request.meta.get("cache_timestamp", now)
        info = Info(key or b"", url, request.method, response.status, seen, seen, 0, 0, b"")
        return self._options.filter.matches(info, self._rules, now)
