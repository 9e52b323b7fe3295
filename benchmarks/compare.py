"""Ours beside plain Scrapy: first crawl, replay, reparse and the cache's size."""

from argparse import Namespace
from collections import defaultdict
from statistics import median

from benchmarks import chart
from benchmarks.harness import (
    check,
    disk_bytes,
    hishel,
    our_rows,
    ours,
    plain,
    plain_rows,
    plain_with_cache,
    scratch,
    serving,
)

SIDES = {"plain": {}, "tuned": {"CONCURRENT_ITEMS": 1}}
# The plain spider with only the add-on: its command, and plain Scrapy's work to compare with.
STOCK_WAYS = {
    "The add-on alone: first crawl": (["crawl"], "first"),
    "The add-on alone: crawl from the cache": (["crawl"], "replay"),
    "The add-on alone: `reparse`": (["reparse"], "replay"),
    "The add-on alone: `reparse --jobs 2`": (["reparse", "--jobs", 2], "replay"),
}


def compare(options: Namespace) -> None:
    seconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    sizes = {}
    with serving(options.site, options.countries) as url:
        for _ in range(options.rounds):
            with scratch() as folder:
                for work in ("first", "replay"):
                    for side, settings in SIDES.items():
                        seconds[work, side].append(plain(folder / side, url, **settings).seconds)
                    seconds[work, "ours"].append(ours(folder / "ours", url).seconds)
                    rows = our_rows(folder / "ours")
                    check(len(rows) == options.countries, "rows are missing")
                    for side in SIDES:
                        check(rows == plain_rows(folder / side), f"{side} gave other rows")
                    seconds[work, "hishel"].append(
                        hishel(folder / "peer", url, "countries").seconds
                    )
                    check(rows == plain_rows(folder / "peer"), "hishel gave other rows")
                for _ in range(3):  # It is short, and so more at the mercy of the machine.
                    (folder / "ours/output/countries.csv").unlink()
                    seconds["reparse", "ours"].append(ours(folder / "ours", url, "reparse").seconds)
                    check(our_rows(folder / "ours") == rows, "reparse gave other rows")
                for way, (command, _) in STOCK_WAYS.items():
                    measured = plain_with_cache(theirs := folder / "stock", url, *command)
                    seconds[way, "ours"].append(measured.seconds)
                    check(plain_rows(theirs) == rows, f"{way} gave other rows")
                sizes = {side: disk_bytes(folder / side / ".scrapy") for side in ("plain", "ours")}

    print("| Work | Plain Scrapy | With `CONCURRENT_ITEMS=1` | crawlproj | Against each |")
    print("| --- | --- | --- | --- | --- |")
    groups = {}
    for title, work, baseline in (
        ("First crawl", "first", "first"),
        ("Crawl from the cache", "replay", "replay"),
        ("reparse", "reparse", "replay"),
        *((way, way, baseline) for way, (_, baseline) in STOCK_WAYS.items()),
    ):
        stock, tuned = (median(seconds[baseline, side]) for side in SIDES)
        own = median(seconds[work, "ours"])
        if work not in STOCK_WAYS:
            groups[title] = stock, tuned, own
        ratios = f"{stock / own:.2f}×, {tuned / own:.2f}×"
        print(f"| {title} | {stock:.1f} s | {tuned:.1f} s | {own:.1f} s | {ratios} |")
    for title, work in (("first crawl", "first"), ("crawl from the cache", "replay")):
        stock, tuned, peer = (median(seconds[work, side]) for side in (*SIDES, "hishel"))
        times = f"{stock:.1f} s | {tuned:.1f} s | {peer:.1f} s"
        print(f"| httpx and hishel: {title} | {times} | {stock / peer:.2f}×, {tuned / peer:.2f}× |")
    stock, own = sizes["plain"] / 1e6, sizes["ours"] / 1e6
    print(f"| Cache on disk | {stock:.0f} MB | the same | {own:.1f} MB | {stock / own:.0f}× |\n")
    for (work, side), values in seconds.items():
        print(f"{work}, {side}: {' '.join(f'{value:.1f}' for value in values)}")
    if options.chart:
        options.chart.write_text(chart.bars(groups, options.countries), encoding="utf-8")
