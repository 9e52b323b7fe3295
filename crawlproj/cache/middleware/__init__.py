"""The Scrapy side of the cache."""

from crawlproj.cache.middleware.downloader import CacheMiddleware, NotInCache, evict
from crawlproj.cache.middleware.fallback import ArrivalMiddleware, FallbackMiddleware
from crawlproj.cache.middleware.lineage import LineageMiddleware

__all__ = [
    "ArrivalMiddleware",
    "CacheMiddleware",
    "FallbackMiddleware",
    "LineageMiddleware",
    "NotInCache",
    "evict",
]
