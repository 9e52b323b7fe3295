"""The Scrapy side of the cache."""

from crawlproj.cache.middleware.downloader import CacheMiddleware, NotInCache, evict
from crawlproj.cache.middleware.fallback import FallbackMiddleware

__all__ = ["CacheMiddleware", "FallbackMiddleware", "NotInCache", "evict"]
