"""Sets a crawler up for a reparse."""

import tempfile

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from crawlproj.pipelines import CsvPipeline
from crawlproj.politeness.robots import RobotsMiddleware
from crawlproj.reparse import history
from crawlproj.reparse.checks import LastRunCheck
from crawlproj.reparse.diff import DiffPipeline
from crawlproj.reparse.filters import FilterMiddleware
from crawlproj.reparse.guard import OUR_OUTPUTS, GuardAddon, recorded_outputs, spare_stored_files
from crawlproj.reparse.options import OPTIONS, Options
from crawlproj.reparse.replay import StartMiddleware
from crawlproj.reparse.rows import RowsPipeline
from crawlproj.run import launch
from crawlproj.run.record import OFF_RECORD
from crawlproj.run.summary import Summary
from crawlproj.utils.errors import SetupError
from crawlproj.utils.pipelines import declared_outputs, listed_pipelines, set_pipelines
from crawlproj.utils.settings import (
    ANY_SECRETS,
    FINAL_PRIORITY,
    IS_REPARSE,
    RECORDED_OUTPUTS,
    RESTORE,
    has_addon,
    has_named_feeds,
    read_output_date,
)

OFFLINE = {
    "HTTPCACHE_ENABLED": True,
    "HTTPCACHE_IGNORE_MISSING": True,
    # Nothing can be sent, and no plug-in starts a browser.
    "DOWNLOAD_HANDLERS": dict.fromkeys(["http", "https", "ftp", "s3"]),
    "RETRY_EXCEPTIONS": [],  # None can happen, and they take a quarter of a second to load.
    OFF_RECORD: True,
    "PROXIES": [],
    "JOBDIR": None,
    "REDIS_URL": "",
    "BLOOM_ENABLED": False,
}


def reparse(process: CrawlerProcessBase, crawler: Crawler, options: Options) -> Summary:
    prepare(crawler, options)
    with tempfile.TemporaryDirectory(prefix="crawlproj-") as scratch:
        if _spares_outputs(crawler.settings, options):
            spare_stored_files(crawler.settings, scratch)
        return launch.run(process, crawler, options.arguments)


def prepare(crawler: Crawler, options: Options) -> None:
    """After this, a crawl with `options.arguments` is the reparse."""
    settings = crawler.settings
    if not has_addon(settings, "crawlproj.cache.Addon"):
        raise SetupError(
            'reparse needs the cache: put ADDONS = {"crawlproj.cache.Addon": 0} in settings.py'
        )
    history.settle(crawler, options)
    own = {IS_REPARSE: True, OPTIONS: options, RESTORE: options.restore}
    own[ANY_SECRETS] = bool(options.secret_for)
    settings.setdict(OFFLINE | own, FINAL_PRIORITY)
    if declared_outputs(settings) is None:
        outputs = recorded_outputs(settings, crawler.spidercls.name)
        settings.set(RECORDED_OUTPUTS, outputs, FINAL_PRIORITY)
    if options.diff or options.rows_file or options.is_dry:
        settings.set("FEEDS", {}, FINAL_PRIORITY)
        settings["FEEDS"].clear()
    leave_shared_queue(settings)
    launch.ensure_addon(settings)
    addons = {_GuardAddon: -10_000, _Addon: 10_000}
    settings.set("ADDONS", settings.getdict("ADDONS") | addons, FINAL_PRIORITY)


def leave_shared_queue(settings: BaseSettings) -> None:
    for name in ("SCHEDULER", "DUPEFILTER_CLASS"):
        if "redis" in str(settings[name]).lower():
            settings.set(name, getattr(default_settings, name), FINAL_PRIORITY)


class _GuardAddon(GuardAddon):
    def update_settings(self, settings: BaseSettings) -> None:
        if _spares_outputs(settings, settings[OPTIONS]):
            super().update_settings(settings)


class _Addon(_GuardAddon):
    """The last one, which sees the components that all others have added."""

    def update_settings(self, settings: BaseSettings) -> None:
        super().update_settings(settings)
        options: Options = settings[OPTIONS]
        if not has_named_feeds(settings):
            settings.set("FEED_STORE_EMPTY", False, FINAL_PRIORITY)  # A failure empties no feed.
        add = settings.setdefault_in_component_priority_dict
        add("SPIDER_MIDDLEWARES", StartMiddleware, -1000)
        add("SPIDER_MIDDLEWARES", FilterMiddleware, -999)
        # Offline it blocks nothing, but knows that a forbidden page is no loss.
        add("DOWNLOADER_MIDDLEWARES", RobotsMiddleware, 100)
        pipelines = {load_object(path): place for path, place in listed_pipelines(settings).items()}
        cleaning = {cls: n for cls, n in pipelines.items() if not issubclass(cls, OUR_OUTPUTS)}
        if options.is_dry:
            set_pipelines(settings, cleaning)
        elif options.diff or options.rows_file:
            end = max(pipelines.values(), default=0) + 1
            # Where the rows that they are compared with were taken.
            is_csv = not options.against or options.against.suffix.lower() == ".csv"
            place = pipelines.get(CsvPipeline, end) if is_csv and options.diff else end
            taker = DiffPipeline if options.diff else RowsPipeline
            set_pipelines(settings, cleaning | {taker: place})
        else:
            place = pipelines.get(CsvPipeline, 1000) - 0.5
            set_pipelines(settings, pipelines | {LastRunCheck: place})


def _spares_outputs(settings: BaseSettings, options: Options) -> bool:
    return options.diff or options.is_dry or read_output_date(settings) is not None
