"""A replay gives what a crawl gives, for spiders that are not ours."""

import pytest

from crawlproj.cache.entry import CallbackRecord
from tests.support import stores
from tests.support.reparsing import items, reparse
from tests.support.site import Reply, country, links

HABITS = """
class Habits(scrapy.Spider):
    name, names = "habits", {}

    async def start(self):
        yield {"from": "start"}
        yield scrapy.Request(self.start_url, cb_kwargs={"kind": self.kind})

    def parse(self, response, kind):
        for link in response.css("a"):
            self.names[response.urljoin(link.attrib["href"])] = link.attrib["href"]
            meta = {"item": {"kind": kind}}
            yield response.follow(link, self.product, errback=self.failed, meta=meta)

    async def product(self, response):
        item = response.meta.setdefault("item", {})
        stock = await self.crawler.engine.download_async(scrapy.Request(response.url + "/stock"))
        yield item | {"name": self.names[response.url], "stock": stock.text}
        yield response.follow("/post", self.posted, method="POST", body=response.url)

    def posted(self, response):
        yield {"sent": response.request.body.decode()}

    def failed(self, failure):
        yield {"failed": failure.request.url}

class Stamp:
    async def process_spider_output(self, response, result):
        async for value in result:
            yield value | {"stamp": 1} if isinstance(value, dict) else value
"""
DATED = """
import time

class Dated(scrapy.Spider):
    name, names = "dated", {{}}

    async def start(self):
        yield scrapy.Request(f"{url}/list/{{time.monotonic_ns()}}", {start})

    def parse(self, response, **more):
        self.names["list"] = response.css("title::text").get()
        yield from response.follow_all(css="a", callback=self.product, cb_kwargs={{"n": 1}})

    def product(self, response, n):
        yield {{"page": response.text, "list": self.names["list"]}}
"""


@pytest.mark.parametrize("is_foreign", [False, True])
def test_state_meta_errbacks_and_middlewares(make_project, site, is_foreign):
    project = make_project(foreign=is_foreign)
    site.default = lambda hit: Reply(hit.path, 404 if hit.path == "/gone" else 200)
    site.routes = {
        "/": links("/a", "/b", "/gone", "/secret"),
        "/robots.txt": "User-agent: *\nDisallow: /secret",
    }
    project.spiders(HABITS)
    project.settings |= {"SPIDER_MIDDLEWARES": {"local.spiders.Stamp": 500}, "ROBOTSTXT_OBEY": True}
    given = {"start_url": site.url + "/", "kind": "lamp"}
    crawled, asked = items(project, "crawl", "habits", **given), len(site.log)
    assert len(crawled) == 7 and "stamp" in str(crawled)
    # Only a project with the record of runs knows the last arguments.
    assert items(project, "reparse", "habits", **given if is_foreign else {}) == crawled
    assert len(site.log) == asked


def test_other_arguments_are_not_answered_with_the_last_crawls_pages(shop):
    shop.spider("kind = 'a'")
    source = shop.project.folder / "local/spiders.py"
    source.write_text(source.read_text().replace('+ "/")', '+ "/?" + self.kind)'))
    shop.broken = lambda path: links("/p/1") if "?" in path else None
    shop.crawl(kind="a")
    given = {"start_url": shop.site.url, "kind": "b"}
    assert items(shop.project, "reparse", "shop", code=1, **given) == []


def test_a_secret_argument_is_given_again_beside_the_recorded_ones(shop):
    shop.spider(more='"p": len(self.password)')
    shop.crawl(password="hunter2")
    assert "-a password=..." in reparse(shop.project, "shop", code=1).err
    assert "40 items" in reparse(shop.project, "shop", password="hunter2").err


def test_new_pages_are_named_and_the_complete_csv_stays(shop):
    shop.crawl()
    source = shop.project.folder / "local/spiders.py"
    source.write_text(
        source.read_text() + "        if '/p/7' in response.url: yield response.follow('/more')"
    )
    for options in ([], ["--jobs", 2]):
        result = reparse(shop.project, "shop", *options, code=1)
        assert f"{shop.site.url}/more: the page is not in the cache" in result.err
        assert "shop.partial.csv (40 rows)" in result.err


def test_a_start_url_with_the_date_starts_where_the_crawl_did(project, site):
    day = [1]
    site.default = lambda hit: (
        f"<title>day {day[0]}</title><a href=/p{day[0]}>" if "list" in hit.path else hit.path
    )
    project.spiders(DATED.format(url=site.url, start=""))
    first = items(project, "crawl", "dated")
    day[0] = 2
    assert items(project, "crawl", "dated") == [{"page": "/p2", "list": "day 2"}]
    assert items(project, "reparse", "dated") == [{"page": "/p2", "list": "day 2"}]
    assert "this went page by page" in project.last.err
    assert items(project, "reparse", "dated", "--as-of", 1) == first
    project.spiders(DATED.format(url=site.url, start="cb_kwargs={'a': 1}"))
    project.crawl("dated")
    assert "is not safe" in reparse(project, "dated", code=1).err


def test_a_version_1_cache_finds_its_site_and_leaves_earlier_crawls_out(project, new_url):
    url = project.settings["HTTPCACHE_URL"] = new_url("file")
    pages = {
        "index": links("/view/1", "/view/2"),
        **{f"view/{n}": country(f"C{n}") for n in range(3)},
    }
    pages = {f"http://a.test/{path}": body.encode() for path, body in pages.items()}
    stores.put(url, *(stores.entry(page, body) for page, body in pages.items()))
    records = [
        CallbackRecord(stores.key(p), "countries", "", 1 if p[-1] == "0" else 2, "") for p in pages
    ]
    stores.with_store(url, lambda store: store.add_records(records))
    reparse(project, "countries")
    assert project.column() == ["C1", "C2"]
    project.write("output/countries.csv", "iso\nA\nB\nC\n")
    assert "the start pages were guessed" in reparse(project, "countries").err
    assert project.column() == ["A", "B", "C"]


def test_a_new_start_url_is_named_and_not_replaced(project, site):
    site.default = "page"
    source = (
        "class A(scrapy.Spider):\n name, start_urls = 'a', ['%s']\n def parse(s, r): yield {'a': 1}"
    )
    project.spiders(source % f"{site.url}/old")
    project.crawl("a")
    project.spiders(source % f"{site.url}/new")
    assert "/new: the page is not in the cache" in reparse(project, "a", code=1).err


def test_the_pages_behind_a_login_that_version_1_did_not_store(project, new_url):
    url = project.settings["HTTPCACHE_URL"] = new_url("file")
    pages = {"http://a.test/form": "", "http://a.test/1": "doc", "http://a.test/2": "doc"}
    stores.put(url, *map(stores.entry, pages))
    records = [CallbackRecord(stores.key(page), "a", name, 1, "") for page, name in pages.items()]
    stores.with_store(url, lambda store: store.add_records(records))
    project.spiders("""
        class A(scrapy.Spider):
            name, start_urls = "a", ["http://a.test/form"]

            def parse(self, response):
                yield {"url": response.url}
                yield response.follow("/login", method="POST")

            def doc(self, response):
                yield {"url": response.url}
    """)
    assert items(project, "reparse", "a") == [{"url": page} for page in sorted(pages)]


def test_a_mistyped_start_url_is_not_made_up_for_with_another_crawls_pages(project, site):
    site.routes = {"/docs/": links("/docs/a"), "/docs/a": "a"}
    project.crawl("site", site.url + "/docs/")
    assert "/dcos/: " in reparse(project, "site", start_url=site.url + "/dcos/", code=1).err
    reparse(project, "site", start_url=site.url)  # This only names the site.
    assert len(project.rows("site.csv")) == 2


def test_new_arguments_that_name_no_site_are_for_the_last_runs(project, site):
    site.routes = {"/docs/": links("/docs/a", "/docs/b"), "/docs/a": "a", "/docs/b": "b"}
    project.crawl("site", site.url + "/docs/")
    found = items(project, "reparse", "site", deny="/b$")
    assert [row["url"].removeprefix(site.url) for row in found] == ["/docs/", "/docs/a"]


def test_a_spider_that_makes_its_start_url_from_an_argument_keeps_it(project, site):
    site.default = "page"
    project.spiders(f"""
        from crawlproj.spiders import BaseSpider

        class Shelf(BaseSpider):
            name, item_pages = "shelf", ""

            def __init__(self, shelf):
                self.start_url = "{site.url}/" + shelf
                super().__init__(shelf=shelf)

            def parse_page(self, response):
                yield {{"url": response.url}}
    """)
    project.crawl("shelf", shelf="a")
    assert "page by page" not in reparse(project, "shelf").err
    assert f"{site.url}/b: " in reparse(project, "shelf", shelf="b", code=1).err
