"""Puts the cache into a Scrapy project."""

import logging

from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import BaseSettings

from crawlproj.cache.middleware import (
    ArrivalMiddleware,
    CacheMiddleware,
    FallbackMiddleware,
    LineageMiddleware,
)
from crawlproj.utils.settings import read_flag, replace_middleware

logger = logging.getLogger(__name__)

_MIDDLEWARES = "DOWNLOADER_MIDDLEWARES"


class Addon:
    """Replaces Scrapy's HTTP cache. The project's own settings, `HTTPCACHE_ENABLED` too, win."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("HTTPCACHE_ENABLED", True, "addon")
        if not replace_middleware(settings, HttpCacheMiddleware, CacheMiddleware):
            settings.setdefault_in_component_priority_dict(_MIDDLEWARES, CacheMiddleware, 900)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, FallbackMiddleware, 540)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, ArrivalMiddleware, 1)
        settings.setdefault_in_component_priority_dict("SPIDER_MIDDLEWARES", LineageMiddleware, 30)
        if read_flag(settings, "HTTPCACHE_IGNORE_MISSING"):  # Whatever is stored is served.
            settings.set_in_component_priority_dict(_MIDDLEWARES, RobotsTxtMiddleware, None)
        if not str(settings["HTTPCACHE_STORAGE"]).endswith(".FilesystemCacheStorage"):
            logger.warning("HTTPCACHE_STORAGE is ignored: HTTPCACHE_URL chooses the backend.")
