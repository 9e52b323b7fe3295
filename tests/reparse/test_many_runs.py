"""A backfill that parses each version once gives the rows of a replay of each run."""

import itertools

import pytest

from tests.support.reparsing import reparse
from tests.support.shop import REFRESH
from tests.support.site import Reply

PROMISE = "independent_pages = True\n    "
NOTING = '"noted": open("calls", "a").write("x")'


@pytest.fixture
def month(shop):
    """Four runs of four products, of which one changes in each."""
    numbers, shop.prices = itertools.count(), dict.fromkeys(range(4), 10)

    def page(path):
        if path.startswith("/p/"):
            body = f'<p class="price">{shop.prices[int(path[3:])]}</p>'
            return Reply(body, headers={"X-Id": str(next(numbers)), "X-Shop": "north"})
        return None

    shop.broken = page
    shop.spider(PROMISE)
    for day in range(4):
        shop.prices[0] = 10 + day % 3
        shop.crawl(RUN_CHECKS=False, **REFRESH)
    return shop


def backfill(shop, attributes, more, head="", **settings):
    shop.spider(attributes, f"{NOTING}, {more}")
    source = shop.project.folder / "local/spiders.py"
    source.write_text(f"{head}\n{source.read_text()}")
    (calls := shop.project.folder / "calls").write_text("")
    reparse(shop.project, "shop", "--every-run", "--jobs", 1, **settings)
    return shop.project.rows("shop.every-run.csv"), len(calls.read_text())


def test_a_version_is_parsed_again_only_if_the_callback_read_what_differs(month):
    for field, calls in (
        ('response.headers["X-Shop"]', 6),
        ('response.headers.get("x-id")', 16),
        ("str(dict(response.headers))", 17),
        ('response.meta["cache_timestamp"]', 16),
    ):
        rows, made = backfill(month, PROMISE, f'"extra": {field}')
        assert (len(rows), made) == (16, calls), field
        assert rows == backfill(month, "", f'"extra": {field}')[0]


AT_THE_START = """def __init__(self, **more):
        super().__init__(**more)
        self._began = __import__("time").time()"""
STAMP = """
import time
class Stamp:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.spider._began = time.time()
        return cls()
"""
# The top of the spider's module, its attributes, and a field.
READINGS = {
    "in a callback": ("", "", "time.time()"),
    "at the start": ("", AT_THE_START, "self._began"),
    "from the stats": ("", "", 'self.crawler.stats.get_value("start_time").timestamp()'),
    "kept by a callback": ("", "", 'vars(self).setdefault("_began", time.time())'),
    "at the top": ("import time; NOW = time.time()", "", "NOW"),
    "in another module": ("from common import NOW", "", "NOW"),
    "by an extension": ("", 'custom_settings = {"EXTENSIONS": {"stamp.Stamp": 0}}', "self._began"),
    "in a late import": ("", "", '__import__("common").NOW'),
    "remembered": (
        "import functools, time; now = functools.cache(lambda: time.time())",
        "",
        "now()",
    ),
}


def test_each_run_has_its_own_clock(month):
    month.project.write("common.py", "import time; NOW = time.time()")
    month.project.write("stamp.py", STAMP)
    for way, (head, attributes, field) in READINGS.items():
        rows, _ = backfill(month, PROMISE + attributes, f'"at": {field}', head)
        times = {row["run"]: float(row["at"]) for row in rows}
        assert list(times.values()) == sorted(set(times.values())) and len(times) == 4, way


def test_a_reading_that_nothing_keeps_costs_no_replay(month):
    _, calls = backfill(month, PROMISE, '"at": response.url.endswith("/0") and time.time()')
    assert calls == 4 + 1 + 3  # Each run's first product, one of them twice, and each other one.
    assert backfill(month, PROMISE, '"at": self.logger.info("A line")', LOG_LEVEL="INFO")[1] == 6


def test_a_failure_and_a_pipeline_that_remembers_get_a_replay(month):
    month.spider(PROMISE, '"bad": 1 / (int(price) - 11)')
    result = reparse(month.project, "shop", "--every-run", "--jobs", 1, code=1)
    assert "run 2: " in result.err and "ZeroDivisionError" in result.err
    month.project.write(
        "local/numbering.py",
        """
        class Numbering:
            count = 0
            def process_item(self, item):
                self.count += 1
                return item | {"number": self.count}
        """,
    )
    pipelines = {"ITEM_PIPELINES": {"local.numbering.Numbering": 1}, "OUTPUT_PIPELINES": ""}
    rows, _ = backfill(month, PROMISE, "", **pipelines)
    assert sorted(row["number"] for row in rows) == sorted("1234" * 4)


def test_a_run_from_which_the_parser_gets_no_row_is_named(month):
    source = month.project.folder / "local/spiders.py"
    only_one = 'if price == "11":\n            yield {'
    source.write_text(source.read_text().replace("yield {", only_one))
    result = reparse(month.project, "shop", "--every-run", "--jobs", 1)
    assert [f"run {n}: it gives no rows" in result.err for n in (1, 2)] == [True, False]
