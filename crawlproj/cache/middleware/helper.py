"""The base of the cache's other middlewares."""

from functools import cached_property
from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.cache.middleware.downloader import CacheMiddleware


class HelperMiddleware:
    """A middleware that works for the cache from another place in the chain."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def cache(self) -> CacheMiddleware | None:
        return self._crawler.get_downloader_middleware(CacheMiddleware)
