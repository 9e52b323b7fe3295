"""A bad day never passes for good data, and the next run heals."""

import re
import shlex
from types import SimpleNamespace

import pytest

from crawlproj.run.checks.rules import Limits, falls
from crawlproj.run.record.runs import Table
from tests.support.shop import REFRESH, Shop
from tests.support.site import Reply, links, redirect

NOTICE = "<title>Maintenance</title>"


def most_shelves(reply):
    return lambda path: reply if re.fullmatch(r"/shelf/[1-9]", path) else None


BAD_DAYS = {
    "a notice": (most_shelves(NOTICE), "rows: 40 → 4", "+Maintenance"),
    "404s": (most_shelves(Reply("", 404)), "(HTTP 404)", "+(HTTP 404)"),
    "redirects": (
        lambda path: NOTICE if path == "/soon" else most_shelves(redirect("/soon", 301))(path),
        "(HTTP 301)",
        "+(Location: /soon)",
    ),
    "new markup": (
        lambda path: '<p class="cost">10</p>' if "/p/" in path else None,
        "price: 100% → 0% filled",
        '+<p class="cost">',
    ),
    "an empty start page": (lambda path: NOTICE, "(10 links → 0)", "+Maintenance"),
}


@pytest.mark.parametrize(("broken", "finding", "difference"), BAD_DAYS.values(), ids=BAD_DAYS)
def test_a_bad_day_is_caught_explained_and_healed(shop, project, broken, finding, difference):
    shop.crawl()
    good, shop.broken = project.rows("shop.csv"), broken
    said = shop.crawl(code=1, **REFRESH).err
    assert finding in said and project.rows("shop.csv") == good
    command = shlex.split(re.search("To see why: scrapy (.*)", said)[1])
    assert difference in project.run(*command).out
    assert "gone" not in [change for change, _ in shop.news()]
    shop.crawl(code=1, HTTPCACHE_IGNORE_MISSING=True)
    shop.crawl(code=1)
    assert shop.site.paths()
    shop.broken = lambda path: None
    assert "Since run 1: 0 added, 0 changed, 0 gone" in shop.crawl().err
    assert (project.rows("shop.csv"), project.outputs()) == (good, ["shop.csv"])
    shop.crawl()
    assert shop.site.paths() == []


@pytest.mark.parametrize("reply", [NOTICE, links("/"), Reply("", 404), redirect("/", 301)])
def test_a_small_loss_is_asked_about_once_more_and_then_believed(shop, reply):
    shop.crawl()
    shop.broken = lambda path: reply if path == "/shelf/1" else None
    assert "4 gone" in shop.crawl(**REFRESH).err
    for asked in (["/shelf/1"], []):
        shop.crawl()
        assert shop.site.paths() == asked


def test_a_page_whose_item_a_pipeline_drops_is_asked_for_again(shop, project):
    project.write(
        "local/valid.py",
        """
        from scrapy.exceptions import DropItem

        class Valid:
            def process_item(self, item):
                if not item["price"]:
                    raise DropItem("blank")
                return item
    """,
    )
    project.settings["ITEM_PIPELINES"] = {"local.valid.Valid": 1}
    shop.crawl()
    shop.broken = lambda path: NOTICE if path == "/p/2" else None
    assert "1 gone" in shop.crawl(**REFRESH).err
    shop.broken = lambda path: None
    assert "1 added" in shop.crawl().err


def test_a_robots_txt_that_forbids_most_pages_is_a_bad_day(shop):
    shop.crawl()
    shop.site.routes["/robots.txt"] = "User-agent: *\nDisallow: /p/1\nDisallow: /p/2"
    assert "/robots.txt" in shop.crawl(code=1, **REFRESH).err
    shop.site.routes["/robots.txt"] = ""
    assert "0 gone" in shop.crawl().err


def test_a_nested_field_and_a_blank_one_beside_a_lost_page_are_caught(shop):
    shop.spider(more='"price": 1, "info": {"price": price, str(time.time()): 1}')
    shop.crawl()
    shop.prices[0] = 11
    shop.crawl(**REFRESH)
    shop.broken = lambda path: Reply("", 403) if path == "/p/3" else "-" if "/p/" in path else None
    assert "info.price: 100% → 0% filled" in shop.crawl(code=1, **REFRESH).err


def test_a_login_forms_token_is_no_change_of_the_site(project, site):
    source = """
        class Member(scrapy.Spider):
            name, start_urls = "member", ["%s/form"]

            def parse(self, response):
                body = f"password=x&token={response.text}"
                form = {"Content-Type": "application/x-www-form-urlencoded"}
                yield response.follow("/in", self.inside, method="POST", body=body, headers=form)

            def inside(self, response):
                yield {"%s": 1}
    """
    site.default = lambda hit: Reply(str(hit.number) * 9, headers={"Set-Cookie": "id=1"})
    for field in ("old", "new"):
        project.spiders(source % (site.url, field))
        project.crawl("member")
    assert site.paths().count("/form") == 2


def test_scrapys_own_jobdir_is_not_trusted_after_an_end_or_a_kill(foreign, site):
    foreign.settings["JOBDIR"] = "job"
    settings = foreign.folder / "local/settings.py"
    settings.write_text(settings.read_text() + 'COMMANDS_MODULE = "crawlproj.commands"')
    shop = Shop(foreign, site)
    shop.crawl(CLOSESPIDER_PAGECOUNT=2, CONCURRENT_REQUESTS=1)
    shop.crawl()
    assert "Delete it" in shop.crawl(code=1).err
    foreign.settings["JOBDIR"] = "other"
    shop.spider(more='"die": __import__("os")._exit(9)')
    shop.crawl(code=9)
    shop.spider()
    assert "Delete it" in shop.crawl(code=1).err
    assert [run["result"] for run in shop.runs()] == ["good", "partial", "partial"]


def test_a_start_page_that_gave_nothing_is_not_believed_even_in_a_first_run(shop):
    shop.broken = lambda path: NOTICE
    shop.crawl(code=1)
    shop.broken = lambda path: None
    shop.crawl()
    assert len(shop.ids()) == 40


def test_accept_takes_a_fall_as_real(shop):
    shop.crawl()
    shop.prices = dict.fromkeys(range(5), 10)
    shop.crawl(code=1, **REFRESH)
    assert len(shop.ids("shop.partial.csv")) == 5
    assert "35 gone" in shop.crawl("--accept").err
    shop.crawl(**REFRESH)
    assert len(shop.ids()) == 5


def test_an_edit_of_the_parser_raises_no_alarm(shop):
    shop.crawl()
    shop.spider(more='"price": None')
    assert "40 changed" in shop.crawl(**REFRESH).err


@pytest.mark.parametrize("settings", [{"RUN_CHECKS": False}, {"RUN_MAX_ROW_DROP": 0.95}])
def test_the_checks_can_be_loosened(shop, settings):
    shop.crawl()
    shop.broken = most_shelves(NOTICE)
    assert "36 gone" in shop.crawl(**REFRESH, **settings).err


def test_a_required_field_is_a_failure_and_an_empty_key_a_warning(shop):
    shop.spider("required_fields = ['price']")
    shop.broken = lambda path: "<p>sold out</p>" if path == "/p/2" else None
    assert "/p/2: an item lacks the required price" in shop.crawl(code=1).err
    shop.broken = lambda path: None
    shop.crawl()
    assert shop.site.paths() == ["/p/2"]
    shop.spider(more='"id": " " if response.url.endswith("/3") else response.url')
    assert "/p/3: an item's key, id, is empty" in shop.crawl().err


@pytest.mark.parametrize(
    ("earlier", "now", "fallen"),
    [
        ([(100, 100)], (75, 75), []),
        ([(100, 100)], (74, 74), ["rows: 100 → 74"]),
        ([(12, 12)], (3, 3), []),
        ([(100, 100), (50, 50), (100, 100)], (45, 45), []),
        ([(100, 100)], (100, 50), []),
        ([(100, 100)], (100, 49), ["f: 100% → 49% filled"]),
        ([(3, 3)], (3, 0), ["f: 100% → 0% filled"]),
        ([(100, 2)], (100, 0), []),
        ([(100, 90), (100, 20)], (100, 15), []),
        ([(100, None), (100, 100)], (100, 0), ["f: 100% → 0% filled"]),
        ([], (0, 0), []),
    ],
)
def test_what_counts_as_a_fall(earlier, now, fallen):
    def fields(filled):
        return {} if filled is None else {"f": filled}

    def tables(rows, filled):
        return {"": Table(rows=rows, fields=fields(filled))}

    recent = [SimpleNamespace(tables=tables(*each)) for each in earlier]
    assert list(map(str, falls(tables(*now), recent, Limits(), append_only=False))) == fallen


def test_a_search_for_a_pass_is_not_taken_for_a_login(project, site):
    project.spiders(f"""
        class Search(scrapy.Spider):
            name = "search"

            async def start(self):
                for page in range(8):
                    form = {{"q": "ski pass", "page": str(page)}}
                    yield scrapy.FormRequest("{site.url}/find", formdata=form, meta={{"n": page}})

            def parse(self, response):
                for word in response.text.split():
                    yield {{"id": word + str(response.meta["n"])}}
    """)
    site.default = "a b c d e"
    project.crawl("search")
    site.default = "Maintenance"
    assert "is suspect" in project.crawl("search", code=1, **REFRESH).err


def test_a_dead_link_that_was_given_the_start_pages_meta_is_no_lost_start_page(project, site):
    project.spiders(f"""
        class Copier(scrapy.Spider):
            name, start_urls = "copier", ["{site.url}/"]

            def parse(self, response):
                yield {{"id": 1}}
                yield response.follow("/gone", meta=response.meta)
    """)
    site.routes["/"] = "home"
    project.crawl("copier")
    assert project.column("id", "copier.csv") == ["1"]
