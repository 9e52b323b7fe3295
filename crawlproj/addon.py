"""Wires the project's components in, so that a spider's own middleware settings don't drop them."""

from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.frontier import bloom
from crawlproj.frontier.job import EXACT_FILTER
from crawlproj.run import Addon as RunAddon
from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import is_tool
from crawlproj.utils.settings import (
    FINAL_PRIORITY,
    add_components,
    read_as_of,
    read_flag,
    replace_middleware,
    server_url,
)
from crawlproj.utils.terminal import say

__all__ = ["ProjectAddon"]

_STOCK = "scrapy.downloadermiddlewares"
_REPLACEMENTS = {
    f"{_STOCK}.robotstxt.RobotsTxtMiddleware": "crawlproj.politeness.robots.RobotsMiddleware",
    f"{_STOCK}.redirect.MetaRefreshMiddleware": "crawlproj.middlewares.QuickMetaRefreshMiddleware",
    f"{_STOCK}.cookies.CookiesMiddleware": "crawlproj.middlewares.PastedCookiesMiddleware",
    f"{_STOCK}.httpcompression.HttpCompressionMiddleware": (
        "crawlproj.middlewares.LenientCompressionMiddleware"
    ),
}
_MIDDLEWARES = {
    "crawlproj.politeness.backoff.BackoffMiddleware": 560,  # Sees a 429 before the retries do.
    "crawlproj.politeness.throttle.ThrottleMiddleware": 950,  # Past the cache: hits never wait.
    "crawlproj.spiders.practice.PracticeMiddleware": 955,
}
_PROXY_MIDDLEWARE = {"crawlproj.politeness.proxies.ProxyMiddleware": 960}
_EXTENSIONS = {"crawlproj.frontier.job.Job": 0, "crawlproj.frontier.feeds.ResumedFeeds": 1}
_SPIDER_MIDDLEWARES = {"crawlproj.politeness.backout.LazyStartMiddleware": 5}
_LOCAL_QUEUES = [
    f"SCHEDULER_{kind}_QUEUE"
    for kind in ("PRIORITY", "MEMORY", "DISK", "START_MEMORY", "START_DISK")
]
_DEFAULTS: dict[str, Any] = {
    "DOWNLOADER": "crawlproj.politeness.backout.PoliteDownloader",
    "DUPEFILTER_CLASS": EXACT_FILTER,
    "LOG_FORMATTER": "crawlproj.run.logs.QuietLogFormatter",
    "SCHEDULER": "crawlproj.frontier.scheduler.PoliteScheduler",
    "SCHEDULER_PRIORITY_QUEUE": "crawlproj.frontier.scheduler.HostQueues",
    "SCHEDULER_DISK_QUEUE": "crawlproj.frontier.disk.LifoDiskQueue",
    "SCHEDULER_START_DISK_QUEUE": "crawlproj.frontier.disk.FifoDiskQueue",
}


class ProjectAddon(RunAddon):
    @classmethod
    def update_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        # Scrapy's usual resolver knows no IPv6, but only it applies DNS_TIMEOUT.
        if not any(_is_set(settings, name) for name in ("DNS_TIMEOUT", "DNS_RESOLVER")):
            settings.set("TWISTED_DNS_RESOLVER", "scrapy.resolver.CachingHostnameResolver", "addon")

    def update_settings(self, settings: BaseSettings) -> None:
        super().update_settings(settings)
        defaults = dict(_DEFAULTS)
        if read_flag(settings, "BLOOM_ENABLED"):
            bloom.plan_for(settings)  # An error in a scheduler's constructor gets buried.
            defaults["DUPEFILTER_CLASS"] = "crawlproj.frontier.dupefilter.BloomDupeFilter"
        if str(settings["USER_AGENT"]).startswith("crawlproj"):
            # RFC 9309 §2.2.1. The whole user agent would also match a group for "Scrapy".
            defaults["ROBOTSTXT_USER_AGENT"] = "crawlproj"
        if is_tool(settings):
            del defaults["LOG_FORMATTER"]  # No summary will name what failed.
            settings.set("JOBDIR", None, FINAL_PRIORITY)
        elif server_url(settings, "REDIS_URL") and read_as_of(settings) is None:
            if settings["JOBDIR"]:
                raise SetupError("JOBDIR can't be used with REDIS_URL: Redis keeps the state")
            defaults["SCHEDULER"] = "crawlproj.frontier.redis.scheduler.SharedScheduler"
            load_object(defaults["SCHEDULER"]).check_settings(settings)
            _name_unused_settings(settings)
        settings.setdict(defaults, "addon")

        for stock, ours in _REPLACEMENTS.items():
            replace_middleware(settings, load_object(stock), load_object(ours))
        add_components(settings, "DOWNLOADER_MIDDLEWARES", _MIDDLEWARES)
        if settings.getlist("PROXIES"):
            add_components(settings, "DOWNLOADER_MIDDLEWARES", _PROXY_MIDDLEWARE)
        add_components(settings, "SPIDER_MIDDLEWARES", _SPIDER_MIDDLEWARES)
        add_components(settings, "EXTENSIONS", _EXTENSIONS)


def _name_unused_settings(settings: BaseSettings) -> None:
    if _is_set(settings, "SCHEDULER"):
        say(f"SCHEDULER is set, so the queue is that of {settings['SCHEDULER']}, and not ours.")
    elif unused := [name for name in _LOCAL_QUEUES if _is_set(settings, name)]:
        say(f"The shared queue is by priority and then by age, and ignores {', '.join(unused)}.")


def _is_set(settings: BaseSettings, name: str) -> bool:
    return (settings.getpriority(name) or 0) > SETTINGS_PRIORITIES["addon"]
