"""The fleet, the rows, two runs and a run's requests, in Chromium and on every backend."""

import csv
import json
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from parsel import Selector

from tests.support.browsing import Browse, expect, follow, texts
from tests.support.project import wait_until
from tests.support.relay import Relay
from tests.support.shop import REFRESH
from tests.support.site import Reply, links, redirect

CATALOGUE = """
import dataclasses

@dataclasses.dataclass
class Book:
    sku: int
    title: str
    price: str
    author: dict

@dataclasses.dataclass
class Review:
    sku: int
    stars: int

class Books(scrapy.Spider):
    name, item_key = "books", {Book: "sku", Review: "sku"}
    custom_settings = {"OUTPUT_DIR": "own"}

    async def start(self):
        for page in "ab":
            yield scrapy.Request(f"{self.start_url}/{page}")

    def parse(self, response):
        for sku, price in response.json():
            yield Book(sku, f"Tale {sku}", price, {"name": "Zoë" if sku == 7 else "Al"})
            yield Review(sku, 5)
"""


def test_rows_are_searched_sorted_paged_downloaded_and_lead_to_their_pages(project, site, tab):
    project.spiders(CATALOGUE)
    books = [[n, f"{n * 37 % 60 * 100:,} €"] for n in range(60)]
    for cut in (30, 31):  # Book 30 moves to the first page.
        site.routes |= {"/a": json.dumps(books[:cut]), "/b": json.dumps(books[cut:])}
        project.crawl("books", site, ROBOTSTXT_OBEY=False, **REFRESH)
        books[7][1] = "12,000 €"
    browse = Browse(project)
    tab.goto(browse.address)
    follow(tab, "a:text-is('120')")
    assert texts(tab, ".data th") == ["sku", "title", "price", "author", "From"]
    assert texts(tab, ".key")[9:11] == ["9 Tale 9", "10 Tale 10"]
    follow(tab, "[rel=next]")
    assert len(texts(tab, ".key")) == 10 and texts(tab, "#total") == ["60 rows"]
    for first in ("0 €", "12,000 €"):
        follow(tab, "th a:has-text('price')")
        assert texts(tab, ".data td")[2] == first
    tab.get_by_label("Search").fill("ZOË")
    follow(tab, ":focus", "Enter")
    assert texts(tab, ".key") == ["7 Tale 7"]
    tab.get_by_label("As of run").fill("1")
    follow(tab, ":focus", "Enter")
    assert texts(tab, ".data td")[2] == "1,900 €"
    with tab.expect_download() as download:
        tab.click("a:text-is('CSV')")
    assert download.value.suggested_filename == "books.Book.run-1.csv"
    text = Path(download.value.path()).read_text(encoding="utf-8-sig")
    assert [row["price"] for row in csv.DictReader(text.splitlines())] == ["1,900 €"]
    tab.select_option("[name=field]", "title")
    follow(tab, "button.main")
    assert texts(tab, "#total") == ["0 rows"]
    follow(tab, "a:text-is('Review')")
    assert texts(tab, ".data th") == ["sku", "stars", "From"]

    for run, page, rows in ((1, "b", 30), (2, "a", 31)):
        tab.goto(browse.url("@books/rows", run=run, search="tale 30"))
        follow(tab, "a:text-is('Page')")
        assert texts(tab, "h1") == [f"{site.url}/{page}"]
        follow(tab, f"a:text-is('{rows} rows of Book in run {run}')")
        assert "30 Tale 30" in texts(tab, ".key") and len(texts(tab, ".key")) == rows
    follow(tab, ".key a")
    assert texts(tab, "#values th") == ["sku", "title", "price", "author"]


def test_any_two_runs_are_compared(three_days, tab):
    three_days.broken, three_days.prices[3], three_days.prices[5] = lambda path: None, 10, 11
    three_days.crawl(**REFRESH)
    three_days.crawl(region="north")
    browse = Browse(three_days.project)

    def compare(old, new):
        tab.get_by_label("From run").fill(str(old))
        tab.get_by_label("To run").fill(str(new))
        follow(tab, ":focus", "Enter")
        return texts(tab, "#changes tbody tr")

    tab.goto(browse.url("runs", series=1))
    net = ["added 40 id 40 price 10 Page", "changed 5 price 10 → 11 Page"]
    assert compare(1, 4) == compare(4, 1) == compare(1, 5) == net
    assert "changed 10 price 10 → empty Page" in compare(1, 3)
    assert "changed 10 price empty → 10 Page" in compare(3, 4)
    assert "Run 3 is suspect" in texts(tab, ".notice")[0]
    assert compare(4, 5) == []


def test_a_runs_requests_show_the_way_to_each_page(their_shop, site, tab):
    trouble = {"/p/1": redirect("/p/2?moved"), "/p/2?moved": "<p>", "/p/3": Reply("no", 503)}
    their_shop.broken = trouble.get
    their_shop.crawl(code=1, RETRY_TIMES=1)
    browse = Browse(their_shop.project)
    tab.goto(browse.url("run", number=1))
    follow(tab, "a:text-is('Requests')")
    assert f"{len(site.log)} requests" in texts(tab, ".facts")[0]
    tab.select_option("[name=outcome]", "trouble")
    follow(tab, "button.main")
    assert texts(tab, ".got") == ["tried again", "503 downloaded Page"]
    tab.goto(browse.url("requests", run=1, url="moved"))
    follow(tab, ".cause a")
    way = [site.url + path for path in ("/", "/shelf/0", "/p/1", "/p/2?moved")]
    assert texts(tab, "#way .cause") == way
    assert texts(tab, "#way code") == ["parse", "parse", "product", "product"]
    follow(tab, "#way a:has-text('/shelf/0')")
    assert len(texts(tab, "#children .cause")) == 4


def test_the_front_page_has_the_worst_first_and_follows_a_run_with_no_reload(three_days, site, tab):
    project, may_end = three_days.project, []
    idle = "".join(f"\nclass S{n}(scrapy.Spider):\n    name = 's{n:03}'\n" for n in range(500))
    spiders = project.folder / "local/spiders.py"
    spiders.write_text(spiders.read_text() + idle)
    three_days.broken = lambda path: (
        wait_until(lambda: may_end) and None if path == "/p/0" else None
    )
    browse = Browse(project)
    tab.goto(browse.address)
    tab.evaluate("window.isSame = true")
    first, cause = tab.locator("tr:has(a:text-is('shop'))"), "price: 100% → 22% filled"
    assert tab.locator("#spiders tbody tr").count() == 501
    assert texts(tab, ".key")[:2] == ["shop", "s000"]
    crawl = project.start("crawl", "shop", start_url=site.url, **REFRESH)
    expect(first).to_contain_text("51 of about 52 pages, 39 items")
    expect(first).to_contain_text(cause)
    assert browse("spider", name="shop").texts(".notice")[1] == f"Run 3 is suspect: {cause}"
    may_end.append(True)
    expect(first.locator(".badge")).to_have_text(["good"])
    assert crawl.wait().code == 0 and tab.evaluate("window.isSame")
    tab.get_by_role("textbox").fill("s49")
    follow(tab, ":focus", "Enter")
    assert len(texts(tab, "#spiders tbody tr")) == 10
    browse.run.process.terminate()
    expect(tab.locator(".lapsed")).to_be_visible()


def test_every_screen_works_on_every_backend_through_a_forwarded_port(their_shop, site, cache_url):
    project = their_shop.project
    project.settings["HTTPCACHE_URL"], their_shop.prices = cache_url, {0: 10, 1: 10}
    their_shop.crawl()
    their_shop.broken = {"/p/0": Reply("no", 403), "/shelf/0": links("/p/0", "/p/1", "/p/2")}.get
    their_shop.prices[2] = 5
    their_shop.crawl(code=1, **REFRESH)
    browse = Browse(project)
    with Relay(port := urlsplit(browse.address).port) as relay:
        address = browse.address.replace(f"127.0.0.1:{port}", f"localhost:{relay.port}")
        waiting = [address, f"{address}changes?old=1&new=2"]
        waiting.append(f"{address}selector?url={site.url}/p/1&query=.price::text")
        seen, screens = set(waiting), {}
        while waiting:
            view = browse.fetch(url := waiting.pop(0))
            assert view.status == 200 and not view.alert, (url, view.alert)
            screen = urlsplit(url).path.rpartition("/")[2]
            screens.setdefault(screen, []).append(view)
            for target in (
                Selector(text=view.html).xpath("//a[not(@target)]/@href | //iframe/@src").getall()
            ):
                target = urljoin(url, target).partition("#")[0]
                kind = urlsplit(target).path
                is_enough = sum(urlsplit(each).path == kind for each in seen) >= 5
                if target not in seen and not is_enough:
                    seen.add(target)
                    waiting.append(target)
    assert len(screens) == 14, sorted(screens)
    assert screens["selector"][0].texts("#alike .trial > div") == ["403 nothing", "10", "5"]
