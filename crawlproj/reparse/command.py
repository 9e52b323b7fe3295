"""Sets up the crawler of a reparse, runs it, and reports."""

import argparse
import json
import time
from contextlib import closing
from dataclasses import asdict
from urllib.parse import urljoin

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache import Addon, config
from crawlproj.cache.middleware import LineageMiddleware
from crawlproj.cache.query.filters import is_on
from crawlproj.cache.stores import make_store
from crawlproj.cli.filters import filter_of
from crawlproj.pipelines import CsvPipeline, MongoPipeline, MysqlPipeline
from crawlproj.reparse.diff import DiffPipeline
from crawlproj.reparse.pages import sites_of
from crawlproj.reparse.runner import OPTIONS, ReparseMiddleware
from crawlproj.run import launch
from crawlproj.run.losses import LossMiddleware
from crawlproj.run.progress import Progress
from crawlproj.spiders import BaseSpider, practice
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import FINAL_PRIORITY
from crawlproj.utils.terminal import say

_OFFLINE = {
    "HTTPCACHE_ENABLED": True,
    "HTTPCACHE_IGNORE_MISSING": True,
    "DOWNLOAD_HANDLERS": {},
    "DOWNLOAD_HANDLERS_BASE": {},
    "SPIDER_MIDDLEWARES_BASE": {},  # They are about requests, and would read meta.
    # Enough for a pipeline that downloads, as for images, to find its pages in the cache.
    "DOWNLOADER_MIDDLEWARES_BASE": {
        "scrapy.downloadermiddlewares.httpauth.HttpAuthMiddleware": 300,
        "scrapy.downloadermiddlewares.defaultheaders.DefaultHeadersMiddleware": 400,
        "scrapy.downloadermiddlewares.useragent.UserAgentMiddleware": 500,
    },
    "_RUN_OFF_RECORD": True,
    "PROXIES": [],
    "JOBDIR": None,
    "REDIS_URL": "",
    "BLOOM_ENABLED": False,
}


def reparse(process: CrawlerProcessBase, name: str, opts: argparse.Namespace) -> int:
    """Return the exit code."""
    began, crawler = time.monotonic(), launch.create_crawler(process, name)
    diff = opts.diff or opts.against
    if opts.jobs is not None and opts.jobs < 1:
        raise SetupError(f"--jobs must be 1 or more, not {opts.jobs}")
    if diff and (opts.output or opts.overwrite_output):
        raise SetupError("--diff writes nothing, so it can't go with -o or -O")
    named_feed = opts.output or opts.overwrite_output
    if filter_of(opts).is_set and not diff and crawler.settings.getdict("FEEDS") and not named_feed:
        raise SetupError("A filtered run would put a part of the rows into FEEDS. Give -O FILE.")
    _set_up(crawler.settings, opts)
    if diff:
        _write_nothing(crawler.settings)
    _choose_site(crawler, opts)
    summary = launch.run(process, crawler, opts.spargs)
    comparison = crawler.get_item_pipeline(DiffPipeline)
    if comparison and summary.reason == "finished" and not summary.errors:
        (comparison.print_json if opts.json else comparison.print_text)()
    elif opts.json:
        print(json.dumps(asdict(summary)))
    say(summary.text(time.monotonic() - began))
    return summary.exit_code


def _set_up(settings: BaseSettings, opts: argparse.Namespace) -> None:
    addons = [
        load_object(a) for a, place in settings.getdict("ADDONS").items() if place is not None
    ]
    if not any(issubclass(addon, Addon) for addon in addons):
        raise SetupError(
            'reparse needs the cache: put ADDONS = {"crawlproj.cache.Addon": 0} in settings.py'
        )
    settings.setdict(_OFFLINE | {OPTIONS: opts}, FINAL_PRIORITY)
    for name, component, position in (
        ("SPIDER_MIDDLEWARES", LineageMiddleware, None),
        ("SPIDER_MIDDLEWARES", ReparseMiddleware, -1000),
        ("DOWNLOADER_MIDDLEWARES", LossMiddleware, 10),
        ("EXTENSIONS", Progress, 0),
    ):
        settings.set(name, settings.getdict(name) | {component: position}, FINAL_PRIORITY)


def _write_nothing(settings: BaseSettings) -> None:
    listed = settings.getdict("ITEM_PIPELINES").items()
    others = {load_object(path) for path, place in listed if place is not None}
    if others := others - {CsvPipeline, MongoPipeline, MysqlPipeline}:
        names = ", ".join(sorted(pipeline.__name__ for pipeline in others))
        say(f"--diff skips {names}, which might write. What they do to items shows as a change.")
    settings.setdict({"ITEM_PIPELINES": {DiffPipeline: 0}, "FEEDS": {}}, FINAL_PRIORITY)


def _choose_site(crawler: Crawler, opts: argparse.Namespace) -> None:
    """With no start URL, take the one site that the spider has crawled, or the practice site."""
    spider = crawler.spidercls
    if not issubclass(spider, BaseSpider) or opts.spargs.keys() & {"start_url", "urls"}:
        return
    if spider.start_url or getattr(spider, "start_urls", None):
        return
    with closing(LoopThread()) as thread:
        sites = thread.run(sites_of(make_store(config.cache_url(crawler.settings)), spider.name))
    if opts.host:
        sites = {site: url for site, url in sites.items() if is_on(url, opts.host)}
    origins = sorted(urljoin(url, "/") for url in sites.values())
    if f"{practice.ORIGIN}/" in origins and spider.practice_path:
        if len(origins) > 1:
            say("This reparses the practice site. Choose another with -a start_url=URL.")
    elif len(origins) == 1:
        opts.spargs["start_url"] = origins[0]
    elif origins:
        raise SetupError(f"Choose a site with -a start_url=URL: {', '.join(origins[:10])}")
