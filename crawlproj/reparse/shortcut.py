"""Goes page by page through a run's exchanges, in place of following its links again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.extensions.corestats import CoreStats
from scrapy.http import Response

from crawlproj.cache import config
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cache.exchanges.records import Exchange, Parent
from crawlproj.cache.finder import Found, why_missing
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.query.catalog import sized_batches
from crawlproj.reparse.callbacks import NEEDS_A_REPLAY, Batch, Callbacks, Delivery
from crawlproj.reparse.links import Links, Wanted, stop_following
from crawlproj.reparse.options import FILTERED, options_of
from crawlproj.reparse.pool import parse_all
from crawlproj.run.outcome import outcome_of
from crawlproj.utils import clock, scrapy_internals
from crawlproj.utils.origins import is_stock


class Shortcut:
    """Items still take Scrapy's own way to the pipelines and the feeds."""

    def __init__(self, crawler: Crawler, cache: CacheMiddleware) -> None:
        assert cache.replay and cache.replay.script and cache.replay.answers
        self._crawler, self._cache = crawler, cache
        self._index, self._answers = cache.replay.script.index, cache.replay.answers
        self._outcome, self._options = outcome_of(crawler), options_of(crawler)
        self._close_reason = ""

    async def run(self) -> AsyncIterator[Request]:
        """Then give the requests that the parser makes and that need checking."""
        await run_start(self._crawler.spider)
        self._links = Links(stop_following(self._crawler.spider))
        self._crawler.signals.connect(self._check_unlinked, signals.spider_idle)
        await scrapy_internals.run_as_errback(self._crawler, self._run)
        if self._close_reason:
            raise CloseSpider(self._close_reason)
        # Scrapy drops most, as those that lead off the site. The cache names any that it lacks.
        for link in self._links.other_links():
            yield Request(link.url, partial(self._check_link, link), dont_filter=link.repeat > 0)

    async def _run(self, _: object) -> None:
        crawler, count_up = self._crawler, self._crawler.stats.inc_value
        # Each listener costs every item a task, so the one that only counts is done here.
        if counter := crawler.get_extension(CoreStats):
            crawler.signals.disconnect(counter.item_scraped, signals.item_scraped)
        for signal in (signals.item_dropped, signals.item_error):
            crawler.signals.connect(self._not_scraped, signal)
        callbacks = Callbacks(crawler, self._cache.keys, self._index.recording.first.depth_limit)
        parsing = parse_all(crawler, callbacks, self._batches(), self._options.jobs)
        try:
            async with aclosing(parsing) as results:
                async for batch in results:
                    for parsed in batch:
                        self._links.add_links(parsed.id, parsed.links)
                        count_up("pages/cached")
                        clock.set_for_task(parsed.time)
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
        async for chosen in sized_batches(self._chosen(), lambda pair: pair[0].info):
            blobs = await self._cache.store.get([exchange.ref for exchange, _ in chosen])
            pages = [await self._delivery(*each, b) for each, b in zip(chosen, blobs, strict=True)]
            yield [page for page in pages if page]

    async def _chosen(self) -> AsyncIterator[tuple[Exchange, bool]]:
        """Each with whether its request was unfiltered."""
        chosen, rules = self._options.filter, config.read_rules(self._crawler.settings)
        now = clock.real_time()
        for exchange in self._index:
            is_unfiltered = self._links.add_exchange(exchange)
            if not exchange.is_delivered:
                continue
            if chosen.matches(exchange.info, rules, now):
                yield exchange, is_unfiltered
            else:
                self._outcome.narrow(FILTERED)

    async def _delivery(
        self, exchange: Exchange, is_unfiltered: bool, blob: bytes | None
    ) -> Delivery | None:
        try:
            entry = await self._answers.read(exchange, blob)
        except CacheDamaged as error:
            self._outcome.lose(exchange.url, f"the stored page is damaged ({error})")
            return None
        if not entry:
            why = why_missing(Found(exchange.ref, cause="deleted"))
            self._outcome.lose(exchange.url, f"the page is not in the cache: {why}")
            return None
        return Delivery.of(exchange, entry, is_unfiltered)

    def _check_link(self, link: Wanted, response: Response) -> None:
        assert response.request
        if not self._links.was_made_as(link, Parent.of(response.request).exchange):
            cause = "the last crawl didn't go there, or asked for it in another way"
            self._outcome.lose(link.url, f"{cause}, {NEEDS_A_REPLAY}")

    def _check_unlinked(self) -> None:
        if not self._outcome.narrowed and not self._outcome.lost.count:
            for url in self._links.mislinked_pages():
                cause = "the parser no longer goes there, or asks for it in another way"
                self._outcome.lose(url, f"{cause}, {NEEDS_A_REPLAY}")

    def _not_scraped(self) -> None:
        self._crawler.stats.inc_value("item_scraped_count", -1)


async def run_start(spider: Spider | None) -> None:
    """For what it sets on the spider. Its requests are among the run's exchanges."""
    if spider and not is_stock(spider.start):
        async for _ in spider.start():
            pass
