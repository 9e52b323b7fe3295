"""Applies DUPEFILTER_CLASS to a crawl whose seen requests are kept in Redis."""

import hashlib
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object

from crawlproj.frontier.dupefilter import fingerprints
from crawlproj.utils.terminal import say

_FILTERED = "_start_filtered"


class SharedFilter:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, cls = crawler, load_object(crawler.settings["DUPEFILTER_CLASS"])
        self._fingerprint: Callable[[Request], bytes] = fingerprints(crawler)
        self._own: Any = None  # A filter with a memory of its own, which Redis can't stand in for.
        if cls is RFPDupeFilter or cls.__module__.startswith(("crawlproj.", "scrapy_redis.")):
            return
        self._own = build_from_crawler(cls, crawler)
        say(f"Each worker has its own {cls.__name__}, so two may ask for the same page.")

    def open(self) -> object:
        return self._own and self._own.open()

    def close(self, reason: str) -> None:
        if self._own:
            self._own.close(reason)

    def is_seen_here(self, request: Request) -> bool:
        if is_seen := bool(
            self._own and not request.dont_filter and self._own.request_seen(request)
        ):
            self._crawler.stats.inc_value("dupefilter/filtered")
        return is_seen

    def digest(self, request: Request) -> bytes:
        """What Redis is to check, if anything."""
        # Every worker runs `start()`, so even unfiltered start requests must be queued only once.
        if request.meta.get("is_start_request") and _FILTERED not in request.meta:
            request.meta[_FILTERED] = True
        elif request.dont_filter or self._own:
            return b""
        fingerprint = self._fingerprint(request)
        if request.dont_filter:
            fingerprint += repr((request.meta, request.cb_kwargs)).encode()
        return hashlib.blake2b(fingerprint, digest_size=18).digest()
