"""Page by page: when it is used, and when it is not."""

import json
import os

import pytest

from tests.support.reparsing import edit_parser, items, reparse, was_a_replay
from tests.support.site import Reply, country_routes, links, redirect

RULES = """
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class Rules(CrawlSpider):
    name = "rules"
    start_urls = ["{url}/"]
    rules = [
        Rule(LinkExtractor(allow="/a"), "page", cb_kwargs={{"kind": "a"}}, follow=True),
        Rule(LinkExtractor(allow="/b"), "page", cb_kwargs={{"kind": "b"}}),
    ]

    def parse_start_url(self, response):
        return {{"start": True}}

    async def page(self, response, kind):
        yield {{"kind": kind, "text": response.meta["link_text"], "depth": response.meta["depth"]}}

class Plain(scrapy.Spider):
    name, start_urls, allowed_domains = "plain", ["{url}/"], ["127.0.0.1"]

    async def parse(self, response):
        yield {{"url": response.url}}
        {line}

    def page(self, response, **more):
        yield {{"url": response.url}}
"""


@pytest.fixture
def theirs(foreign, site):
    site.routes = {
        "/": '<a href="/a">Caf&eacute;\n=1</a><a href="/c">',
        "/a": links("/b"),
        "/b": Reply(),
        "/c": Reply(),
        "/moved": redirect("/b"),
    }
    foreign.edit = lambda line="": foreign.spiders(RULES.format(url=site.url, line=line))
    foreign.edit()
    return foreign


@pytest.mark.parametrize(
    ("lines", "options", "in_processes"),
    [
        ([], ["--jobs", 2], True),
        (["__import__('time').sleep(0.001)"], [], len(os.sched_getaffinity(0)) > 1),
    ],
)
def test_more_processes_give_the_same_rows_and_reports(project, site, lines, options, in_processes):
    site.routes = country_routes(450) | {"/view/7": "no table"}
    edit_parser(project, independent=True)
    project.crawl("edited", site)
    rows = project.rows("edited.csv")
    edit_parser(project, *lines, "self.crawler.stats.inc_value('mine')", independent=True)
    stats = reparse(project, "edited", *options).stats
    assert ("reparse/processes" in stats, stats["mine"], stats["pages/warnings"]) == (
        in_processes,
        449,
        1,
    )
    assert project.rows("edited.csv") == rows


def test_a_subclass_of_our_spiders_makes_its_own_promise(project, site):
    site.routes = country_routes(2)
    project.spiders(
        "from crawlproj.spiders import countries\nclass A(countries.CountriesSpider): name = 'a'"
    )
    project.crawl("a", site)
    assert was_a_replay(reparse(project, "a"))


def test_a_crawl_spider_until_its_rules_change(theirs):
    crawled = items(theirs, "crawl", "rules")
    assert items(theirs, "reparse", "rules", "--jobs", 2) == crawled
    assert len(crawled) == 3 and not was_a_replay(theirs.last)
    source = theirs.folder / "local/spiders.py"
    source.write_text(source.read_text().replace('allow="/b"', 'allow="/[bc]"'))
    err = reparse(theirs, "rules", "--jobs", 2, code=1).err
    assert "/c: the page is not in the cache" in err and "link rules" in err


def test_redirects_and_other_sites_are_no_new_pages(theirs):
    theirs.edit(
        'for url in "/moved", "/gone", "http://localhost/": yield response.follow(url, self.page)'
    )
    crawled = items(theirs, "crawl", "plain")
    assert items(theirs, "reparse", "plain", "--jobs", 1) == crawled
    assert len(crawled) == 2 and "replay" not in theirs.last.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("yield response.follow('/a', self.page, meta={'n': 1})", "meta['n']"),
        ("yield response.follow('/a', self.page, cb_kwargs={'n': 1})", "cb_kwargs"),
        ("yield response.follow('/a', self.page, method='POST')", "the method POST"),
        ("yield response.follow('/a', self.page, headers={'X-Page': '2'})", "headers"),
        ("yield response.follow('/gone', self.page, errback=print)", "an errback"),
        ("await self.crawler.engine.download_async(response.follow('/a'))", "a download inside"),
    ],
)
def test_it_is_refused_where_a_request_had_its_own_data(theirs, line, cause):
    theirs.edit(line)
    theirs.crawl("plain")
    assert f"had {cause}" in reparse(theirs, "plain", "--jobs", 2, code=1).err


def test_an_edit_that_needs_a_replay_is_a_failure(theirs):
    theirs.crawl("rules")
    theirs.crawl("plain")
    theirs.edit("yield response.follow('/a', self.page)")
    assert "didn't go there" in reparse(theirs, "plain", "--jobs", 1, code=1).err
    theirs.crawl("plain")
    theirs.edit()
    assert "no longer goes there" in reparse(theirs, "plain", "--jobs", 1, code=1).err
    theirs.edit("yield response.follow('/', self.page, cb_kwargs={'n': 1})")
    assert "now has cb_kwargs" in reparse(theirs, "plain", "--jobs", 1, code=1).err


def test_a_request_that_now_gives_other_items_is_a_failure(theirs):
    line = "for url in '/b', '/b', '/gone': yield response.follow(url, self.page, {})"
    errors = ["errback=print", "meta={'handle_httpstatus_list': [404]}"]
    for before, edits in ("", [*errors, "dont_filter=True"]), ("dont_filter=True", [""]):
        theirs.edit(line.format(before))
        crawled = items(theirs, "crawl", "plain")
        assert items(theirs, "reparse", "plain", "--jobs", 1) == crawled
        for edit in edits:
            theirs.edit(line.format(edit))
            assert "in another way" in reparse(theirs, "plain", "--jobs", 1, code=1).err, edit
    theirs.edit("item = {}\n        for item['size'] in 'SML': yield item")
    assert "changes an item" in reparse(theirs, "plain", "--jobs", 1, code=1).err


HELPED = """
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class Config:
    UNWANTED = "{unwanted}"

TREE = {{"path": "/b"}}
TREE["parent"] = TREE

class Helped(CrawlSpider):
    name, independent_pages = "helped", True
    rules = [Rule(LinkExtractor(), "page", process_links="choose")]

    async def start(self):
        yield scrapy.Request(self.start_url)
        yield scrapy.Request(self.start_url + TREE["path"], self.page)

    def choose(self, links):
        return [link for link in links if self.wants_page(link.url)]

    @staticmethod
    def wants_page(url):
        return not url.endswith(Config.UNWANTED){more}

    def page(self, response):
        yield {{"{field}": response.url[-1]}}
"""


def test_an_edit_to_what_a_link_rule_names_takes_a_replay(theirs, site):
    first = {"unwanted": "z", "more": "", "field": "page"}
    theirs.spiders(HELPED.format(**first))
    theirs.crawl("helped", site)
    for edit, pages, is_replay in (
        ({"field": "name"}, "abc", False),
        ({"unwanted": "c"}, "ab", True),
        ({"more": " and url[-1] != 'a'"}, "bc", True),
    ):
        theirs.spiders(HELPED.format(**first | edit))
        found = items(theirs, "reparse", "helped", start_url=site.url)
        assert sorted(value for item in found for value in item.values()) == list(pages)
        assert was_a_replay(theirs.last) == is_replay


def test_an_unfinished_run_is_replayed(theirs):
    theirs.edit("yield response.follow('/a', self.page)")
    theirs.crawl("plain", CLOSESPIDER_PAGECOUNT=1)
    result = theirs.run("reparse", "plain", "--jobs", 2)
    assert was_a_replay(result) and "This was a replay" in result.err


@pytest.mark.parametrize("settings", [{}, {"JOBDIR": "job"}], ids=["plain", "a job"])
def test_a_page_that_the_run_read_twice_is_parsed_twice(theirs, settings):
    theirs.edit("for _ in 1, 2: yield response.follow('/a', self.page, dont_filter=True)")
    crawled = theirs.crawl("plain", **settings).stats["item_scraped_count"]
    result = theirs.run("reparse", "plain", "--jobs", 2)
    assert (was_a_replay(result), result.stats["item_scraped_count"]) == (False, crawled)


SEARCH = """
class Search(scrapy.Spider):
    name, independent_pages = "search", True

    async def start(self):
        yield scrapy.Request("{url}/?q=" + {term} + "&sid=a1b2c3d4e5f6a7b8")

    def parse(self, response):
        yield {{"url": response.url, "text": response.text}}
"""


@pytest.mark.parametrize("name", ["keyword", "author", "key", "password"])
def test_a_crawl_with_other_arguments_is_never_taken_for_this_one(project, site, name):
    site.default = lambda hit: hit.path
    project.spiders(SEARCH.format(url=site.url, term=f"self.{name}"))
    first = items(project, "crawl", "search", **{name: "apples"})
    assert items(project, "crawl", "search", **{name: "pears"}) != first
    assert items(project, "reparse", "search", **{name: "apples"}) == first


def test_ignored_parameters_reach_the_callback_as_in_a_crawl(project, site):
    site.default = lambda hit: hit.path
    project.spiders(SEARCH.format(url=site.url, term="'a'"))
    project.settings["HTTPCACHE_IGNORED_PARAMETERS"] = "sid"
    crawled = items(project, "crawl", "search")
    assert items(project, "reparse", "search") == crawled
    assert crawled[0]["text"].endswith("a7b8")


def test_a_comparison_that_a_limit_cut_short_does_not_pass(project, site):
    site.routes = country_routes(60)
    project.crawl("countries", site)
    result = reparse(project, "countries", "--exit-code", CLOSESPIDER_ITEMCOUNT=1, code=1)
    assert "Nothing was compared" in result.err


def test_a_refusal_is_given_as_json_too(project):
    result = reparse(project, "countries", "--json", "--jobs", 0, code=1)
    assert json.loads(result.out)["errors"] == ["--jobs must be 1 or more, not 0"]


def test_a_run_may_be_named_by_the_setting(project, site):
    site.routes = country_routes(2)
    project.crawl("countries", site)
    project.crawl("site", site)
    assert "Run 2 is not one of" in reparse(project, "countries", HTTPCACHE_AS_OF=2, code=1).err


ROUTED = """
class Routed(scrapy.Spider):
    name, rate = "routed", 1
    {promise}

    async def start(self):
        self.rate = int(open("rate").read())
        yield scrapy.Request(self.start_url)

    def parse(self, response):
        yield response.follow("/a", self.{callback})

    def old(self, response):
        yield {{"price": 10 * self.rate}}

    new = lambda self, response: {{"price": 0}}
"""


def test_what_start_sets_and_a_links_new_callback_are_not_missed(foreign, site):
    site.default, promise = "", "independent_pages = True"
    rate = foreign.write("rate", "7")
    foreign.spiders(ROUTED.format(promise="", callback="old"))
    assert items(foreign, "crawl", "routed", start_url=site.url) == [{"price": 70}]
    foreign.spiders(ROUTED.format(promise=promise, callback="old"))
    assert items(foreign, "reparse", "routed", start_url=site.url) == [{"price": 70}]
    assert not was_a_replay(foreign.last)
    foreign.spiders(ROUTED.format(promise=promise, callback="new"))
    assert "in another way" in reparse(foreign, "routed", code=1, start_url=site.url).err
    rate.unlink()
    for attribute in ("", promise):
        foreign.spiders(ROUTED.format(promise=attribute, callback="old"))
        result = foreign.run("reparse", "routed", start_url=site.url)
        assert result.code == 1 and "FileNotFoundError" in result.err
