"""An HTTP cache for any Scrapy project: `ADDONS = {"crawlproj.cache.Addon": 0}`."""

from crawlproj.cache.addon import Addon
from crawlproj.cache.errors import CacheDamaged, CacheError, CacheUnavailable
from crawlproj.cache.mapping import Cache, Version, open_cache
from crawlproj.cache.middleware import evict
from crawlproj.utils.errors import SetupError

__all__ = [
    "Addon",
    "Cache",
    "CacheDamaged",
    "CacheError",
    "CacheUnavailable",
    "SetupError",
    "Version",
    "evict",
    "open_cache",
]
