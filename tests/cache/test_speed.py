"""The add-on's savings change no item and no figure, and give way to the user's own code."""

import random
import subprocess
import sys

import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint

from crawlproj.cache.speed.fingerprints import Fingerprinter
from tests.support.site import links

NO_ADDON = {"ADDONS": {"crawlproj.cache.Addon": None}}
WEB = """
import gc
from scrapy.spidermiddlewares.depth import DepthMiddleware

class Web(scrapy.Spider):
    name, seen = "web", 0

    async def start(self):
        yield scrapy.Request(self.start_url + "/0")

    def parse(self, response):
        yield {"url": response.url, "depth": response.meta.get("depth")}
        for link in response.css("a"):
            yield (request := response.follow(link))
            self.made.append(request)

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.made = []

    def count(self):
        self.seen += 1

    def closed(self, reason):
        passed = sum("depth" in request.meta for request in self.made)
        figures = {"seen": self.seen, "passed": passed, "gc": gc.get_threshold()[0]}
        for name, value in figures.items():
            self.crawler.stats.set_value(name, value)

class Counting(DepthMiddleware):
    def get_processed_request(self, request, response):
        self.crawler.spider.count()
        return request

class Listening:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(crawler.spider.count, scrapy.signals.request_dropped)
        return cls()
"""
TOGETHER = """
import asyncio

class Many(scrapy.Spider):
    name, waiting = "many", []

    async def start(self):
        yield scrapy.Request(self.start_url)

    def parse(self, response):
        yield from ({"n": n} for n in range(250))
        raise KeyError("after the items")

    def process_item(self, item):
        self.waiting.append((done := asyncio.Future(), item))
        if len(self.waiting) == 50:
            batch, self.waiting[:] = self.waiting[:], []
            for each, held in batch:
                each.set_result(held)
        return done

class Pipeline:
    waiting, process_item = [], Many.process_item

class Waiting:
    async def process_item(self, item):
        return item

class Handler:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(crawler.spider.process_item, scrapy.signals.item_scraped)
        return cls()
"""


@pytest.fixture
def web(foreign, site):
    def page(hit):
        own = int(hit.path[1:])
        return links(*(f"/{n}#{own}" for n in range(min(own + 2, 20))))

    site.default = page
    foreign.spiders(WEB)

    def crawl(**settings):
        site.log.clear()
        settings = {"CONCURRENT_REQUESTS": 1, "HTTPCACHE_REFRESH": True} | settings
        stats = foreign.crawl("web", site, "-O", "items.jsonl", **settings).stats
        kept = ("dupefilter/", "depth/", "request_depth", "scheduler/", "seen")
        figures = {name: value for name, value in stats.items() if name.startswith(kept)}
        return (figures, foreign.lines("items.jsonl"), site.paths()), stats

    return crawl


@pytest.mark.parametrize(
    "settings",
    [
        {"DEPTH_LIMIT": 9},
        {"DEPTH_STATS_VERBOSE": True},
        {"SPIDER_MIDDLEWARES": {"local.spiders.Counting": 543}},
        {"EXTENSIONS": {"local.spiders.Listening": 0, "local.SaveStats": 0}},
    ],
    ids=["depth limit", "depth stats", "middleware", "signal"],
)
def test_repeated_links_are_counted_and_shown_as_without_the_addon(web, settings):
    assert web(**settings)[0] == web(**settings, **NO_ADDON)[0]


def test_repeated_links_skip_the_middlewares(web, site):
    site.default = links(*(f"/{n}" for n in range(20)))
    (ours, own), (theirs, plain) = web(), web(**NO_ADDON)
    assert ours == theirs and own["passed"] < 100 and plain["passed"] == 400
    assert own["gc"] > plain["gc"]


@pytest.mark.parametrize(
    "settings",
    [
        {"ITEM_PIPELINES": {"local.spiders.Pipeline": 1}},
        {"EXTENSIONS": {"local.spiders.Handler": 0}},
    ],
    ids=["pipeline", "signal"],
)
def test_code_that_waits_for_later_items_gets_them(foreign, site, settings):
    site.default = "page"
    foreign.spiders(TOGETHER)
    result = foreign.run("crawl", "many", "-O", "items.jsonl", start_url=site.url, **settings)
    assert sorted(item["n"] for item in foreign.lines("items.jsonl")) == list(range(250))
    assert "after the items" in result.err


def test_the_log_names_what_is_changed_and_the_users_own_choices_stay(foreign, site):
    site.default = "page"
    foreign.spiders(TOGETHER)

    def changed(**settings):
        log = foreign.run("crawl", "many", "-L", "INFO", start_url=site.url, **settings).err
        return log.partition("has changed these settings: ")[2].partition("\n")[0]

    names = "CONCURRENT_ITEMS = 1", "REQUEST_FINGERPRINTER_CLASS", "HTTPCACHE_ENABLED = True"
    assert all(name in said for said in [changed()] for name in names)
    own = {"REQUEST_FINGERPRINTER_CLASS": "scrapy.utils.request.RequestFingerprinter"}
    said = changed(CONCURRENT_ITEMS=100, **own)
    assert [name for name in names if name in said] == [names[2]]
    assert names[0] not in changed(ITEM_PIPELINES={"local.spiders.Waiting": 1}) != ""


def test_a_script_keeps_its_garbage_collector(foreign, site):
    site.default = "page"
    foreign.spiders(WEB)
    script = f"""
import gc
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.utils.project import get_project_settings
before = gc.get_threshold(), gc.get_freeze_count()
process = AsyncCrawlerProcess(get_project_settings())
process.crawl("web", start_url={site.url!r})
process.start()
assert (gc.get_threshold(), gc.get_freeze_count()) == before
"""
    environment = foreign.environment | {"STATS_FILE": "stats"}
    subprocess.run([sys.executable, "-c", script], cwd=foreign.folder, env=environment, check=True)
    assert site.paths() == ["/0"]


def test_remembered_fingerprints_are_scrapys():
    chance, ours = random.Random(29), Fingerprinter()
    pieces = ["/", "a", "?", "b=1", "&", "#", "%23", " ", "é", ";"]
    for _ in range(3000):
        request = Request(
            "http://site.invalid/" + "".join(chance.choices(pieces, k=3)),
            method=chance.choice(["GET", "GET", "POST"]),
            body=chance.choice(["", "", "x"]),
            meta=chance.choice([{}, {}, {"verbatim_url": True}]),
        )
        assert ours.fingerprint(request) == fingerprint(request.copy())


def test_a_request_that_cannot_be_scheduled_costs_no_other(foreign, site):
    site.default = ""
    foreign.spiders(
        """
        class Odd(scrapy.Spider):
            name = "odd"

            async def start(self):
                yield scrapy.Request(self.start_url)

            def parse(self, response):
                yield response.follow("/a", meta={"download_slot": []})
                yield {"after": True}
        """
    )
    result = foreign.run("crawl", "odd", "-O", "a.jsonl", start_url=site.url)
    assert foreign.lines("a.jsonl") == [{"after": True}] and "TypeError" in result.err


def test_an_error_at_the_start_is_still_logged(foreign):
    foreign.spiders("class A(scrapy.Spider):\n    name = 'a'")
    other = "twisted.internet.selectreactor.SelectReactor"
    result = foreign.run("crawl", "a", popen={}, TWISTED_REACTOR=other)
    assert result.code == 1 and "needs Scrapy's default, the asyncio reactor" in result.err
