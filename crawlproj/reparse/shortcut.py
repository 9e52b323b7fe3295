"""Goes page by page through the last finished crawl, in place of following its links again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Self

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.extensions.corestats import CoreStats
from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from crawlproj.cache import config
from crawlproj.cache.callback_records import callback_of
from crawlproj.cache.errors import CacheError
from crawlproj.cache.finish_records import Finish
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.query.catalog import sized_batches
from crawlproj.reparse.callbacks import NEEDS_A_REPLAY, Batch, Callbacks
from crawlproj.reparse.options import FILTERED, options_of
from crawlproj.reparse.pages import Page, Pages
from crawlproj.reparse.pool import parse_all
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import BaseSpider
from crawlproj.utils import scrapy_internals
from crawlproj.utils.secrets import HIDDEN, without_secrets
from crawlproj.utils.settings import read_as_of


class NoShortcut(Exception):
    """The message says why."""


class OwnData(NoShortcut):
    pass


class Shortcut:
    """Items still take Scrapy's own way to the pipelines and the feeds."""

    def __init__(
        self, crawler: Crawler, cache: CacheMiddleware, pages: Pages, finish: Finish
    ) -> None:
        self._crawler, self._cache, self._pages, self._finish = crawler, cache, pages, finish
        self._outcome, self._options = outcome_of(crawler), options_of(crawler)
        self._close_reason = ""

    @classmethod
    async def find(cls, crawler: Crawler, cache: CacheMiddleware) -> Self:
        """Raise `NoShortcut` unless it is sure to cover the pages that a replay would."""
        spider, runs = crawler.spider, options_of(crawler).runs
        assert spider
        if read_as_of(crawler.settings) is not None:
            raise NoShortcut("only the last crawl's pages are listed")
        if name := _foreign_middleware(crawler):
            raise NoShortcut(f"the middleware {name} may change pages or items")
        if HIDDEN in without_secrets(options_of(crawler).arguments).values():
            raise NoShortcut("no crawl's secret arguments are on record, to compare with these")
        if cache.keys.traits.ignored:
            raise NoShortcut(
                "HTTPCACHE_IGNORED_PARAMETERS keeps parts of the requests out of the cache"
            )
        if runs and runs[-1].result != "good":
            raise NoShortcut(f"run {runs[-1].number} is {runs[-1].result}")
        pages = await Pages.of(cache.store, spider.name)
        fitting = [finish for finish in pages.finishes if finish.plan == cache.register.plan]
        if not (finish := max(fitting, key=lambda finish: finish.run, default=None)):
            raise NoShortcut("no finished crawl in one process had these arguments and link rules")
        if crawler.settings.getint("DEPTH_LIMIT") not in (0, finish.depth_limit):
            raise NoShortcut("the last crawl had another DEPTH_LIMIT")
        if page := pages.with_own_data(finish.run):
            raise OwnData(f"the request for {page.info.url} had {page.own_data}")
        if pages.count(finish.run) != finish.pages:
            raise NoShortcut("the stored pages are no longer just those of the last finished crawl")
        for page in pages.callbacks(finish.run):
            if not callback_of(page.record, spider)[0]:
                raise NoShortcut(f"the callback that took {page.info.url} has changed")
        return cls(crawler, cache, pages, finish)

    async def run(self) -> AsyncIterator[Request]:
        """Then give the requests that the parser makes and that need checking."""
        if not _stop_following(self._crawler.spider):
            self._crawler.signals.connect(self._check_unlinked, signals.spider_idle)
        await scrapy_internals.run_as_errback(self._crawler, self._run)
        if self._close_reason:
            raise CloseSpider(self._close_reason)
        # Most are redirects, or off the site. The cache names any that it lacks.
        for url in self._pages.other_links(self._finish.run):
            yield Request(url, self._check_link)

    async def _run(self, _: object) -> None:
        crawler, count_up = self._crawler, self._crawler.stats.inc_value
        # Each listener costs every item a task, so the one that only counts is done here.
        if counter := crawler.get_extension(CoreStats):
            crawler.signals.disconnect(counter.item_scraped, signals.item_scraped)
        for signal in (signals.item_dropped, signals.item_error):
            crawler.signals.connect(self._not_scraped, signal)
        callbacks = Callbacks(crawler, self._finish.depth_limit)
        parsing = parse_all(crawler, callbacks, self._batches(), self._options.jobs)
        try:
            async with aclosing(parsing) as results:
                async for batch in results:
                    self._pages.add_links(url for parsed in batch for url in parsed.links)
                    for parsed in batch:
                        count_up("pages/cached")
                        for item in parsed.items:
                            count_up("item_scraped_count")
                            await scrapy_internals.process_item(crawler, item, Response(parsed.url))
                        self._close_reason = parsed.close_reason
                        # With nothing else under way, the engine backs out only to close.
                        if self._close_reason or crawler.engine.needs_backout():
                            return
                    await asyncio.sleep(0)
        except CacheError as error:
            self._outcome.fail(f"Can't read the cache: {error}")
            self._close_reason = "cache_failed"

    async def _batches(self) -> AsyncIterator[Batch]:
        store = self._cache.store
        async for pages in sized_batches(self._chosen(), lambda page: page.info):
            blobs = await store.get([page.info.ref for page in pages])
            names = {page.info.dictionary for page in pages} - {b""}
            yield Batch(
                [(p.info.ref, blob, p.record) for p, blob in zip(pages, blobs, strict=True)],
                {name: await store.get_dictionary(name) for name in names},
            )

    async def _chosen(self) -> AsyncIterator[Page]:
        chosen, rules, now = (
            self._options.filter,
            config.read_rules(self._crawler.settings),
            time.time(),
        )
        for page in self._pages.taken(self._finish.run):
            if chosen.matches(page.info, rules, now):
                yield page
            else:
                self._outcome.narrow(FILTERED)

    def _check_link(self, response: Response) -> None:
        assert response.request
        known = self._cache.page_of(response.request)
        if not (known and known[2] and self._pages.has(known[2], self._finish.run)):
            self._outcome.lose(response.url, f"the last crawl didn't go there, {NEEDS_A_REPLAY}")
        else:
            self._pages.add_links([known[1]])

    def _check_unlinked(self) -> None:
        if not self._outcome.narrowed and not self._outcome.lost.count:
            for url in self._pages.unlinked(self._finish.run):
                self._outcome.lose(url, f"the parser no longer goes there, {NEEDS_A_REPLAY}")

    def _not_scraped(self) -> None:
        self._crawler.stats.inc_value("item_scraped_count", -1)


def _foreign_middleware(crawler: Crawler) -> str:
    def is_foreign(middleware: object, hooks: list[str]) -> bool:
        methods = (getattr(middleware, hook, None) for hook in hooks)
        return any(m and not m.__module__.startswith(("scrapy.", "crawlproj.")) for m in methods)

    spider_hooks = [f"process_spider_{h}" for h in ("input", "output", "output_async", "exception")]
    for middlewares, hooks in (
        (scrapy_internals.spider_middlewares(crawler), [*spider_hooks, "get_processed_item"]),
        (scrapy_internals.downloader_middlewares(crawler), ["process_response"]),
    ):
        for middleware in middlewares:
            if is_foreign(middleware, hooks):
                return type(middleware).__name__
    return ""


def _stop_following(spider: Spider | None) -> bool:
    """Their link rules are as they were in the crawl, so they would find the same links."""
    if isinstance(spider, BaseSpider):
        spider.follows_links = False
    elif isinstance(spider, CrawlSpider):
        scrapy_internals.stop_following_rules(spider)
    return isinstance(spider, BaseSpider | CrawlSpider)
