"""Replaces a spider's start with a walk over its stored pages."""

import argparse
import asyncio
from collections.abc import AsyncIterator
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
from crawlproj.cache.sites import site_of
from crawlproj.manage.filters import Filter
from crawlproj.outcome import outcome_of
from crawlproj.reparse import pages
from crawlproj.reparse.callbacks import OFFLINE_CRAWL, Callbacks
from crawlproj.reparse.pool import parse_all
from crawlproj.spiders import BaseSpider

OPTIONS = "_REPARSE_OPTIONS"


class ReparseMiddleware:
    """The outermost spider middleware. Items still take Scrapy's own way to pipelines and feeds."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._opts: argparse.Namespace = crawler.settings[OPTIONS]
        self._filter = Filter(self._opts, config.read_rules(crawler.settings))
        self._sites: set[str] = set()
        if isinstance(spider := crawler.spider, BaseSpider):
            spider.follows_links, self._sites = False, spider.sites
        elif start_url := self._opts.spargs.get("start_url"):
            self._sites = {site_of(start_url)}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            await self._reparse()
        except CacheError as error:
            self._outcome.fail(f"Can't read the cache: {error}")
            raise CloseSpider("cache_failed") from None
        if not self._crawler.stats.get_value("pages/cached") and not self._outcome.lost.count:
            name = self._crawler.spidercls.name
            self._outcome.fail(
                f"The cache has no pages of {name} that match. If they were imported, or fetched "
                f"by another spider, crawl offline: {OFFLINE_CRAWL.format(name)}"
            )
        return
        yield

    async def _reparse(self) -> None:
        crawler, scraper = self._crawler, self._crawler.engine.scraper
        cache = crawler.get_downloader_middleware(CacheMiddleware)
        assert cache
        others = len(scraper.spidermw.middlewares) > 1  # The project's own may change items.
        batches = pages.read(cache.session.archive.store, crawler.spidercls.name, self._wants)
        jobs = 1 if others else self._opts.jobs
        # Each listener costs every item a task, so the one that only counts is done here.
        if counter := crawler.get_extension(CoreStats):
            crawler.signals.disconnect(counter.item_scraped, signals.item_scraped)
        for signal in (signals.item_dropped, signals.item_error):
            crawler.signals.connect(self._not_scraped, signal)
        async for parsed in parse_all(crawler, Callbacks(crawler, others), batches, jobs):
            crawler.stats.inc_value("pages/cached", len(parsed))
            crawler.stats.inc_value("item_scraped_count", sum(len(items) for _, items in parsed))
            for url, items in parsed:
                for item in items:
                    await scraper.start_itemproc_async(item, response=Response(url))
            await asyncio.sleep(0)
            if crawler.engine.needs_backout():  # It is closing, since nothing else is under way.
                return

    def _not_scraped(self) -> None:
        self._crawler.stats.inc_value("item_scraped_count", -1)

    def _wants(self, info: Info) -> bool:
        if self._sites and site_of(info.url) not in self._sites:
            return False
        if self._filter.matches(info):
            return True
        self._outcome.narrowed = "the filters chose only some pages"
        return False
