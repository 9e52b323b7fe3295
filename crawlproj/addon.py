"""Wires the project's components in, so that a spider's own middleware settings don't drop them."""

from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache import config
from crawlproj.cache.errors import SetupError
from crawlproj.frontier import bloom

_STOCK = "scrapy.downloadermiddlewares"
_REPLACEMENTS = {
    f"{_STOCK}.robotstxt.RobotsTxtMiddleware": "crawlproj.politeness.robots.RobotsMiddleware",
    f"{_STOCK}.redirect.MetaRefreshMiddleware": "crawlproj.middlewares.QuickMetaRefreshMiddleware",
    f"{_STOCK}.cookies.CookiesMiddleware": "crawlproj.middlewares.PastedCookiesMiddleware",
}
_MIDDLEWARES = {
    "crawlproj.report.losses.LossMiddleware": 10,
    "crawlproj.politeness.backoff.BackoffMiddleware": 560,  # Sees a 429 before the retries do.
    "crawlproj.politeness.gate.GateMiddleware": 950,  # Past the cache, so that hits never wait.
    "crawlproj.spiders.practice.PracticeMiddleware": 955,
    "crawlproj.politeness.proxies.ProxyMiddleware": 960,
}
_EXTENSIONS = {"crawlproj.frontier.job.Job": 0, "crawlproj.report.progress.Progress": 0}
_DEFAULTS: dict[str, Any] = {
    "LOG_FORMATTER": "crawlproj.report.losses.QuietLogFormatter",
    "SCHEDULER": "crawlproj.politeness.scheduler.PoliteScheduler",
    "SCHEDULER_PRIORITY_QUEUE": "crawlproj.politeness.scheduler.LaneQueue",
    "SCHEDULER_DISK_QUEUE": "crawlproj.frontier.disk.LifoDiskQueue",
    "SCHEDULER_START_DISK_QUEUE": "crawlproj.frontier.disk.FifoDiskQueue",
}


class ProjectAddon:
    def update_settings(self, settings: BaseSettings) -> None:
        defaults = dict(_DEFAULTS)
        if config.flag(settings, "BLOOM_ENABLED"):
            bloom.plan_for(settings)  # An error in a scheduler's constructor gets buried.
            defaults["DUPEFILTER_CLASS"] = "crawlproj.frontier.dupefilter.BloomDupeFilter"
        if config.server_url(settings, "REDIS_URL"):
            if settings["JOBDIR"]:
                raise SetupError("JOBDIR can't be used with REDIS_URL: Redis keeps the state")
            defaults["SCHEDULER"] = "crawlproj.frontier.scheduler.SharedScheduler"
            load_object(defaults["SCHEDULER"]).check_settings(settings)
        settings.setdict(defaults, "addon")

        name = "DOWNLOADER_MIDDLEWARES"
        middlewares = dict(_MIDDLEWARES)
        in_use = settings.get_component_priority_dict_with_base(name)
        positions = {
            load_object(path): place for path, place in in_use.items() if place is not None
        }
        for stock, ours in _REPLACEMENTS.items():
            if (position := positions.get(load_object(stock))) is not None:
                settings.set_in_component_priority_dict(name, load_object(stock), None)
                middlewares[ours] = position
        for setting, components in ((name, middlewares), ("EXTENSIONS", _EXTENSIONS)):
            for path, position in components.items():
                settings.setdefault_in_component_priority_dict(setting, load_object(path), position)
