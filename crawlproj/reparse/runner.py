"""Replaces a spider's start with a walk over its stored pages."""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.extensions.corestats import CoreStats
from scrapy.http import Response

from crawlproj.cache import config
from crawlproj.cache.entry import Info
from crawlproj.cache.errors import CacheError
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.stores.base import Store
from crawlproj.cli.filters import filter_of
from crawlproj.reparse import pages
from crawlproj.reparse.callbacks import OFFLINE_CRAWL, Callbacks
from crawlproj.reparse.gaps import uncached_rows
from crawlproj.reparse.pool import parse_all
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import BaseSpider
from crawlproj.utils import scrapy_internals
from crawlproj.utils.sites import site_of
from crawlproj.utils.text import count

OPTIONS = "_REPARSE_OPTIONS"


class ReparseMiddleware:
    """The outermost spider middleware. Items still take Scrapy's own way to pipelines and feeds."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._opts: argparse.Namespace = crawler.settings[OPTIONS]
        self._filter, self._rules = filter_of(self._opts), config.read_rules(crawler.settings)
        self._sites: set[str] = set()
        self._close_reason = ""
        if isinstance(spider := crawler.spider, BaseSpider):
            spider.follows_links, self._sites = False, spider.sites
        elif start_url := self._opts.spargs.get("start_url"):
            self._sites = {site_of(start_url)}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        await scrapy_internals.run_as_errback(self._crawler, self._run)
        if self._close_reason:
            raise CloseSpider(self._close_reason)
        return
        yield

    async def _run(self, _: object) -> None:
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        assert cache
        store = cache.store
        try:
            if await self._reparse(store):
                await self._check_coverage(store)
        except CacheError as error:
            self._outcome.fail(f"Can't read the cache: {error}")
            self._close_reason = "cache_failed"

    async def _reparse(self, store: Store) -> bool:
        """Return whether it reached the last page."""
        crawler, engine = self._crawler, self._crawler.engine
        others = (
            len(scrapy_internals.spider_middlewares(crawler)) > 1
        )  # The project's may change items.
        batches = pages.read(store, crawler.spidercls.name, self._wants)
        jobs = 1 if others else self._opts.jobs
        # Each listener costs every item a task, so the one that only counts is done here.
        if counter := crawler.get_extension(CoreStats):
            crawler.signals.disconnect(counter.item_scraped, signals.item_scraped)
        for signal in (signals.item_dropped, signals.item_error):
            crawler.signals.connect(self._not_scraped, signal)
        count_up = crawler.stats.inc_value
        async with aclosing(
            parse_all(crawler, Callbacks(crawler, others), batches, jobs)
        ) as results:
            async for parsed in results:
                for url, items, self._close_reason in parsed:
                    count_up("pages/cached")
                    for item in items:
                        count_up("item_scraped_count")
                        await scrapy_internals.process_item(crawler, item, Response(url))
                    # With nothing else under way, the engine backs out only to close.
                    if self._close_reason or engine.needs_backout():
                        return False
                await asyncio.sleep(0)
        return True

    async def _check_coverage(self, store: Store) -> None:
        crawler, name = self._crawler, self._crawler.spidercls.name
        if not crawler.stats.get_value("pages/cached") and not self._outcome.lost.count:
            self._outcome.fail(
                f"The cache has no pages of {name} that match. If they were imported, or fetched "
                f"by another spider, crawl offline: {OFFLINE_CRAWL.format(name)}"
            )
        elif self._outcome.narrowed or self._opts.diff or self._opts.against:
            return
        elif missing := await uncached_rows(crawler, store, self._sites):
            self._outcome.narrow(f"the cache lacks the pages of {count(missing, 'earlier row')}")

    def _not_scraped(self) -> None:
        self._crawler.stats.inc_value("item_scraped_count", -1)

    def _wants(self, info: Info) -> bool:
        if self._sites and site_of(info.url) not in self._sites:
            return False
        if self._filter.matches(info, self._rules, time.time()):
            return True
        self._outcome.narrow("the filters chose only some pages")
        return False
