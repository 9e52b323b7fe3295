"""Kinds of item, keys and series in whole crawls, and `scrapy rows`."""

import json
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pyarrow import parquet

from tests.support.databases import stored_rows
from tests.support.project import ROOT
from tests.support.reparsing import reparse
from tests.support.shop import REFRESH
from tests.support.site import Reply

SOURCE = """
import datetime, decimal, time

class Product(scrapy.Item):
    sku, price, meta = scrapy.Field(), scrapy.Field(), scrapy.Field()

class Review(scrapy.Item):
    sku, number, stars = scrapy.Field(), scrapy.Field(), scrapy.Field()

class Mine(scrapy.Spider):
    name = "mine"
    {attributes}

    async def start(self):
        yield scrapy.Request(self.start_url + "/")

    def parse(self, response):
        for sku, price in response.json().items():
            yield from {items}
"""
BOTH = "[Review(sku=sku, number=1), Product(sku=sku, price=price), Review(sku=sku, number=2)]"
TABLES = 'item_key = {Product: "sku", Review: ("sku", "number")}'


@pytest.fixture
def prices(site):
    prices = {"a": 1, "b": 2}
    site.routes |= {"/robots.txt": "", "/": lambda hit: json.dumps(prices)}
    return prices


@pytest.fixture
def crawl(project, site, prices):
    def run(*arguments, **settings):
        return project.crawl("mine", site, *arguments, **REFRESH | settings)

    def spider(attributes, items='[{"sku": sku, "price": price}]'):
        project.spiders(SOURCE.format(attributes=attributes, items=items))

    run.spider = spider
    return run


def printed(project, *arguments, **given):
    result = project.run(*arguments, "--json", **given)
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("server", ["mongo", "mysql"])
def test_classes_never_replace_each_other(crawl, project, request, server):
    url = project.settings[f"{server.upper()}_URL"] = request.getfixturevalue(server).url("kinds")
    for items in (BOTH, f"{BOTH}[::-1][1:] + {BOTH}[2:]"):  # Now the other class comes first.
        crawl.spider('item_key = "sku"', items)
        assert "2 rows left out, for sharing a key" in crawl().err
        in_csv = [(r["sku"], r["price"], r["number"]) for r in project.rows("mine.csv")]
        stored = [
            (row["sku"], str(row.get("price") or ""), str(row.get("number") or ""))
            for row in stored_rows(url, "mine")
        ]
        assert sorted(stored) == sorted(in_csv) and len(in_csv) == 4
    crawl.spider(TABLES, BOTH)
    assert "Review: 2 added, 0 changed, 0 gone" in crawl().err
    assert [len(stored_rows(url, f"mine_{name}")) for name in ("Product", "Review")] == [2, 4]


def test_each_table_has_its_own_file_changes_checks_diff_and_backfill(crawl, project, prices):
    prices |= dict.fromkeys("cdefghijkl", 5)
    crawl.spider(TABLES, BOTH)
    crawl()
    prices["a"] = 3
    crawl()
    assert list(project.rows("mine.Review.csv")[1].values()) == ["a", "2", ""]
    [change] = printed(project, "changes", "mine")
    assert (change["table"], change["key"], list(change["fields"])) == ("Product", "a", ["price"])
    assert printed(project, "changes", "mine", "--table", "Review") == []
    assert len(printed(project, "rows", "mine", "--table", "Review")) == 24
    assert "Product, Review" in project.run("rows", "mine", "--table", "Reviews").err
    assert "0 rows added, 0 gone, 0 changed" in reparse(project, "mine", "--diff").out
    reparse(project, "mine", "--every-run")
    assert project.column("price", "mine.Product.every-run.csv")[::12] == ["1", "3"]
    crawl.spider(TABLES, "[Product(sku=sku, price=price + (sku == 'b'))]")
    found = reparse(project, "mine", "--diff").out
    assert "0 rows added, 24 gone, 1 changed" in found and "b: '2' -> '3'" in found
    prices["a"] = 4
    assert "Review rows: 24 → 0" in crawl(code=1).err
    assert len(project.rows("mine.Review.csv")) == 24
    crawl("--accept")
    assert project.rows("mine.Review.csv") == []


def test_tables_add_up_over_workers_and_a_pause(shop, project, redis):
    shop.spider('item_key = {"dict": ["id", "size"]}', '"size": "L"')
    shop.crawl("--workers", 2, REDIS_URL=redis.url())
    assert shop.ids("shop.dict.csv") == [*range(40)]
    shop.crawl(JOBDIR="job", CLOSESPIDER_ITEMCOUNT=3, CONCURRENT_REQUESTS=1)
    assert "0 added, 0 changed, 0 gone" in shop.crawl(JOBDIR="job").err
    assert shop.ids("shop.dict.csv") == [*range(40)]


def test_a_repeated_row_with_no_key_counts_everywhere(crawl, project, mongo):
    crawl.spider("", '[{"price": 1}]')
    crawl(MONGO_URL=(url := mongo.url("repeats")))
    everywhere = stored_rows(url, "mine"), printed(project, "rows", "mine")
    assert everywhere == ([{"price": 1}] * 2,) * 2 and len(project.rows("mine.csv")) == 2


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ("item_key = 7", "item_key must be a field's name, or a tuple or list of names, not 7"),
        ("item_key = {'sku', 'price'}", "item_key must be a field's name"),
        ("item_key = ('sku', 'sku')", "item_key names a field twice"),
        ("item_key = {Product: 'skuu'}", "Product has no field 'skuu'. It has: sku, price, meta"),
        ("item_key = {int: 'sku'}", "<class 'int'> is no item class"),
        ("custom_settings = {'ITEM_KEY': [1]}", "ITEM_KEY must be a field's name"),
        ("volatile_fields = 3", "volatile_fields must be a list of names"),
        ("volatile_arguments = [1]", "volatile_arguments must be a list of names"),
        ("append_only = 'perhaps'", "append_only must be True or False"),
    ],
)
def test_a_bad_declaration_is_refused_before_any_request(crawl, site, attributes, cause):
    crawl.spider(attributes)
    assert cause in crawl(code=1).err and not site.log


def test_a_key_of_two_fields_can_be_typed(crawl, project):
    crawl.spider("")
    crawl(ITEM_KEY="sku, price")
    assert [change["key"] for change in printed(project, "changes", "mine")] == ["a,1", "b,2"]


def test_nested_volatile_fields_and_a_files_status_are_no_change(foreign, site, prices):
    site.routes["/f"] = "a file"
    attributes = 'item_key, volatile_fields = "sku", ["offers.at"]'
    item = '{"sku": sku, "offers": [{"at": time.time()}], "file_urls": [self.start_url + "/f"]}'
    foreign.spiders(SOURCE.format(attributes=attributes, items=f"[{item}]"))
    foreign.settings["FILES_STORE"] = "files"
    foreign.settings["ITEM_PIPELINES"] = {"scrapy.pipelines.files.FilesPipeline": 1}
    with (foreign.folder / "local/settings.py").open("a") as settings:
        settings.write('COMMANDS_MODULE = "crawlproj.commands"\n')
    foreign.crawl("mine", site)
    assert "0 added, 0 changed" in foreign.crawl("mine", site, "-O", "second.jsonl").err
    assert foreign.lines("second.jsonl")[0]["files"][0]["status"] == "uptodate"
    assert reparse(foreign, "mine", "--against", "second.jsonl", "--exit-code").code == 0


def test_a_diff_with_the_csv_leaves_nested_volatile_fields_out(crawl, project):
    item = '{"sku": sku, "one": {"at": id(sku)}, "many": [{"at": id(sku), "n": "|"}] * 2}'
    crawl.spider('item_key, volatile_fields = "sku", ["one.at", "many.at"]', f"[{item}]")
    crawl()
    crawl.spider(
        'item_key, volatile_fields = "sku", ["one.at", "many.at"]',
        f"[{item.replace('id(sku)', '0')}]",
    )
    assert "0 changed" in reparse(project, "mine", "--exit-code").out


def test_volatile_arguments_keep_a_series_and_a_replay_gets_its_own(crawl, project):
    crawl.spider('item_key = "sku"', '[{"sku": sku, "day": self.day, "job": self._job}]')
    crawl(day="mon", _job="1", shop="x")
    crawl.spider(
        'item_key, volatile_arguments = "sku", ["day"]',
        '[{"sku": sku, "day": self.day, "job": self._job}]',
    )
    assert "Since run 1: 0 added, 2 changed" in crawl(day="tue", _job="2", shop="x").err
    assert "Since run" not in crawl(day="tue", _job="3", shop="y").err
    runs = project.run("runs", "--json").json
    assert [(run["series"], run["arguments"]["_job"]) for run in runs] == [
        (1, "1"),
        (1, "2"),
        (2, "3"),
    ]
    reparse(project, "mine", "--every-run", "-O", "all.jsonl")
    replayed = [(row["day"], row["job"]) for row in project.lines("all.jsonl")[::2]]
    assert replayed == [("mon", "1"), ("tue", "2"), ("tue", "3")]
    given = {"shop": "x", "start_url": runs[0]["arguments"]["start_url"]}
    assert printed(project, "rows", "mine", **given)[0]["job"] == "2"
    for when, own, expected in (2, {}, "tue"), ("0s", {}, "tue"), (2, {"day": "wed"}, "wed"):
        crawl(
            "--as-of", when, "-O", "then.jsonl", shop="x", **own, **({"_job": "2"} if own else {})
        )
        assert project.lines("then.jsonl")[0] == {"sku": "a", "day": expected, "job": "2"}


def test_an_empty_window_is_a_good_run(crawl, project, prices):
    crawl.spider('item_key, append_only = "sku", True')
    prices |= {str(n): n for n in range(50)}
    crawl()
    prices.clear()
    assert "0 added, 0 changed, 0 gone" in crawl().err
    prices["z"] = 1
    crawl()
    assert (len(printed(project, "rows", "mine")), len(project.rows("mine.csv"))) == (53, 1)


def test_rows_need_no_page_and_no_spider_and_keep_their_types(crawl, project, prices):
    item = '{"sku": "=" + sku, "price": decimal.Decimal(price) / 4, "valid_from": DAY, "tags": []}'
    crawl.spider('item_key = "sku"', f"[{item.replace('DAY', 'datetime.date(2026, 1, 2)')}]")
    crawl()
    prices["a"] = 3
    crawl()
    shutil.rmtree(project.folder / ".scrapy")
    project.spiders("raise RuntimeError('broken')")
    for name in ("all.parquet", "all.csv", "all.json"):
        assert "3 versions of mine" in project.run("rows", "mine", "--history", "-O", name).err
    old, new, _ = parquet.read_table(project.folder / "all.parquet").to_pylist()
    assert (old["price"], old["valid_from"]) == (Decimal("0.25"), date(2026, 1, 2))
    assert old["_valid_from"] < old["valid_to"] == new["_valid_from"] < datetime.now(UTC)
    assert project.rows("../all.csv")[1] | {"_valid_from": ""} == {
        "sku": "'=a",
        "price": "0.75",
        "valid_from": "2026-01-02",
        "tags": "",
        "first_run": "2",
        "last_run": "2",
        "_valid_from": "",
        "valid_to": "",
    }
    assert json.loads((project.folder / "all.json").read_text())[0]["tags"] == []
    table = project.run("rows", "mine", "--as-of", 1).out.splitlines()
    assert [line.split()[:2] for line in table] == [["sku", "price"], ["=a", "0.25"], ["=b", "0.5"]]
    for arguments, cause in (
        (["mine", "-O", "all.xls"], "must end with .csv"),
        (["mine", "-O", "all.csv/x.csv"], "Can't write all.csv/x.csv"),
        (["mine", "--as-of", "9"], "run 9 is not on record"),
        (["mine", "--as-of", "2001-01-01"], "no run of mine on record that matches"),
        (["other"], "no run of other"),
    ):
        result = project.run("rows", *arguments)
        assert result.code == 1 and cause in result.err, result.err


@pytest.mark.parametrize("is_released", [False, True])
def test_a_pager_never_blocks_a_crawl(crawl, project, prices, is_released):
    path, spider = project.folder / "output/runs.sqlite", "countries" if is_released else "mine"
    prices |= {f"product number {n}": n for n in range(3000)}
    crawl.spider('item_key = "sku"')
    if is_released:
        path.parent.mkdir()
        shutil.copyfile(ROOT / "tests/formats/v2/runs.sqlite", path)
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("UPDATE rows SET key = key || hex(zeroblob(100000))")
    else:
        crawl()
    pager = project.start(
        "changes", spider, "--since", "2001-01-01", popen={"stdout": subprocess.PIPE}
    )
    with pager.process.stdout as screen:
        screen.read(2000)
        crawl()
        assert pager.process.poll() is None
    assert pager.wait().code == 0 and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_secrets_and_ignored_parameters_stay_out_of_failures_and_the_record(project, site):
    site.default, site.routes["/robots.txt"] = Reply("", 500), ""
    project.spiders("""
        class Mine(scrapy.Spider):
            name = "mine"
            async def start(self):
                yield scrapy.Request(self.start_url + "/?appid=hush1&visit=hush2&page=3")
    """)
    settings = {"HTTPCACHE_IGNORED_PARAMETERS": "visit", "RETRY_TIMES": 0}
    result = project.crawl("mine", site, "--json", code=1, jwt="hush3", bearer="hush4", **settings)
    assert "page=3" in result.err and "hush" not in result.err + result.out
    assert b"hush" not in (project.folder / "output/runs.sqlite").read_bytes()
