"""Page by page, the parser's links must be the run's requests."""

import pytest

from tests.support.reparsing import items, reparse
from tests.support.site import Reply, links, redirect

SPIDER = """
import scrapy.spidermiddlewares.base
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class Mine(CrawlSpider):
    name, start_urls, allowed_domains = "mine", ["{url}/start"], ["127.0.0.1"]
    rules = [Rule(LinkExtractor(), "one", {rule})]

    def parse_start_url(self, response):
        def go(url, callback=self.one, **more):
            return response.follow(url, callback, **more)
        def again(url):
            return go(url, dont_filter=True)
        yield {{"start": response.url}}
        if response.url.endswith("/"):
            yield from [{requests}]

    def anew(self, request, response):
        return scrapy.Request(request.url, self.one, dont_filter=True)

    def one(self, response):
        yield {{"one": response.url, "text": response.meta.get("link_text")}}

    def two(self, response):
        yield {{"two": response.url}}

class Unfiltering(scrapy.spidermiddlewares.base.BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        return request.replace(dont_filter=True)

class Rewriting:
    def process_request(self, request):
        return None if "?" in request.url else request.replace(url=request.url + "?lang=en")
"""
# The requests of the crawl, and edits that a replay would answer with other items.
EDITS = {
    "go('/moved')": ["go('/moved', self.two)", "go('/moved'), again('/moved')"],
    "again('/moved'), again('/moved')": ["go('/moved'), go('/moved')"],
    "again('/a#x'), again('/a#y'), go('/moved')": ["go('/a#x'), go('/a#y'), go('/moved')"],
    "again('/a'), go('/a', meta={'link_text': 'x'}), go('/a', self.two)": [
        "again('/a')",
        "again('/a'), go('/a', self.two), go('/a', meta={'link_text': 'x'})",
        "again('/a'), go('/a', meta={'link_text': 'y'})",
    ],
    "go('/moved#x'), go('/moved'), go('http://other.invalid/')": ["", "go('/moved'), go('/')"],
}


@pytest.fixture
def edit(foreign, site):
    site.routes = {"/start": redirect("/"), "/": links("/ruled"), "/moved": redirect("/a")}
    site.default = lambda hit: Reply()
    return lambda requests, rule="": foreign.spiders(
        SPIDER.format(url=site.url, requests=requests, rule=rule)
    )


def gives_the_crawls_items(project):
    crawled = items(project, "crawl", "mine")
    reparsed = items(project, "reparse", "mine", "--jobs", 1)
    return len(crawled) > 2 and reparsed == crawled and "a replay" not in project.last.err


@pytest.mark.parametrize("requests", EDITS)
def test_other_requests_than_the_runs_are_a_failure(foreign, edit, requests):
    edit(requests)
    assert gives_the_crawls_items(foreign)
    for other in EDITS[requests]:
        edit(other)
        assert "takes a replay" in reparse(foreign, "mine", "--jobs", 1, code=1).err, other


@pytest.mark.parametrize(
    ("requests", "rule"),
    [
        ("response.request.replace(url=response.urljoin('/next'))", ""),
        ("go('/' + 'x' * 3000), go('/a')", ""),
        ("go('/ruled'), again('/ruled')", "process_request='anew'"),
    ],
)
def test_requests_that_are_copied_dropped_or_ruled_are_no_failure(foreign, edit, requests, rule):
    edit(requests, rule)
    assert gives_the_crawls_items(foreign)


def test_a_link_that_a_middleware_rewrites_is_no_failure(foreign, site, edit):
    site.routes = {"/start?lang=en": redirect("/?/"), "/moved?lang=en": redirect("/a")}
    foreign.settings["DOWNLOADER_MIDDLEWARES"] = {"local.spiders.Rewriting": 50}
    edit("go('/moved'), again('/b'), again('/b')")
    assert gives_the_crawls_items(foreign)


def test_links_to_one_page_may_come_in_another_order(foreign, edit):
    texts = [f"go('/a', self.two, meta={{'link_text': '{text}'}})" for text in "xy"]
    edit(", ".join(texts))
    crawled = items(foreign, "crawl", "mine")
    edit(", ".join(texts[::-1]))
    assert items(foreign, "reparse", "mine", "--jobs", 1) == crawled


@pytest.mark.parametrize(
    "settings",
    [
        {"DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter"},
        {"SPIDER_MIDDLEWARES": {"local.spiders.Unfiltering": 500}},
    ],
)
def test_another_way_to_filter_takes_a_replay(foreign, edit, settings):
    foreign.settings |= settings
    edit("go('/a'), go('/a', self.two)")
    crawled = items(foreign, "crawl", "mine")
    assert items(foreign, "reparse", "mine", "--jobs", 1) == crawled and len(crawled) == 4
    assert "This was a replay" in foreign.last.err
