"""Puts the cache into a Scrapy project."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import BaseSettings
from scrapy.utils.project import get_project_settings

from crawlproj.cache.middleware import (
    ArrivalMiddleware,
    CacheMiddleware,
    FallbackMiddleware,
    LineageMiddleware,
)
from crawlproj.cache.middleware.pipelines import Pipelines
from crawlproj.cache.speed.settings import speed_up
from crawlproj.utils.errors import SetupError
from crawlproj.utils.pipelines import declared_outputs, path_of, skip_pipelines
from crawlproj.utils.settings import (
    FINAL_PRIORITY,
    GIVEN,
    NAMED_RUN,
    RESTORE,
    has_named_feeds,
    named_run,
    read_as_of,
    read_flag,
    replace_middleware,
)
from crawlproj.utils.suffixes import BundledSuffixesMiddleware
from crawlproj.utils.times import as_of_label

logger = logging.getLogger(__name__)

_MIDDLEWARES = "DOWNLOADER_MIDDLEWARES"


class Addon:
    """Replaces Scrapy's HTTP cache. The project's own settings, `HTTPCACHE_ENABLED` too, win."""

    def update_settings(self, settings: BaseSettings) -> None:
        before = {name: _copy_of(value) for name, value in settings.items()}
        self._install(settings)
        speed_up(settings)
        changed = (
            name if isinstance(value, Mapping) else f"{name} = {path_of(value)}"
            for name, value in sorted(settings.items(), key=itemgetter(0))
            if not name.startswith("_") and _copy_of(value) != before.get(name)
        )
        logger.info("The add-on has changed these settings: %s", ", ".join(changed))

    def _install(self, settings: BaseSettings) -> None:
        settings.set("HTTPCACHE_ENABLED", True, "addon")
        if not replace_middleware(settings, HttpCacheMiddleware, CacheMiddleware):
            settings.setdefault_in_component_priority_dict(_MIDDLEWARES, CacheMiddleware, 900)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, FallbackMiddleware, 540)
        settings.setdefault_in_component_priority_dict(_MIDDLEWARES, ArrivalMiddleware, 1)
        settings.setdefault_in_component_priority_dict("SPIDER_MIDDLEWARES", LineageMiddleware, 30)
        settings.set("ITEM_PROCESSOR", Pipelines, "addon")
        if (as_of := read_as_of(settings)) is not None:
            _go_back(settings, as_of)
        if read_flag(settings, "HTTPCACHE_IGNORE_MISSING"):  # Whatever is stored is served.
            settings.set_in_component_priority_dict(_MIDDLEWARES, RobotsTxtMiddleware, None)
            replace_middleware(settings, CookiesMiddleware, BundledSuffixesMiddleware)
        if not str(settings["HTTPCACHE_STORAGE"]).endswith(".FilesystemCacheStorage"):
            logger.warning("HTTPCACHE_STORAGE is ignored: HTTPCACHE_URL chooses the backend.")


def _copy_of(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else value


def _go_back(settings: BaseSettings, as_of: float) -> None:
    """Make the crawl offline, and keep it away from today's feeds and from a paused job."""
    if not read_flag(settings, "HTTPCACHE_ENABLED"):
        raise SetupError("HTTPCACHE_AS_OF needs the cache, and HTTPCACHE_ENABLED is off")
    fixed = {
        "HTTPCACHE_AS_OF": datetime.fromtimestamp(as_of, UTC).isoformat(timespec="microseconds"),
        "HTTPCACHE_IGNORE_MISSING": True,
        "JOBDIR": None,
        NAMED_RUN: named_run(settings),
    }
    settings.setdict(fixed, FINAL_PRIORITY)
    if settings[RESTORE]:
        return
    if outputs := declared_outputs(settings):
        skip_pipelines(settings, outputs)
    for uri in _project_feeds(settings):
        settings["FEEDS"][_labelled(str(uri), as_of_label(as_of))] = settings["FEEDS"].pop(uri)


def _project_feeds(settings: BaseSettings) -> list[Any]:
    """Scrapy's commands add them to the feeds of `-o` and `-O`, and ours leave them out."""
    feeds = list(settings["FEEDS"] or ())
    if not has_named_feeds(settings):
        return feeds
    own = get_project_settings().getdict("FEEDS") if settings[GIVEN] is None else {}
    return [uri for uri in feeds if uri in own]


def _labelled(uri: str, label: str) -> str:
    if uri in ("-", "stdout:") or label in uri:
        return uri
    return re.sub(r"(?=(\.\w+)*$)", f".{label}", uri, count=1)
