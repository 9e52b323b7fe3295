"""How the record of runs copes with a year of runs, and with a million rows."""

import os
import time
from argparse import Namespace
from statistics import median

from scrapy import Request, Spider

from benchmarks.harness import NO_DELAYS, ROOT, check, measure, scratch

ROWS, RUNS, MILLION = 2000, 366, 1_000_000


class Many(Spider):
    name, item_key = "many", "sku"

    async def start(self):
        yield Request("data:,", cb_kwargs={"first": 0})

    def parse(self, response, first):
        yield from _products(range(first, first + 1000), int(self.day))
        if first + 1000 < MILLION:
            yield Request("data:,", cb_kwargs={"first": first + 1000}, dont_filter=True)


def _products(numbers, day):
    return (
        {"sku": f"{n * 7919 % 1000003}", "name": f"Lamp {n}", "price": n + day} for n in numbers
    )


def year(options: Namespace) -> None:
    from tests.support.recording import Record

    def seconds(record: Record, day: int) -> float:
        began = time.perf_counter()
        run = record.run(_products(range(ROWS), day))
        check(run.result == "good" and ROWS in (run.changed, run.added), "not all rows changed")
        return time.perf_counter() - began

    with scratch() as folder:
        old, ratios = Record(folder / "old", item_key="sku"), []
        for day in range(RUNS - 1):
            seconds(old, day)
        for number in range(5 * options.rounds):
            seconds(young := Record(folder / str(number), item_key="sku"), 0)
            ratios.append(seconds(old, RUNS + number) / seconds(young, 1))
    print(f"With {ROWS:,} rows that all change, recording run {RUNS} and later ones takes")
    print(f"{median(ratios):.2f}× as long as recording run 2.")


def million(options: Namespace) -> None:
    os.environ["PYTHONPATH"] = str(ROOT)
    settings = NO_DELAYS | {"SPIDER_MODULES": __name__, "ROBOTSTXT_OBEY": False}
    crawl = "crawl", "many", "-a", "volatile_arguments=day", "-a"
    print("| A million rows | Peak memory |\n| --- | --- |")
    with scratch() as folder:
        for name, command in {
            "A first run": [*crawl, "day=0"],
            "A run in which all change": [*crawl, "day=1"],
            "`changes --net`": ["changes", "many", "--since", "1", "--net", "--json"],
            "`rows -O` CSV": ["rows", "many", "-O", "rows.csv"],
            "`rows --history -O` Parquet": ["rows", "many", "--history", "-O", "rows.parquet"],
        }.items():
            peak = measure(folder, "crawlproj", *command, **settings).peak_mb
            print(f"| {name} | {peak:.0f} MB |", flush=True)
        with (folder / "rows.csv").open("rb") as file:
            check(sum(1 for _ in file) == MILLION + 1, "rows are missing")
