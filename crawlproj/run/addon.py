"""Gives any Scrapy project the summary, the record of runs and its checks."""

from scrapy.settings import BaseSettings

from crawlproj.run import holding
from crawlproj.run.feeds import add_parquet, watch_feeds
from crawlproj.run.record import holds_output
from crawlproj.utils.settings import HAS_SUMMARY, HOST_CLOCK, add_components

_COMPONENTS = {
    "DOWNLOADER_MIDDLEWARES": {"crawlproj.run.losses.LossMiddleware": 10},
    "SPIDER_MIDDLEWARES": {
        "crawlproj.run.start.StartGuard": -9000,
        "crawlproj.run.record.recorder.OutputCounter": 10_000,
    },
    "ITEM_PIPELINES": {
        "crawlproj.run.items.ItemChecks": 10_000,
        "crawlproj.run.record.recorder.RunRecorder": 10_001,
    },
    "EXTENSIONS": {"crawlproj.run.progress.Progress": 0},
}
_IN_A_FLEET = {
    "DOWNLOADER_MIDDLEWARES": {"crawlproj.politeness.throttle.ThrottleMiddleware": 950},
    "ITEM_PIPELINES": {"crawlproj.run.progress.ClosingNotice": 10_002},
}


class Addon:
    """The project's own pipelines, scheduler and feeds stay as they are."""

    def update_settings(self, settings: BaseSettings) -> None:
        for name, components in _COMPONENTS.items():
            add_components(settings, name, components)
        if settings[HOST_CLOCK]:
            for name, components in _IN_A_FLEET.items():
                add_components(settings, name, components)
        add_parquet(settings)
        if settings["FEEDS"] or settings["FEED_URI"]:
            watch_feeds(settings)
        if holds_output(settings):
            holding.hold_pipelines(settings)
        settings.set(HAS_SUMMARY, True, "addon")
