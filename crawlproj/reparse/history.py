"""Takes a reparse's arguments from the record of runs or, failing that, from the cache."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from urllib.parse import urljoin

from scrapy.crawler import Crawler

from crawlproj.cache import config
from crawlproj.cache.query.filters import is_on
from crawlproj.cache.stores import make_store
from crawlproj.reparse.options import Options
from crawlproj.reparse.starts import sites_of
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.runs import Run, find_runs
from crawlproj.spiders import BaseSpider, practice
from crawlproj.utils import runs_file
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN, without_secrets
from crawlproj.utils.settings import read_as_of, run_number
from crawlproj.utils.terminal import say

_STARTS = {"start_url", "urls"}


def runs_for(crawler: Crawler, options: Options) -> list[Run]:
    """The spider's runs that fit what the user gave, oldest first."""
    with runs_file.reading(crawler.settings) as db:
        runs = find_runs(db, "spider = ?", crawler.spidercls.name)
    if (given := without_secrets(options.arguments)) and set(given.values()) != {HIDDEN}:
        return [run for run in runs if _fits(run, _public(given))]
    if hosts := options.filter.host:  # It chooses among the sites that a spider has crawled.
        return [run for run in runs if _may_be_on(run, crawler, hosts)]
    return runs


def settle(crawler: Crawler, options: Options) -> None:
    """Fill in the arguments, and what the record says of the crawls that had them."""
    runs, given = runs_for(crawler, options), options.arguments
    if model := _model(crawler, runs):
        known = {name: value for name, value in model.arguments.items() if HIDDEN not in value}
        options.arguments = known | given
        options.runs = [run for run in runs if run.series == model.series]
        lacking = sorted(model.arguments.keys() - options.arguments.keys())
        if options.secret_for:
            options.arguments |= {name: options.secret_for(name) for name in lacking}
        elif lacking:
            outcome_of(crawler).note(
                "secrets",
                f"Run {model.number} had arguments that are kept off the record. If the spider "
                f"needs them, give them again: {' '.join(f'-a {name}=...' for name in lacking)}",
            )
        if known.keys() - given.keys() and not options.rows_file:
            _say_taken(model, known)
    elif number := run_number(crawler.settings["HTTPCACHE_AS_OF"]):
        raise SetupError(f"Run {number} is not one of this spider with these arguments.")
    elif last := _last_on_site(crawler, options):
        starts = {n: v for n, v in last.arguments.items() if n in _STARTS and HIDDEN not in v}
        options.arguments, options.may_guess_start = starts | given, False
        _say_taken(last, starts)
        return
    # The last crawl's start pages are no stand-in for those of other arguments.
    options.may_guess_start = bool(model) or given.keys() <= {"start_url"}
    if not model or model.arguments.keys() & _STARTS:
        _choose_site(crawler, options)


def is_practice(crawler: Crawler, run: Run) -> bool:
    spider = crawler.spidercls
    has_own_start = getattr(spider, "start_url", None) or getattr(spider, "start_urls", None)
    is_bare = not has_own_start and "start_url" not in run.arguments
    return is_bare and issubclass(spider, BaseSpider) and bool(spider.practice_path)


def _model(crawler: Crawler, runs: list[Run]) -> Run | None:
    """The run that is named, or else the last good one by then, or else the last one."""
    if number := run_number(crawler.settings["HTTPCACHE_AS_OF"]):
        return next((run for run in runs if run.number == number), None)
    until = read_as_of(crawler.settings) or math.inf
    return max(
        runs,
        key=lambda r: ((r.ended or r.started) <= until, r.result == "good", r.number),
        default=None,
    )


def _last_on_site(crawler: Crawler, options: Options) -> Run | None:
    """For new arguments that name no site, the run whose site they are meant for."""
    given = options.arguments
    if not given or given.keys() & _STARTS or not issubclass(crawler.spidercls, BaseSpider):
        return None
    return _model(crawler, runs_for(crawler, replace(options, arguments={})))


def _say_taken(run: Run, arguments: dict[str, str]) -> None:
    if shown := " ".join(f"-a {n}={v}" for n, v in without_secrets(arguments).items()):
        say(f"With the arguments of run {run.number}: {shown}")


def _fits(run: Run, given: dict[str, str]) -> bool:
    return replace(run, arguments=_public(without_secrets(run.arguments))).has_arguments(given)


def _public(arguments: dict[str, str]) -> dict[str, str]:
    return {name: value.rstrip("/") for name, value in arguments.items() if value != HIDDEN}


def _may_be_on(run: Run, crawler: Crawler, hosts: Sequence[str]) -> bool:
    start = practice.ORIGIN if is_practice(crawler, run) else run.arguments.get("start_url")
    return not start or is_on(start, hosts)


def _choose_site(crawler: Crawler, options: Options) -> None:
    """With no start URL, take the one site that the spider has crawled, or the practice site."""
    spider = crawler.spidercls
    if not issubclass(spider, BaseSpider) or options.arguments.keys() & _STARTS:
        return
    if spider.start_url or getattr(spider, "start_urls", None):
        return
    with closing(LoopThread()) as thread:
        sites = thread.run(sites_of(make_store(config.cache_url(crawler.settings)), spider.name))
    if hosts := options.filter.host:
        sites = {site: url for site, url in sites.items() if is_on(url, hosts)}
    origins = sorted(urljoin(url, "/") for url in sites.values())
    if f"{practice.ORIGIN}/" in origins and spider.practice_path:
        if len(origins) > 1:
            say("This reparses the practice site. Choose another with -a start_url=URL.")
    elif len(origins) == 1:
        options.arguments = options.arguments | {"start_url": origins[0]}
        options.knows_start = not options.may_guess_start  # Or it has only this page to try.
    elif origins:
        raise SetupError(f"Choose a site with -a start_url=URL: {', '.join(origins[:10])}")
