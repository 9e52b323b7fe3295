import pytest

from tests.support.databases import stored_rows
from tests.support.reparsing import reparse
from tests.support.shop import REFRESH

PIPELINES = """
import asyncio, pathlib, sqlite3

class Clean:
    def process_item(self, item):
        if item["id"] == "0":
            raise scrapy.exceptions.DropItem("no")
        return item | {"price": item["price"] * 100}

class Log:
    def open_spider(self):
        self.file = open("today.log", "w")

    def process_item(self, item):
        item["logged"] = True
        self.file.write(item["id"])
        return item

    def close_spider(self):
        self.file.close()

class Lazy:
    async def process_item(self, item):
        with sqlite3.connect("today.db") as db:
            db.execute("CREATE TABLE IF NOT EXISTS t (id)")
        return item

class Threaded:
    async def process_item(self, item):
        await asyncio.to_thread(pathlib.Path("early.log").write_text, "then")
        return item

class Both:
    def open_spider(self):
        self.file, self.factor = open("today.log", "w"), 2

    def process_item(self, item):
        item["price"] *= self.factor
        self.file.write(item["id"])
        return item

EARLY = open("early.log", "a")

class Early:
    def process_item(self, item):
        print(item["id"], file=EARLY, flush=True)
        return item
"""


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


@pytest.mark.parametrize("options", [["--diff", "--exit-code"], ["--as-of", 1], ["--every-run"]])
def test_the_projects_pipelines_run_and_write_nothing(shop, options):
    project = shop.project
    project.write("local/pipelines.py", "import scrapy.exceptions\n" + PIPELINES)
    names = ["Clean", "Log", "Lazy", "Early", "Threaded"]
    project.settings["ITEM_PIPELINES"] = {"crawlproj.pipelines.CsvPipeline": 800} | {
        f"local.pipelines.{name}": place for place, name in enumerate(names)
    }
    project.settings["LOG_LEVEL"] = "ERROR"
    shop.crawl()
    rows, files = (
        project.rows("shop.csv"),
        [project.folder / n for n in ("today.log", "today.db", "early.log")],
    )
    for file in files:
        file.write_text("today")
    result = reparse(project, "shop", *options)
    assert all(f"{name} was kept from writing" in result.err for name in names[1:])
    assert [file.read_text() for file in files] == ["today"] * 3
    for name in set(project.outputs()) - {"shop.csv"}:
        assert [{field: row[field] for field in rows[0]} for row in project.rows(name)] == rows
    assert (len(rows), rows[0]["price"]) == (39, "1000")


def test_a_pipeline_that_cannot_clean_without_writing_fails_the_run(shop):
    shop.project.write("local/pipelines.py", PIPELINES)
    shop.project.settings["ITEM_PIPELINES"] = {"local.pipelines.Both": 1}
    shop.crawl()
    assert "Move its writing" in reparse(shop.project, "shop", "--as-of", 1, code=1).err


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
    assert "(2 of 2 runs)" in result.err and "not good are left out: 3." in result.err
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
