"""Runs `scrapy crawl`: one spider, alone or with workers, or all of them."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings

from crawlproj.cli.summary import Reporter
from crawlproj.run import launch, past
from crawlproj.run.record import is_recorded
from crawlproj.run.record.runs import note_cause
from crawlproj.run.state import NotSaved, carried_state, fetch_state
from crawlproj.run.summary import LACKS_ARGUMENT, Summary
from crawlproj.run.workers import Workers
from crawlproj.utils import runs_file
from crawlproj.utils.errors import MissingArgument, SetupError
from crawlproj.utils.spiders import missing_arguments
from crawlproj.utils.text import describe_bug, name_bug
from crawlproj.utils.workers import this_worker

_STALE = "Old copies stood in for a failing site, and --fail-on stale is given."


def crawl_one(process: CrawlerProcessBase, name: str, opts: argparse.Namespace) -> int:
    """Return the exit code."""
    began, reporter, errors = time.monotonic(), Reporter(opts.json), list[str]()
    try:
        crawler = launch.create_crawler(process, name)
        with state_for_crawl(process.settings, errors):
            summary = _crawl(process, crawler, opts)
    except SetupError as error:
        return reporter.refuse(name, error)
    summary.errors += errors
    return reporter.report(summary, time.monotonic() - began)


@contextmanager
def state_for_crawl(settings: BaseSettings, errors: list[str]) -> Iterator[None]:
    """If the state can't be put back, that goes into `errors`, so that the summary still comes."""
    if not is_recorded(settings):
        fetch_state(settings)
        yield
        return
    try:
        with carried_state(settings):
            yield
    except NotSaved as error:
        errors.append(str(error))


def _crawl(process: CrawlerProcessBase, crawler: Crawler, opts: argparse.Namespace) -> Summary:
    worker = this_worker()
    is_a_part = bool(worker and not worker.is_in_fleet)
    launch.ensure_addon(crawler.settings)
    try:
        if opts.workers is None or is_a_part:
            then = past.volatile_arguments(crawler.settings, crawler.spidercls.name, opts.spargs)
            summary = launch.run(process, crawler, then | opts.spargs)
        else:  # Scrapy has taken the command's name out of `sys.argv`.
            summary = Workers(crawler, sys.argv[1:]).run(opts.workers)
    except Exception as error:
        if not worker or (is_a_part and not isinstance(error, MissingArgument)):
            raise
        return _not_started(crawler, error, opts)
    if is_a_part:
        return summary
    if "stale" in opts.fail_on and summary.counts["stale"]:
        summary.errors.append(_STALE)
    if summary.errors and summary.run:  # As for a feed, which fails after the verdict.
        path = runs_file.runs_path(crawler.settings)
        with suppress(SetupError), runs_file.writing(path) as db:
            note_cause(db, summary.run["number"], summary.errors[0])
    return summary


def _not_started(crawler: Crawler, error: Exception, opts: argparse.Namespace) -> Summary:
    """For `--all`, which skips a spider that lacks an argument."""
    optional = missing_arguments(crawler.spidercls, opts.spargs, even_optional=True)
    is_a_bug = isinstance(error, NameError | ImportError | OSError | ArithmeticError)
    lacks_a_key = name_bug(error) == "KeyError in __init__"  # As with `kwargs["city"]`.
    may_lack = isinstance(error, MissingArgument) or lacks_a_key or (optional and not is_a_bug)
    return Summary(
        crawler.spidercls.name,
        errors=[str(error) if isinstance(error, SetupError) else describe_bug(error)],
        reason=LACKS_ARGUMENT if crawler.spider is None and may_lack else None,
    )
