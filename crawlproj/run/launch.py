"""Runs a crawler for a command, and reports how it went."""

import asyncio
import gc
import time
from typing import Any

from scrapy.crawler import Crawler, CrawlerProcessBase
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlproj.run.feeds import check_feed_paths, judge_feeds
from crawlproj.run.outcome import outcome_of
from crawlproj.run.progress import tell_parent
from crawlproj.run.summary import Summary
from crawlproj.utils.settings import load_spider
from crawlproj.utils.terminal import say
from crawlproj.utils.workers import worker_file


def create_crawler(process: CrawlerProcessBase, name: str) -> Crawler:
    return process.create_crawler(load_spider(process.spider_loader, name))


def run(process: CrawlerProcessBase, crawler: Crawler, arguments: dict[str, Any]) -> Summary:
    """Raise the error that kept the crawl from starting, if one did."""
    # Requests and tasks are short-lived cycles, and each collection would walk all of the imports.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    outcome_of(crawler).leave_report_to_command()
    check_feed_paths(crawler)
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


def run_and_report(process: CrawlerProcessBase, crawler: Crawler, arguments: dict[str, Any]) -> int:
    """Return the exit code."""
    began = time.monotonic()
    summary = run(process, crawler, arguments)
    if path := worker_file():
        tell_parent(path, summary)
    else:
        say(summary.text(time.monotonic() - began))
    return summary.exit_code


def report_error(error: Exception | str) -> int:
    if path := worker_file():
        tell_parent(path, Summary("", errors=[str(error)]))
    else:
        say(f"Error: {error}")
    return 1
