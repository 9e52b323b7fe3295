from collections import Counter

import pytest

from tests.support.databases import stored_rows
from tests.support.reparsing import reparse
from tests.support.shop import REFRESH, SPIDER, Shop
from tests.support.site import Reply


def two_days(shop):
    shop.prices = {0: 10, 1: 11}
    shop.crawl()
    shop.prices = {1: 21, 2: 22, 3: 23}
    shop.crawl(**REFRESH)


def test_the_rows_of_then_stay_apart_until_they_are_restored(shop, new_url):
    project, url = shop.project, new_url("mongodb")
    project.settings["MONGO_URL"] = url
    two_days(shop)
    shop.spider(more='"new": 1')
    reparse(project, "shop", "--as-of", 1)
    [dated] = set(project.outputs()) - {"shop.csv"}
    assert project.rows(dated) == [{"id": n, "price": f"1{n}", "new": "1"} for n in "01"]
    assert (shop.ids(), 21 in [r["price"] for r in stored_rows(url, "shop")]) == ([1, 2, 3], True)
    assert reparse(project, "shop", "--as-of", 1, "--diff", "--json").json["gone"] == ["2", "3"]
    reparse(project, "shop", "--as-of", 1, "--restore")
    assert (shop.ids(), 11 in [r["price"] for r in stored_rows(url, "shop")]) == ([0, 1], True)
    assert len(shop.runs()) == 2


@pytest.mark.parametrize("past", [["--every-run"], ["--as-of", 1]])
def test_a_look_at_the_past_writes_only_the_feeds_that_it_is_given(shop, past):
    project, settings = shop.project, shop.project.folder / "local/settings.py"
    feeds = {"last.jsonl": {"format": "jsonl", "overwrite": True}, "log.jsonl": {"format": "jsonl"}}
    settings.write_text(f"{settings.read_text()}FEEDS = {feeds}")
    two_days(shop)
    before = [project.lines(name) for name in feeds]
    reparse(project, "shop", *past, "-O", "past.jsonl")
    shop.crawl("--as-of", 1, "-o", "past.jsonl")
    assert [project.lines(name) for name in feeds] == before
    assert {path.name for path in project.folder.glob("*.jsonl")} == {*feeds, "past.jsonl"}


def test_scrapys_own_command_leaves_the_projects_feeds_alone_too(foreign, site):
    shop, settings = Shop(foreign, site, products=2), foreign.folder / "local/settings.py"
    settings.write_text(settings.read_text() + 'FEEDS = {"log.jsonl": {"format": "jsonl"}}')
    shop.crawl()
    shop.crawl("-O", "past.jsonl", HTTPCACHE_AS_OF="2999-01-01")
    assert [len(foreign.lines(name)) for name in ("log.jsonl", "past.jsonl")] == [2, 2]


def test_a_backfill_takes_the_bad_days_that_todays_parser_can_read(shop):
    project = shop.project
    shop.crawl()
    shop.broken = lambda path: '<b class="cost">7</b>' if "/p/" in path else None
    shop.crawl(code=1, **REFRESH)
    shop.broken = lambda path: "Back soon" if "/p/" in path else None
    shop.crawl(code=1, **REFRESH)
    shop.broken = lambda path: Reply("", 403) if path == "/p/3" else None
    shop.crawl(code=1, **REFRESH)
    assert "run 2: price: 100% → 0% filled" in reparse(project, "shop", "--every-run").err
    project.spiders(
        SPIDER.format(attributes="", more="").replace('".price', '".cost::text, .price')
    )
    result = reparse(project, "shop", "--every-run")
    assert Counter(project.column("run", "shop.every-run.csv")) == {"1": 40, "2": 40, "4": 39}
    assert "run 3: price" in result.err and "/p/3: HTTP 403" in result.err


def test_a_look_or_a_failure_leaves_the_projects_feed_alone(shop):
    project, settings = shop.project, shop.project.folder / "local/settings.py"
    feeds = {"all.jsonl": {"format": "jsonl", "overwrite": True}}
    settings.write_text(f"{settings.read_text()}FEEDS = {feeds}")
    shop.crawl()
    project.run("fetch", "--offline", shop.site.url)
    reparse(project, "shop", "--as-of", "2001-01-01", "--restore", code=1)
    assert len(project.lines("all.jsonl")) == 40


def test_a_new_field_gets_its_value_in_every_good_run(shop):
    project = shop.project
    two_days(shop)
    shop.crawl(CLOSESPIDER_PAGECOUNT=1, CONCURRENT_REQUESTS=1)
    shop.spider(more='"day": __import__("datetime").date(2000, 1, int(price))')
    today = project.rows("shop.csv")
    result = reparse(project, "shop", "--every-run", "-O", "all.parquet")
    assert "(2 of 2 runs)" in result.err and "run 3: it did not finish" in result.err
    rows = project.rows("shop.every-run.csv")
    assert [(row["run"], row["id"], row["day"][-2:]) for row in rows] == [
        *(("1", "0", "10"), ("1", "1", "11"), ("2", "1", "21"), ("2", "2", "22"), ("2", "3", "23"))
    ]
    assert {row["run_time"] for row in rows} == {run["ended"] for run in shop.runs()[:2]}
    from pyarrow import parquet

    assert parquet.read_table(project.folder / "all.parquet")["day"][0].as_py().day == 10
    assert project.rows("shop.csv") == today


def test_a_run_whose_pages_have_gone_makes_the_backfill_partial(shop):
    shop.project.settings["HTTPCACHE_HISTORY"] = False
    assert "no good run" in reparse(shop.project, "shop", "--every-run", code=1).err
    two_days(shop)
    assert "run 1: " in reparse(shop.project, "shop", "--every-run", code=1).err
    assert shop.project.outputs() == ["shop.csv", "shop.every-run.partial.csv"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--restore"], "needs --as-of"),
        (["--every-run", "--as-of", "1d"], "can't go with"),
        (["--as-of", "9"], "Run 9 is not"),
        (["--as-of", "then"], "is not a date"),
    ],
)
def test_wrong_options(project, options, cause):
    assert cause in reparse(project, "countries", *options, code=1).err
