"""The spider middlewares of a reparse. They choose how it starts, and apply its filters."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from functools import cached_property
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, NotConfigured
from scrapy.http import Response

from crawlproj.cache import config
from crawlproj.cache.callback_records import callback_of
from crawlproj.cache.entry import Info
from crawlproj.cache.errors import CacheError
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.reparse.options import options_of
from crawlproj.reparse.pages import Pages
from crawlproj.reparse.shortcut import FILTERED, NoShortcut, OwnData, Shortcut
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import BaseSpider
from crawlproj.utils.scrapy_internals import requests_under_way
from crawlproj.utils.settings import read_as_of
from crawlproj.utils.sites import site_of
from crawlproj.utils.text import describe

_POLL_SECS = 0.01


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._options = options_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _cache(self) -> CacheMiddleware:
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        assert cache
        return cache


class StartMiddleware(_Middleware):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            shortcut = await self._shortcut()
            async for value in shortcut.run() if shortcut else self._replay(start):
                yield value
        except CacheError as error:
            self._outcome.fail(f"Can't read the cache: {error}")
            raise CloseSpider("cache_failed") from None

    async def _shortcut(self) -> Shortcut | None:
        is_asked = self._options.jobs is not None
        if not is_asked and not getattr(self._crawler.spider, "independent_pages", False):
            return None
        try:
            return await Shortcut.find(self._crawler, self._cache)
        except NoShortcut as why:
            if is_asked and isinstance(why, OwnData):
                self._outcome.fail(f"--jobs goes page by page, and {why}. Leave it out, to replay.")
                raise CloseSpider("refused") from None
            if is_asked or read_as_of(self._crawler.settings) is None:
                self._outcome.note("way", f"This was a replay, and not page by page, since {why}.")
            return None

    async def _replay(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        why, failure = "the cache doesn't say where the crawl began", None
        if self._options.knows_start:
            try:
                async for value in start:
                    yield value
            except CloseSpider:
                raise
            except Exception as error:
                failure = error
            why = f"start() failed ({describe(failure)})" if failure else "no start page is stored"
        if not await self._has_begun() and (pages := await self._stored_starts()):
            self._outcome.take_reports()  # The misses of the spider's own start.
            self._options.knows_start = False
            self._outcome.note(
                "way", f"Since {why}, this went page by page from where the last crawl began."
            )
            async for request in pages:
                yield request
        elif failure:
            raise failure

    async def _has_begun(self) -> bool:
        """Wait until a page has reached the spider, or until none can."""
        crawler, scheduler = self._crawler, self._crawler.engine.scheduler
        quiet = 0
        while quiet < 2:  # A request is nowhere for a moment, as the downloader hands it on.
            if any(map(crawler.stats.get_value, ("pages/cached", "item_scraped_count"))):
                return True
            is_busy = requests_under_way(crawler) or (
                scheduler and scheduler.has_pending_requests()
            )
            quiet = 0 if is_busy else quiet + 1
            await asyncio.sleep(_POLL_SECS)
        return False

    async def _stored_starts(self) -> AsyncIterator[Request] | None:
        """None if there are none, or if their requests can't be made again as they were."""
        spider, start_url = self._crawler.spider, self._options.arguments.get("start_url")
        assert spider
        if not self._options.may_guess_start:
            return None
        own_sites = {site_of(start_url)} if start_url else None
        sites = spider.sites if isinstance(spider, BaseSpider) else own_sites
        pages = await Pages.of(self._cache.store, spider.name, sites)
        until, number = read_as_of(self._crawler.settings) or math.inf, 0
        for page in pages.starts(until):
            number += 1
            if page.own_data or not callback_of(page.record, spider)[0]:
                cause = f"had {page.own_data}" if page.own_data else "went to another callback"
                self._outcome.fail(
                    f"The replay can't start, and page by page is not safe: "
                    f"the request for {page.info.url} {cause}."
                )
                return None
        if not number:
            self._outcome.fail(f"The cache has no pages of {spider.name} to start from.")
            return None

        async def requests() -> AsyncIterator[Request]:
            for page in pages.starts(until):
                callback, meta = callback_of(page.record, spider)
                yield Request(page.info.url, callback, meta={"depth": 0} | meta)

        return requests()


class FilterMiddleware(_Middleware):
    """Drops the items of the pages that the filters leave out. Their links are still followed."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not self._options.filter.is_set:
            raise NotConfigured
        self._rules = config.read_rules(crawler.settings)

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
        request, now = response.request, time.time()
        assert request
        _, url, key = self._cache.page_of(request) or (b"", response.url, None)
        seen = request.meta.get("cache_timestamp", now)
        info = Info(key or b"", url, request.method, response.status, seen, seen, 0, 0, b"")
        return self._options.filter.matches(info, self._rules, now)
