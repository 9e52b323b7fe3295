"""Runs a crawler for a command, and reports how it went."""

import asyncio
import gc
import json
from dataclasses import asdict, dataclass
from typing import Any

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlproj.run.addon import Addon
from crawlproj.run.feeds import check_feed_paths, judge_feeds
from crawlproj.run.outcome import outcome_of
from crawlproj.run.progress import tell_parent
from crawlproj.run.record.arguments import GIVEN
from crawlproj.run.summary import Summary
from crawlproj.utils.settings import FINAL_PRIORITY, has_addon, load_spider
from crawlproj.utils.terminal import say
from crawlproj.utils.text import redact
from crawlproj.utils.workers import worker_file


def create_crawler(process: CrawlerProcessBase, name: str) -> Crawler:
    return process.create_crawler(load_spider(process.spider_loader, name))


def ensure_addon(settings: BaseSettings) -> None:
    """So that a project needs only our commands, and no other line in its settings."""
    if not has_addon(settings, "crawlproj.run.Addon"):
        settings.set("ADDONS", settings.getdict("ADDONS") | {Addon: 1000}, FINAL_PRIORITY)


def run(process: CrawlerProcessBase, crawler: Crawler, arguments: dict[str, Any]) -> Summary:
    """Raise the error that kept the crawl from starting, if one did."""
    # Requests and tasks are short-lived cycles, and each collection would walk all of the imports.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    outcome_of(crawler).leave_report_to_command()
    check_feed_paths(crawler)
    crawler.settings.set(GIVEN, dict(arguments), FINAL_PRIORITY)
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
    judge_feeds(crawler)
    return Summary.of(crawler)


@dataclass(frozen=True)
class Reporter:
    as_json: bool = False
    fails_on_stale: bool = False

    def report(self, summary: Summary, seconds: float) -> int:
        """Return the exit code."""
        if path := worker_file():
            tell_parent(path, summary)
            return summary.exit_code
        if self.fails_on_stale and summary.counts["stale"]:
            summary.errors.append(
                "Old copies stood in for a failing site, and --fail-on stale is given."
            )
        say(summary.text(seconds))
        if self.as_json:
            more = {"seconds": round(seconds, 3), "exit_code": summary.exit_code}
            print(json.dumps(asdict(summary) | more))
        return summary.exit_code

    def refuse(self, name: str, error: Exception) -> int:
        """Report a crawl that could not start."""
        if self.as_json and not worker_file():
            summary = Summary(name, errors=[redact(str(error))])
            print(json.dumps(asdict(summary) | {"seconds": 0, "exit_code": 1}))
        return report_error(error)


def report_error(error: Exception | str) -> int:
    if path := worker_file():
        tell_parent(path, Summary("", errors=[str(error)]))
    else:
        say(f"Error: {error}")
    return 1
