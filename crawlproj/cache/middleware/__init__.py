"""The Scrapy side of the cache."""

from crawlproj.cache.middleware.downloader import CacheMiddleware, evict
from crawlproj.cache.middleware.fallback import ArrivalMiddleware, FallbackMiddleware
from crawlproj.cache.middleware.lineage import LineageMiddleware
from crawlproj.cache.middleware.replay import NotInCache

__all__ = [
    "ArrivalMiddleware",
    "CacheMiddleware",
    "FallbackMiddleware",
    "LineageMiddleware",
    "NotInCache",
    "evict",
]
