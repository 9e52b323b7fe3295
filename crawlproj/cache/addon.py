"""Puts the cache into a Scrapy project."""

import logging

from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache import config
from crawlproj.cache.fallback import FallbackMiddleware
from crawlproj.cache.middleware import CacheMiddleware

logger = logging.getLogger(__name__)

_MIDDLEWARES = "DOWNLOADER_MIDDLEWARES"


class Addon:
    """Replaces Scrapy's HTTP cache. The project's own settings, `HTTPCACHE_ENABLED` too, win."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("HTTPCACHE_ENABLED", True, "addon")
        position = _position(settings, HttpCacheMiddleware) or 900
        settings.set_in_component_priority_dict(_MIDDLEWARES, HttpCacheMiddleware, None)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, CacheMiddleware, position)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, FallbackMiddleware, 540)
        if config.flag(settings, "HTTPCACHE_IGNORE_MISSING"):  # Whatever is stored is served.
            settings.set_in_component_priority_dict(_MIDDLEWARES, RobotsTxtMiddleware, None)
        if not str(settings["HTTPCACHE_STORAGE"]).endswith(".FilesystemCacheStorage"):
            logger.warning("HTTPCACHE_STORAGE is ignored: HTTPCACHE_URL chooses the backend.")


def _position(settings: BaseSettings, cls: type) -> int | None:
    listed = settings.getdict(_MIDDLEWARES).items()
    return next((place for name, place in listed if place and load_object(name) is cls), None)
