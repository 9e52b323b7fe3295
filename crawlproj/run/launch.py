"""Runs a crawler for a command."""

import asyncio
from typing import Any

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlproj.run import past
from crawlproj.run.addon import Addon
from crawlproj.run.feeds import check_feed_paths
from crawlproj.run.outcome import outcome_of
from crawlproj.run.summary import Summary
from crawlproj.utils.settings import FINAL_PRIORITY, GIVEN, IS_REPARSE, has_addon, load_spider


def create_crawler(process: CrawlerProcessBase, name: str) -> Crawler:
    return process.create_crawler(load_spider(process.spider_loader, name))


def ensure_addon(settings: BaseSettings) -> None:
    """So that a project needs only our commands, and no other line in its settings."""
    if not has_addon(settings, "crawlproj.run.Addon"):
        settings.set("ADDONS", settings.getdict("ADDONS") | {Addon: 1000}, FINAL_PRIORITY)


def run(process: CrawlerProcessBase, crawler: Crawler, arguments: dict[str, Any]) -> Summary:
    """Raise the error that kept the crawl from starting, if one did."""
    outcome_of(crawler).leave_report_to_command()
    check_feed_paths(crawler)
    crawler.settings.set(GIVEN, dict(arguments), FINAL_PRIORITY)
    if crawler.settings[IS_REPARSE] or crawler.settings["HTTPCACHE_AS_OF"] is not None:
        choice = past.find_run(crawler.settings, crawler.spidercls.name, arguments)
        past.set_clock(crawler.settings, choice)
        past.follow_depth_limit(crawler.settings, choice)
    errors: list[Failure] = []
    crawl = process.crawl(crawler, **arguments)
    if isinstance(crawl, Deferred):
        crawl.addErrback(errors.append)
    process.start()
    if isinstance(crawl, asyncio.Task) and crawl.done() and not crawl.cancelled():
        crawl.result()
    for failure in errors:
        failure.raiseException()
    if refusal := outcome_of(crawler).refusal:
        raise refusal
    return Summary.of(crawler)
