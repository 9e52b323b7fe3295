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


def backfill(shop, attributes, more, **settings):
    shop.spider(attributes, f"{NOTING}, {more}")
    (calls := shop.project.folder / "calls").write_text("")
    reparse(shop.project, "shop", "--every-run", "--jobs", 1, **settings)
    return shop.project.rows("shop.every-run.csv"), len(calls.read_text())


@pytest.mark.parametrize(
    ("field", "calls"),
    [
        ('response.headers["X-Shop"]', 6),
        ('response.headers.get("x-id")', 16),
        ("str(dict(response.headers))", 17),
        ('response.meta["cache_timestamp"]', 16),
    ],
)
def test_a_version_is_parsed_again_only_if_the_callback_read_what_differs(month, field, calls):
    rows, made = backfill(month, PROMISE, f'"extra": {field}')
    assert (len(rows), made) == (16, calls) and rows == backfill(month, "", f'"extra": {field}')[0]


@pytest.mark.parametrize(
    ("attributes", "field"),
    [
        ("", "time.time()"),
        (
            "def __init__(self, **more):\n        super().__init__(**more)\n"
            "        self._began = __import__('time').time()",
            "self._began",
        ),
        ("", 'self.crawler.stats.get_value("start_time").timestamp()'),
        ("", 'vars(self).setdefault("_began", time.time())'),
    ],
    ids=["in a callback", "at the start", "from the stats", "kept by a callback"],
)
def test_each_run_has_its_own_clock(month, attributes, field):
    rows, _ = backfill(month, PROMISE + attributes, f'"at": {field}')
    times = {row["run"]: float(row["at"]) for row in rows}
    assert list(times.values()) == sorted(set(times.values())) and len(times) == 4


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
