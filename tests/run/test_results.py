"""A run's result tells the truth: of its findings, its lost pages, its age and its feeds."""

import json

import pytest

from tests.support.reparsing import reparse
from tests.support.shop import REFRESH
from tests.support.site import Reply, links, redirect

EXPIRED = {"HTTPCACHE_EXPIRATION_SECS": 1e-6, "RETRY_TIMES": 0}


def forbidden(*paths):
    return lambda path: Reply("no", 403) if path in paths else None


def test_a_finding_shows_rows_and_blames_only_their_pages(shop):
    shop.prices = {n: 10 + n for n in range(40)}
    shop.crawl()
    shop.prices = {n: 0 if n >= 20 else 11 + n for n in range(40)}
    lines = shop.crawl(code=1, **REFRESH).err.splitlines()
    start = lines.index("  price: 0% → 49% have the same value")
    assert lines[start + 1 : start + 4] == [f"    {n}: {10 + n} → 0" for n in (20, 21, 22)]
    assert lines[start + 4 : start + 8] == [
        "Pages to blame:",
        *(f"  {shop.site.url}/p/{n}" for n in (20, 21, 22)),
    ]
    assert any("RUN_HOLD_OUTPUT" in line for line in lines)


def test_an_edit_in_a_helper_module_is_no_bad_day_but_a_comment_is_no_edit(shop, project):
    shop.broken = lambda path: (
        f'<p class="price">{path[3:]}1</p><!-- {len(project.runs)} -->' if "/p/" in path else None
    )
    shop.spider("from .helper import written", '"label": type(self).written(price)')
    project.write("local/helper.py", "def written(price): return price")
    shop.crawl()
    project.write("local/helper.py", "def written(price): return 'about ' + price")
    assert "put down to a change of the spider" in shop.crawl(**REFRESH).err
    project.write("local/helper.py", "def written(price):  # Rounded.\n return 'about ' + price")
    shop.broken = lambda path: f'<p class="price">{path[3:]}100</p>' if "/p/" in path else None
    assert "price: 100% of the values are unlike before" in shop.crawl(code=1, **REFRESH).err


@pytest.mark.parametrize("way", ["alone", "workers"])
def test_lost_pages_keep_their_rows_and_others_can_still_go(shop, project, request, way):
    more = ["--workers", 2] if way == "workers" else []
    if more:
        project.settings["REDIS_URL"] = request.getfixturevalue("redis").url()
    shop.crawl(*more)
    shop.broken = forbidden("/p/7", "/shelf/3")
    assert "RUN_MAX_LOST = 0.05" in shop.crawl(*more, code=1, **REFRESH).err
    shop.crawl(*more, code=1, RUN_MAX_LOST=0.04, **REFRESH)
    del shop.prices[20]  # It may have moved to the lost shelf.
    assert "keeps 6 rows" in shop.crawl(*more, RUN_MAX_LOST=0.05, **REFRESH).err
    assert (shop.news(), shop.ids()) == ([], [*range(40)])
    shop.broken = forbidden("/p/7")
    for gone in (20, 21):
        shop.prices.pop(gone, None)
        assert "keeps 1 row" in shop.crawl(*more, RUN_MAX_LOST=0.05, **REFRESH).err
        assert (shop.news(), shop.ids()) == ([("gone", str(gone))], sorted(shop.prices))
    assert set(project.column("price", "shop.csv")) == {"10"}


def test_a_page_that_is_lost_behind_a_new_redirect_keeps_its_row(shop):
    shop.crawl()
    shop.broken = {"/p/4": redirect("/moved/p/4"), "/moved/p/4": Reply("no", 403)}.get
    shop.crawl(RUN_MAX_LOST=0.1, **REFRESH)
    assert (shop.news(), shop.ids()) == ([], [*range(40)])


def test_a_run_that_has_missed_most_rows_is_partial_whatever_its_share(shop):
    shop.broken = {"/": links("/shelf/0", "/more"), "/more": links("/shelf/1", "/shelf/2")}.get
    shop.crawl()
    shop.broken = {"/": links("/shelf/0", "/more"), "/more": Reply("no", 403)}.get
    shop.crawl(code=1, RUN_MAX_LOST=0.5, **REFRESH)


def test_blank_items_are_no_rows_and_a_debug_line_excuses_nothing(shop):
    shop.spider(more='"id": price and response.url')
    shop.crawl()
    shop.broken = lambda path: "Maintenance" if path[:3] == "/p/" and int(path[3:]) < 18 else None
    assert "rows: 40 → 22" in shop.crawl(code=1, **REFRESH).err
    shop.broken, shop.prices = lambda path: None, dict.fromkeys(shop.prices, 1000)
    shop.spider("debug = True", '"id": price and response.url')
    assert "price: 100% of the values are unlike" in shop.crawl(code=1, **REFRESH).err


def test_accept_makes_a_run_that_lost_pages_good_if_it_has_rows(shop):
    shop.crawl()
    shop.broken = lambda path: '<p class="price">ask us</p>' if path == "/p/7" else None
    assert "the parser failed" in shop.crawl("--accept", **REFRESH).err
    assert (shop.runs()[-1]["result"], shop.ids()) == ("good", [*range(40)])
    shop.broken = forbidden("/")
    shop.crawl("--accept", code=1, RUN_MAX_LOST=1, **REFRESH)
    assert shop.ids() == [*range(40)]


def test_a_lost_page_under_a_new_url_keeps_the_rows_that_it_may_have_had(shop, site):
    day = ["1"]
    site.routes["/"] = lambda hit: "".join(f'<a href="/shelf/{n}?{day[0]}">' for n in range(10))
    usual = site.default

    def answer(hit):
        if hit.path == "/shelf/3?2":
            return Reply("no", 403)
        return usual(type("Hit", (), {"path": hit.path.partition("?")[0]}))

    site.default = answer
    shop.crawl()
    day[0] = "2"
    shop.crawl(RUN_MAX_LOST=0.1, **REFRESH)
    assert (shop.news(), shop.ids()) == ([], [*range(40)])


def test_a_run_from_expired_copies_is_stale_and_no_observation(shop, project):
    shop.crawl()
    shop.prices[0] = 11
    shop.broken = lambda path: Reply("", 500) if path != "/p/0" else None
    result = shop.crawl(**EXPIRED)
    assert ("Run 2 is stale" in result.err, result.stats["run/result"]) == (True, "stale")
    shop.broken = lambda path: Reply("", 500) if path == "/p/1" else None
    assert "Since run 1: 0 added, 1 changed" in shop.crawl(**EXPIRED).err
    history = project.run("rows", "shop", "--history", "--json").out.splitlines()
    assert {json.loads(line)["first_run"] for line in history} == {1, 3}
    assert "run 2: it is stale" in reparse(project, "shop", "--every-run").err
    assert set(project.column("run", "shop.every-run.csv")) == {"1", "3"}


def test_fail_on_unchecked_fails_until_a_baseline_is_accepted(shop):
    shop.crawl(size="S")
    shop.prices = {0: 1}
    for _ in range(2):
        result = shop.crawl(
            "--fail-on", "unchecked", "--fail-on", "stale", code=1, size="L", **REFRESH
        )
        assert len(shop.ids()) == 40
    assert 'size was "S" and is "L"' in shop.runs()[1]["findings"][1]
    assert "no earlier run with its arguments was good" in result.err
    shop.crawl("--fail-on", "unchecked", "--accept", size="L")
    shop.crawl("--fail-on", "unchecked", size="L")


def test_a_run_says_that_it_downloaded_nothing_and_logs_its_result(shop, project):
    assert "Nothing was downloaded" not in shop.crawl().err
    assert "Nothing was downloaded" in shop.crawl(LOG_FILE="crawl.log").err
    assert "Run 2 is good." in (project.folder / "crawl.log").read_text()


def test_a_post_that_sounds_like_a_login_hides_no_bad_day(project, site):
    project.spiders("""
        class Mine(scrapy.Spider):
            name, item_key = "mine", "id"
            async def start(self):
                yield scrapy.http.JsonRequest(self.start_url + "/find", data={"ski_pass": "day"})
            def parse(self, response):
                yield from response.json()
    """)
    site.routes["/find"] = [json.dumps([{"id": n} for n in range(rows)]) for rows in (99, 3, 3)]
    project.crawl("mine", site)
    for _ in range(2):
        assert "rows: 99 → 3" in project.crawl("mine", site, code=1).err


def test_only_fresh_pages_could_not_be_reused_and_a_warning_comes_once(shop):
    shop.spider(
        'custom_settings = {"RUN_CHECKS": False}',
        '"id": None if "/p/3" == response.url[-4:] else 1',
    )
    shop.broken = lambda path: Reply("", 202) if path == "/p/5" else None
    assert shop.crawl().err.count("an item's key, id, is empty") == 1
    assert "1 stored page could not be reused" in shop.crawl().err
    for settings in (EXPIRED, REFRESH):
        assert "could not be reused" not in shop.crawl(**settings).err


OWN_EXPORTER = """
from scrapy.extensions.feedexport import FeedExporter
from scrapy.exporters import JsonLinesItemExporter

class Own(FeedExporter):
    pass

class Unfinished(JsonLinesItemExporter):
    def finish_exporting(self):
        raise OSError("full")
"""
OWN = {"EXTENSIONS": {"scrapy.extensions.feedexport.FeedExporter": None, "local.feeds.Own": 0}}


@pytest.mark.parametrize(
    ("field", "settings", "cause"),
    [
        (
            '"raw": b"x" if response.url.endswith("/3") else 1',
            {},
            "A feed lacks an item: TypeError",
        ),
        ('"raw": b"x"', OWN, "A feed lacks an item: TypeError"),
        ("", {"FEED_EXPORT_BATCH_ITEM_COUNT": 5}, "Scrapy has turned the feeds off"),
        (
            "",
            {"FEED_EXPORTERS": {"jsonl": "local.feeds.Unfinished"}},
            "A feed could not be written",
        ),
    ],
)
def test_a_feed_that_fails_gives_exit_code_1(shop, project, field, settings, cause):
    project.write("local/feeds.py", OWN_EXPORTER)
    shop.spider(more=field)
    result = project.run("crawl", "shop", "-O", "a.jsonl", start_url=shop.site.url, **settings)
    assert result.code == 1 and f"Error: {cause}" in result.err, result.err


def test_a_feed_may_take_no_item_and_parquet_is_never_appended_to(shop, project):
    options = {"format": "jsonl", "item_classes": ["scrapy.Item"], "store_empty": False}
    shop.crawl(FEEDS={"none.jsonl": options})
    shop.crawl("-o", "%(name)s.parquet")
    before = (project.folder / "shop.parquet").read_bytes()
    assert "can't be appended" in shop.crawl("-o", "%(name)s.parquet", code=1).err
    assert (project.folder / "shop.parquet").read_bytes() == before
