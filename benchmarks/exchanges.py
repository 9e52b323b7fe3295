"""What a run's exchanges cost in space and time, and how `cache diff` copes with a long page."""

import asyncio
import json
import os
import random
import uuid
from argparse import Namespace
from collections import defaultdict
from contextlib import closing
from email.utils import formatdate
from statistics import median

from scrapy import Request, Spider, signals

from benchmarks.harness import NO_DELAYS, ROOT, check, measure, ours, scratch, serving
from crawlproj.cache import open_cache
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.stores import make_store
from tests.support.site import Reply, Site, links

SPIDERS = NO_DELAYS | {"SPIDER_MODULES": __name__, "ROBOTSTXT_OBEY": False}


class NoRecorder:
    """An extension that turns the recording off, which no setting does."""

    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        crawler.signals.connect(self.turn_off, signals.spider_opened)
        return self

    def turn_off(self):
        recorder = self.crawler.get_downloader_middleware(CacheMiddleware).recorder
        recorder.note_arrival = lambda request: None  # It then takes the crawl for a tool's.


class Batches(Spider):
    name = "batches"

    async def start(self):
        yield Request(self.start_url, dont_filter=True)

    def parse(self, response):
        yield {"batch": response.text}
        if response.text != "end":
            yield Request(self.start_url, dont_filter=True)


def exchanges(options: Namespace) -> None:
    os.environ["PYTHONPATH"] = str(ROOT)
    _size(options.countries)
    _time(options)
    _batches(options.rounds)
    _diff()


def _size(pages: int) -> None:
    def answer(hit):
        number = int(hit.path.rpartition("-")[2] or 0) if hit.path != "/" else 0
        children = [f"/products/item-{n}" for n in range(number * 10 + 1, number * 10 + 11)]
        headers = {"Server": "nginx", "Date": formatdate(usegmt=True), "Vary": "Accept-Encoding"}
        headers |= {"Cache-Control": "max-age=600", "X-Request-Id": str(uuid.uuid4())}
        return Reply(links(*children[: max(0, pages - number * 10 - 1)]), headers=headers)

    async def recorded(url: str) -> int:
        async with make_store(url) as store:
            return sum((await Log(store).sizes()).values())

    with scratch() as folder, closing(Site()) as site:
        site.default, site.routes["/robots.txt"], file = answer, "", folder / "cache.sqlite"
        settings, sizes = {"HTTPCACHE_URL": f"sqlite:///{file}", "HTTPCACHE_REFRESH": True}, []
        for _ in range(5):
            arguments = "crawl", "site", "-a", f"start_url={site.url}/"
            measure(folder, "crawlproj", *arguments, **NO_DELAYS | settings)
            sizes.append(file.stat().st_size)
        check(len(site.paths()) == 5 * pages, "the crawls missed pages")
        stored = asyncio.run(recorded(f"sqlite:///{file}")) / 5 / pages
    print(f"An exchange takes {stored:.0f} bytes, and a run makes the SQLite file")
    print(f"{(sizes[-1] - sizes[0]) / 4 / pages:.0f} bytes a page larger.\n")


def _time(options: Namespace) -> None:
    off = {"EXTENSIONS": json.dumps({f"{__name__}.NoRecorder": 0})}
    ratios: dict[str, list[float]] = {"A first crawl": [], "A crawl from the cache": []}
    with serving(options.site, options.countries) as url:
        for _ in range(options.rounds):
            with scratch() as folder:
                for each in ratios.values():
                    with_them, without = ours(folder / "on", url), ours(folder / "off", url, **off)
                    each.append(with_them.seconds / without.seconds)
    for name, each in ratios.items():
        print(f"{name} takes {median(each):.2f}× as long as with no recording.")


def _batches(rounds: int) -> None:
    seconds, numbers = defaultdict(list), (1, 500, 2000)
    for number in numbers * rounds:
        with scratch() as folder, closing(Site()) as site:
            site.routes["/next"] = [*map(str, range(number)), "end"]
            for command in ("crawl", "reparse"):
                arguments = command, "batches", "-a", f"start_url={site.url}/next"
                measured = measure(folder, "crawlproj", *arguments, **SPIDERS)
                seconds[command, number].append(measured.seconds)
            check(len(site.log) == number + 1, "the batches were not all asked for")
    for command in ("crawl", "reparse"):
        start, few, many = (median(seconds[command, number]) for number in numbers)
        print(
            f"`{command}` takes {(many - start) / (few - start):.1f}× as long for 4× the batches."
        )


def _diff() -> None:
    chance, url = random.Random(1), "https://shop.invalid/products.json"
    products = [{"id": n, "name": f"Lamp {n}", "price": 9, "stock": True} for n in range(5000)]
    with scratch() as folder:
        place = f"sqlite:///{folder}/cache.sqlite"
        with open_cache(place) as cache:
            for _ in range(2):
                cache[url] = json.dumps(products).encode()
                for product in chance.sample(products, 1000):
                    product["price"] += 1
        diff, listing = (
            measure(folder, "crawlproj", "cache", *command, HTTPCACHE_URL=place).seconds
            for command in (["diff", url], ["ls"])
        )
    print(f"\n`cache diff` on 5,000 products takes {diff:.1f} s, {diff / listing:.1f}× `cache ls`.")
