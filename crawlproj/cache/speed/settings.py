"""Turns the savings on, wherever the project has left the choice to Scrapy."""

import inspect

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache.speed.collector import Collector
from crawlproj.cache.speed.fingerprints import Fingerprinter
from crawlproj.cache.speed.items import ItemTasks
from crawlproj.cache.speed.repeats import RepeatedLinks
from crawlproj.cache.speed.stats import QuickStats
from crawlproj.utils.pipelines import is_ours, listed_pipelines, path_of

_SWITCHES = {
    "scrapy.extensions.telnet.TelnetConsole": "TELNETCONSOLE_ENABLED",
    "scrapy.extensions.remote_control.RemoteControl": "REMOTE_CONTROL_ENABLED",
}


def speed_up(settings: BaseSettings) -> None:
    add = settings.setdefault_in_component_priority_dict
    if _is_default(settings, "CONCURRENT_ITEMS") and not _has_waiting_pipeline(settings):
        add("SPIDER_MIDDLEWARES", ItemTasks, -10_000)
        if settings["SPIDER_MIDDLEWARES"].get(ItemTasks) is not None:
            settings.set("CONCURRENT_ITEMS", 1, "addon")
    for name, cls in (("REQUEST_FINGERPRINTER_CLASS", Fingerprinter), ("STATS_CLASS", QuickStats)):
        if _is_default(settings, name):
            settings.set(name, path_of(cls), "addon")
    add("SPIDER_MIDDLEWARES", RepeatedLinks, 9000)
    add("EXTENSIONS", Collector, 0)
    skip_unused_extensions(settings)


def skip_unused_extensions(settings: BaseSettings) -> None:
    """Scrapy imports an extension before it finds it turned off, and two are slow to load."""
    base = settings.getdict("EXTENSIONS_BASE")
    used = {path: n for path, n in base.items() if settings.getbool(_SWITCHES.get(path, ""), True)}
    settings.set("EXTENSIONS_BASE", used, "addon")


def _is_default(settings: BaseSettings, name: str) -> bool:
    return settings.getpriority(name) == SETTINGS_PRIORITIES["default"]


def _has_waiting_pipeline(settings: BaseSettings) -> bool:
    classes = (cls for cls in map(load_object, listed_pipelines(settings)) if not is_ours(cls))
    return any(inspect.iscoroutinefunction(getattr(c, "process_item", None)) for c in classes)
