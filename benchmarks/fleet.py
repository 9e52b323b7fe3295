"""What `crawl --all` adds to its crawls, and the memory that a large state takes to travel."""

import os
import sqlite3
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.harness import NO_DELAYS, check, measure, scratch

JOBS = 2
SPIDER = """
import scrapy

class Small(scrapy.Spider):
    name, item_key, start_urls = "s{number}", "url", ["{url}/{number}/" + page for page in "abc"]

    def parse(self, response):
        yield {{"url": response.url}}
"""


def _project(folder: Path, url: str, spiders: int) -> None:
    (folder / "spiders").mkdir(parents=True)
    (folder / "spiders/__init__.py").touch()
    for number in range(spiders):
        (folder / f"spiders/s{number}.py").write_text(SPIDER.format(number=number, url=url))
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = own\n")
    settings = NO_DELAYS | {"SPIDER_MODULES": ["spiders"], "ROBOTSTXT_OBEY": False}
    lines = ["from crawlproj.settings import *", *(f"{k} = {v!r}" for k, v in settings.items())]
    (folder / "own.py").write_text("\n".join(lines))


def fleet(options: Namespace) -> None:
    """Their own crawls run one at a time, or as many as the jobs, to show what the cores allow."""
    from tests.support.site import Site

    with scratch() as folder, closing(Site()) as site:
        site.default, names = "page", [f"s{number}" for number in range(options.spiders)]
        for way in ("alone", "paired", "all"):
            _project(folder / way, site.url, options.spiders)

        def seconds(way: str, *arguments: object) -> float:
            return measure(folder / way, "scrapy", "crawl", *arguments).seconds

        sample = names[::5]
        alone = sum(seconds("alone", name) for name in sample)
        with ThreadPoolExecutor(JOBS) as pool:
            paired = sum(pool.map(lambda name: seconds("paired", name), sample))
        site.log.clear()
        together = seconds("all", "--all", "--jobs", JOBS)
        check(len(site.log) == 3 * len(names), "the spiders did not all crawl")
    print(f"{len(names)} spiders with --jobs {JOBS}, against their own crawls divided by the jobs:")
    for how, total in (("one at a time", alone), (f"{JOBS} at a time", paired)):
        print(f"{together / (total * len(names) / len(sample) / JOBS):.2f}× with those timed {how}")


def state(options: Namespace) -> None:
    from tests.support.services import S3

    print("| Cache | Peak memory of a crawl that saves it | Of `runs`, which fetches it |")
    print("| --- | --- | --- |")
    with scratch() as folder, S3(folder / "s3", durable=False) as server:
        os.environ.update(server.environment())
        for megabytes in (100, 2000):
            first, second = (folder / f"{name}{megabytes}" for name in ("first", "second"))
            settings = {"HTTPCACHE_URL": "sqlite:///./cache.sqlite", "CLOSESPIDER_PAGECOUNT": 1}
            measure(first, "crawlproj", "crawl", "countries", **settings)
            with closing(sqlite3.connect(first / "cache.sqlite", isolation_level=None)) as db:
                db.execute("CREATE TABLE ballast (data)")
                db.executemany("INSERT INTO ballast VALUES (randomblob(1e6))", [()] * megabytes)
            settings["STATE_URL"] = server.url(str(megabytes))
            saving = measure(first, "crawlproj", "crawl", "countries", **settings)
            (first / "cache.sqlite").unlink()
            fetching = measure(second, "crawlproj", "runs", **settings)
            check((second / "cache.sqlite").stat().st_size > megabytes * 1e6, "no cache came")
            print(f"| {megabytes:,} MB | {saving.peak_mb:.0f} MB | {fetching.peak_mb:.0f} MB |")
            sys.stdout.flush()
