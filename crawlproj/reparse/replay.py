"""Chooses how a reparse starts: page by page, by the spider, or where the last crawl did."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider

from crawlproj.cache.errors import CacheError
from crawlproj.cache.exchanges.calls import callback_of
from crawlproj.cache.exchanges.plan import plan_of
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.reparse.fitness import NoShortcut, OwnData, check_fitness
from crawlproj.reparse.many_runs import ManyRuns
from crawlproj.reparse.options import options_of
from crawlproj.reparse.shortcut import Shortcut
from crawlproj.reparse.starts import StartPage, StartPages
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import BaseSpider
from crawlproj.utils.scrapy_internals import requests_under_way, scheduler_of
from crawlproj.utils.settings import named_run, read_as_of
from crawlproj.utils.sites import site_of
from crawlproj.utils.text import describe

_POLL_SECS = 0.01
_MOST_UNFILTERED = 10_000
_DATED = re.compile(r"\d{4}|\d\d[-./]\d\d")


class StartMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._outcome = crawler, crawler.spider, outcome_of(crawler)
        self._options, self._asked = options_of(crawler), ""  # The first start URL.
        self._plan = plan_of(self._spider)  # Before the spider has run, as a crawl records it.
        self._unfiltered: set[str] = set()  # Pages that the duplicate filter doesn't know of.
        self._bridging: asyncio.Task[None] | None = None
        crawler.signals.connect(self._note_page, signals.request_scheduled)
        crawler.signals.connect(self._on_idle, signals.spider_idle)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _cache(self) -> CacheMiddleware:
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        assert cache
        return cache

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._options.many_runs:
            await ManyRuns(self._crawler, self._cache, self._plan).run()
            return
        self._note_missing_run()
        try:
            self._way = shortcut = await self._shortcut()  # Signals hold their listeners weakly.
            async for value in shortcut.run() if shortcut else self._replay(start):
                yield value
        except CacheError as error:
            self._outcome.fail(f"Can't read the cache: {error}")
            raise CloseSpider("cache_failed") from None

    def _note_missing_run(self) -> None:
        assert self._cache.replay
        script, name = self._cache.replay.script, named_run(self._crawler.settings)
        if name and not (script and script.choice.recording.first.run == name):
            self._outcome.note(
                "exchanges",
                "The cache has no exchanges of that run, so its pages were looked up by time.",
            )

    async def _shortcut(self) -> Shortcut | None:
        is_asked = self._options.jobs is not None
        may_go_by_page = getattr(self._crawler.spider, "independent_pages", False)
        if not is_asked and (self._options.is_dry or not may_go_by_page):
            return None
        try:
            await check_fitness(self._crawler, self._cache, self._plan)
        except NoShortcut as why:
            if is_asked and isinstance(why, OwnData):
                self._outcome.fail(f"--jobs goes page by page, and {why}. Leave it out, to replay.")
                raise CloseSpider("refused") from None
            if is_asked or read_as_of(self._crawler.settings) is None:
                self._outcome.note("way", f"This was a replay, and not page by page, since {why}.")
            return None
        return Shortcut(self._crawler, self._cache)

    async def _replay(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        why, failure = "no start URL is given or on record", None
        if self._options.knows_start:
            try:
                async for value in start:
                    self._asked = self._asked or getattr(value, "url", "")
                    yield value
            except AttributeError as error:
                if error.obj is not self._spider:  # Or it lacks an argument that is not on record.
                    raise
                failure = error
            why = f"start() failed ({describe(failure)})" if failure else "no start page is stored"
        if not await self._has_begun() and (pages := await self._stored_starts()):
            if missed := self._outcome.forgive_losses().examples:
                why += f" ({missed[0].partition(': ')[0]})"
            self._options.knows_start = False
            self._outcome.note(
                "way", f"Since {why}, this went page by page from where the last crawl began."
            )
            for request in pages:
                yield request
        elif failure:
            raise failure

    async def _has_begun(self) -> bool:
        """Wait until a page has reached the spider, or until none can."""
        crawler, scheduler = self._crawler, scheduler_of(self._crawler)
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

    async def _stored_starts(self) -> Iterator[Request] | None:
        """None if there are none, or if they can't stand in for the spider's own."""
        spider, options = self._spider, self._options
        if not options.may_guess_start:
            return None
        pages = await self._stored_pages(read_as_of(self._crawler.settings) or math.inf)
        if not any(pages):
            self._outcome.fail(f"The cache has no pages of {spider.name} to start from.")
            return None
        is_edited = pages.plans and self._plan not in pages.plans
        path = "".join(self._asked.split("/", 3)[3:])
        is_dated = _DATED.search(path)
        names_a_site = "start_url" in options.arguments and not path
        if is_edited and self._asked and not is_dated and not names_a_site:
            return None  # The spider asks for new pages, and those are what is missing.
        if cause := self._why_unsafe(pages):
            self._outcome.fail(f"The replay can't start, and page by page is not safe: {cause}.")
            return None
        return map(self._request_for, pages)

    def _note_page(self, request: Request) -> None:
        if request.dont_filter and len(self._unfiltered) < _MOST_UNFILTERED:
            self._unfiltered.add(request.url)

    def _on_idle(self) -> None:
        """Version 1 stored no login, though it did store the pages behind one."""
        assert self._cache.replay
        is_login = 0 < self._outcome.lost.count == self._cache.replay.unanswered_forms
        if is_login and not self._bridging and self._options.may_guess_start:
            self._bridging = asyncio.create_task(self._go_past_login())
        if self._bridging and not self._bridging.done():
            raise DontCloseSpider

    async def _go_past_login(self) -> None:
        pages, engine = await self._stored_pages(math.inf), self._crawler.engine
        first = next(iter(pages), None)
        if not first or first.call.is_start or self._why_unsafe(pages):
            await engine.close_spider_async(reason="finished")
            return
        self._outcome.forgive_losses()
        self._options.knows_start = False
        self._outcome.note("way", "The login is not stored, so this went on page by page.")
        for page in pages:
            if page.url not in self._unfiltered:
                engine.crawl(self._request_for(page))

    async def _stored_pages(self, until: float) -> StartPages:
        spider, start_url = self._spider, self._options.arguments.get("start_url")
        own_sites = {site_of(start_url)} if start_url else None
        sites = spider.sites if isinstance(spider, BaseSpider) else own_sites
        return await StartPages.of(self._cache.store, spider.name, sites, until)

    def _why_unsafe(self, pages: StartPages) -> str:
        for url, call in pages:
            if call.own_data or not callback_of(call, self._spider)[0]:
                cause = f"had {call.own_data}" if call.own_data else "went to another callback"
                return f"the request for {url} {cause}"
        return ""

    def _request_for(self, page: StartPage) -> Request:
        callback, meta = callback_of(page.call, self._spider)
        return Request(page.url, callback, meta={"depth": 0} | meta)
