import json
import os

import pytest

from crawlproj.cache.entry import CallbackRecord
from tests.support import stores
from tests.support.databases import stored_rows
from tests.support.site import Reply, codes, country, country_routes, links, redirect

EDITED = """
from crawlproj.spiders.countries import CountriesSpider as _Countries

class Edited(_Countries):
    name = "edited"

    def parse_page(self, response):
        for item in super().parse_page(response):
{}
            yield item
"""


def edit_parser(project, *lines):
    project.spiders(EDITED.format("\n".join(" " * 12 + line for line in lines)))


def reparse(project, *arguments, code=0, **settings):
    result = project.run("reparse", *arguments, **settings)
    assert (result.code, "Traceback" in result.err) == (code, False), result.err
    return result


def test_it_gives_a_crawls_items_from_expired_pages_on_every_backend(project, site, cache_url):
    site.routes = country_routes(20) | {"/view/1": redirect("/view/x"), "/view/x": country("C1")}
    del site.routes["/view/2"]
    project.settings["HTTPCACHE_URL"] = cache_url
    project.crawl("countries", site, "-O", "crawled.jsonl")
    rows, asked = project.rows(), len(site.log)
    (project.folder / "output/countries.csv").unlink()
    reparse(project, "countries", "-O", "reparsed.jsonl", HTTPCACHE_EXPIRATION_SECS=0.001)
    assert (project.rows(), len(site.log)) == (rows, asked)
    crawled, reparsed = (
        sorted(project.lines(f"{n}.jsonl"), key=str) for n in ("crawled", "reparsed")
    )
    assert reparsed == crawled and len(crawled) == 19


def test_items_reach_the_databases_and_the_practice_folder(project, new_url):
    url = new_url("mysql")
    project.crawl("movies")
    rows = project.rows("practice/movies.csv")
    assert reparse(project, "movies", "--json", MYSQL_URL=url).json["counts"]["items"] == 30
    assert project.rows("practice/movies.csv") == rows
    assert len(stored_rows(url, "practice_movies")) == 30


def test_two_sites_and_two_spiders_do_not_mix(project, site, make_site):
    other = make_site(routes={"/": links("/view/9"), "/view/9": country("XX")})
    site.routes = country_routes(3)
    del site.routes["/view/2"]
    project.crawl("countries", site)
    assert "no pages of site" in reparse(project, "site", start_url=site.url, code=1).err
    project.crawl("site", site)
    project.crawl("countries", other)
    assert "Choose a site" in reparse(project, "countries", code=1).err
    reparse(project, "countries", start_url=site.url)
    reparse(project, "site")
    assert (project.column(), project.column("status", "site.csv")) == (
        codes(2),
        ["200"] * 3 + ["404"],
    )


def test_a_filtered_run_leaves_the_complete_csv(project, site):
    site.routes = country_routes(3)
    project.crawl("countries", site)
    assert "the filters chose only some" in reparse(project, "countries", "--url", "/view/1").err
    assert (project.column(), project.column(name="countries.partial.csv")) == (codes(3), ["C1"])


def test_pages_that_left_the_cache_do_not_leave_the_csv(project, site):
    site.routes = country_routes(3)
    project.crawl("countries", site)
    project.run("cache", "rm", site.url + "/view/1")
    assert "lacks the pages of 1 earlier row" in reparse(project, "countries").err
    assert project.column() == codes(3)


def test_the_newest_page_of_a_key_wins(project, new_url):
    url = project.settings["HTTPCACHE_URL"] = new_url("file")
    ages = {f"http://a.test/view/{n}": abs(n - 4) for n in range(9)}
    stores.put(url, *(stores.entry(p, country("C0").encode(), age=a) for p, a in ages.items()))
    records = [CallbackRecord(stores.key(page), "countries", "", 1.0, "") for page in ages]
    stores.with_store(url, lambda store: store.add_records(records))
    reparse(project, "countries")
    assert project.column("url") == ["http://a.test/view/4"]


def test_it_can_be_closed_by_a_limit_or_a_callback_and_skips_ban_pages(project, site):
    site.routes = country_routes(20)
    edit_parser(project)
    project.crawl("edited", site, CONCURRENT_REQUESTS=1)
    assert "closespider_itemcount" in reparse(project, "edited", CLOSESPIDER_ITEMCOUNT=5).err
    assert "1 failure:" in reparse(project, "edited", HTTPCACHE_BAN_PATTERNS="of C7", code=1).err
    edit_parser(project, "if item.iso == 'C10': raise scrapy.exceptions.CloseSpider('enough')")
    assert "(enough)" in reparse(project, "edited", code=1).err
    assert len(project.rows("edited.partial.csv")) == site.paths().index("/view/10") - 1
    assert len(project.rows("edited.csv")) == 20


def test_failing_and_damaged_pages_are_reported_and_the_rest_go_on(project, site):
    site.routes = country_routes(4)
    edit_parser(project)
    project.crawl("edited", site)
    edit_parser(project, "assert item.iso != 'C1', 'my bug'")
    stores.damage(f"sqlite:///{project.cache_file}", "/view/2")
    result = reparse(project, "edited", code=1)
    assert f"{site.url}/view/1: the parser failed: AssertionError: my bug" in result.err
    assert f"{site.url}/view/2: the stored page is damaged" in result.err
    assert project.column(name="edited.partial.csv") == ["C0", "C3"]
    assert project.column(name="edited.csv") == codes(4)


def test_diff_shows_what_an_edit_did_and_writes_nothing(project, site, new_url):
    site.routes = country_routes(4) | {"/view/3": country("C3", phone="+1")}
    edit_parser(project)
    assert (
        "No CSV to compare with"
        in reparse(project, "edited", "--diff", start_url=site.url, code=1).err
    )
    project.crawl("edited", site)
    assert "0 rows added, 0 gone, 0 changed" in reparse(project, "edited", "--diff").out
    edit_parser(
        project, "item.iso = item.iso.replace('C0', 'NEW')", "item.population += item.iso == 'C1'"
    )
    rows, url = project.rows("edited.csv"), new_url("mongodb")
    assert reparse(project, "edited", "--diff", MONGO_URL=url).out.splitlines()[1:] == [
        *("added: 1 row", "  NEW", "gone: 1 row", "  C0"),
        *("population changed: 1 row", "  C1: '1000' -> '1001'"),
    ]
    change = {"key": "C1", "field": "population", "old": "1000", "new": "1001"}
    expected = {"added": ["NEW"], "gone": ["C0"], "changed": [change]}
    assert reparse(project, "edited", "--diff", "--json").json == expected
    assert reparse(project, "edited", "--diff", "--json", "--url", "/2").json["gone"] == []
    assert (project.rows("edited.csv"), project.outputs()) == (rows, ["edited.csv"])
    assert stored_rows(url, "edited") == []


@pytest.mark.parametrize(
    ("lines", "options", "in_processes"),
    [
        ([], ["--jobs", 2], True),
        (["__import__('time').sleep(0.001)"], [], len(os.sched_getaffinity(0)) > 1),
        (
            ["__import__('time').sleep(0.001)", "self.seen = getattr(self, 'seen', 0) + 1"],
            [],
            False,
        ),
    ],
)
def test_more_processes_give_the_same_rows_and_reports(project, site, lines, options, in_processes):
    site.routes = country_routes(450) | {"/view/7": "no table"}
    edit_parser(project)
    project.crawl("edited", site)
    rows = project.rows("edited.csv")
    edit_parser(project, *lines, "self.crawler.stats.inc_value('mine')")
    stats = reparse(project, "edited", *options).stats
    assert ("reparse/processes" in stats, stats["mine"], stats["pages/warnings"]) == (
        in_processes,
        449,
        1,
    )
    assert project.rows("edited.csv") == rows


OTHER_PEOPLES = """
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
        yield {{"kind": kind, "url": response.url}}

class Plain(scrapy.Spider):
    name = "plain"
    start_urls = ["{url}/"]

    def parse(self, response):
        yield response.follow("/a", self.alone, meta={{"unused": 1}})
        yield response.follow("/gone", self.alone, meta={{"handle_httpstatus_list": [404]}})
        yield response.follow("/b", self.with_meta, meta={{"name": "x"}})
        yield response.follow("/d", self.with_copy, meta={{"name": "x"}})
        yield response.follow("/e", self.with_body, method="POST", body="x")
        yield response.follow("/c", self.with_kwargs, cb_kwargs={{"name": "x"}})

    def alone(self, response):
        return [{{"status": response.status, "absent": response.meta.get("absent")}}]

    def with_meta(self, response):
        yield {{"name": response.meta.get("name")}}

    def with_copy(self, response):
        yield {{"name": dict(response.meta).get("name")}}

    def with_body(self, response):
        yield {{"name": response.request.body.decode()}}

    def with_kwargs(self, response, name=None):
        yield {{"name": name}}

class Stamp:
    async def process_spider_output(self, response, result):
        async for value in result:
            yield value | {{"stamp": 1}} if isinstance(value, dict) else value
"""


@pytest.fixture
def theirs(foreign, site):
    site.routes = {"/": links("/a"), "/a": links("/b"), **{f"/{name}": Reply() for name in "bcde"}}
    foreign.spiders(OTHER_PEOPLES.format(url=site.url))
    return foreign


@pytest.mark.parametrize("middlewares", [{}, {"local.spiders.Stamp": 500}])
def test_other_peoples_crawl_spiders(theirs, middlewares):
    theirs.settings["SPIDER_MIDDLEWARES"] = middlewares
    theirs.crawl("rules", None, "-O", "crawled.jsonl")
    source = theirs.folder / "local/spiders.py"
    source.write_text(source.read_text().replace("rules = [", "rules = [Rule(callback='parse'),"))
    reparse(theirs, "rules", "-O", "reparsed.jsonl")
    crawled, reparsed = (
        sorted(theirs.lines(f"{n}.jsonl"), key=str) for n in ("crawled", "reparsed")
    )
    assert reparsed == crawled and len(crawled) == 3
    assert ("stamp" in json.dumps(reparsed)) == bool(middlewares)


def test_a_callback_that_needs_meta_or_cb_kwargs_points_to_an_offline_crawl(theirs, site):
    theirs.crawl("plain")
    result = reparse(theirs, "plain", "-O", "items.jsonl", code=1)
    assert sorted(item["status"] for item in theirs.lines("items.jsonl")) == [200, 404]
    assert f"{site.url}/b: its callback needs meta['name']" in result.err
    assert f"{site.url}/d: its callback needs meta['name']" in result.err
    assert f"{site.url}/e: its callback needs the request's body" in result.err
    assert f"{site.url}/c: its callback needs cb_kwargs" in result.err
    assert "scrapy crawl plain -s HTTPCACHE_IGNORE_MISSING=True" in result.err
