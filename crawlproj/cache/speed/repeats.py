"""Drops links that the duplicate filter has refused before, ahead of the other spider middlewares.

On a real site nine links in ten are such repeats.
"""

import math
from collections.abc import AsyncIterator
from functools import cached_property
from typing import Any, Self

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import load_object

from crawlproj.cache.notes import notes_of
from crawlproj.cache.speed.fingerprints import plain_url
from crawlproj.cache.speed.memo import Memo
from crawlproj.utils.origins import is_stock
from crawlproj.utils.scrapy_internals import receivers_of, spider_middlewares

_SPECIAL_META = ("allow_offsite", "depth_reset")


class Observers:
    """Tells whether code of the user's could see a repeated request, or make it a new one."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    def may_notice(self, response: Response) -> bool:
        """Also if the stats would differ, as they do for the first link at a new depth."""
        deepest = self._crawler.stats.get_value("request_depth_max", 0)
        if self._has_own_parts or response.meta.get("depth", 0) >= deepest:
            return True
        if response.request and "wanted" in notes_of(response.request):  # It is to be built again.
            return True
        watched = (signals.request_scheduled, signals.request_dropped)
        receivers = (each for signal in watched for each in receivers_of(self._crawler, signal))
        return not all(map(_is_stock_receiver, receivers))

    @cached_property
    def _has_own_parts(self) -> bool:
        crawler, settings = self._crawler, self._crawler.settings
        named = (load_object(settings[name]) for name in ("DUPEFILTER_CLASS", "SCHEDULER"))
        parts = [*spider_middlewares(crawler), crawler.request_fingerprinter, *named]
        is_verbose = settings.getbool("DUPEFILTER_DEBUG") or settings.getbool("DEPTH_STATS_VERBOSE")
        return is_verbose or not all(map(is_stock, parts))


class RepeatedLinks:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._observers = crawler, Observers(crawler)
        self._longest = crawler.settings.getint("URLLENGTH_LIMIT") or math.inf
        self._refused = Memo[None]()
        crawler.signals.connect(self._note_refusal, signals.request_dropped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        may_drop, dropped = None, 0
        try:
            async for value in result:
                if isinstance(value, Request) and self._url_of(value) in self._refused:
                    if may_drop is None:
                        may_drop = not self._observers.may_notice(response)
                    if may_drop:
                        dropped += 1
                        continue
                yield value
        finally:
            if dropped:
                self._crawler.stats.inc_value("dupefilter/filtered", dropped)

    def _note_refusal(self, request: Request) -> None:
        if url := self._url_of(request):
            self._refused.remember(url, None)

    def _url_of(self, request: Request) -> str | None:
        """None for a request that a middleware of Scrapy's may treat apart."""
        if request.dont_filter or len(request.url) > self._longest:
            return None
        return plain_url(request) if request.meta.keys().isdisjoint(_SPECIAL_META) else None


def _is_stock_receiver(receiver: object) -> bool:
    """A subclass of a middleware can change what a method of Scrapy's does."""
    owner = getattr(receiver, "__self__", None)
    return is_stock(receiver) and (owner is None or isinstance(owner, Spider) or is_stock(owner))
