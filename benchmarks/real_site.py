"""Crawls of a real site, which is any folder of HTML with an index.html."""

import shutil
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from statistics import median
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import (
    NO_DELAYS,
    ROOT,
    Measure,
    check,
    disk_bytes,
    hishel,
    measure,
    plain,
    plain_with_cache,
    read_csv,
    running,
    scratch,
)

DAYS = 30
_MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
_SPIDER = "plain_site_spider.py"
_PLAIN = "A stock `CrawlSpider`, with Scrapy's gzipped cache"
_TUNED = "The same, with `CONCURRENT_ITEMS = 1`"


def real(options: Namespace) -> None:
    sides = {
        _PLAIN: lambda folder, url: plain(folder, url, _SPIDER, HTTPCACHE_GZIP=True),
        _TUNED: lambda folder, url: plain(
            folder, url, _SPIDER, HTTPCACHE_GZIP=True, CONCURRENT_ITEMS=1
        ),
        "The stock spider, with only our add-on": lambda folder, url: plain_with_cache(
            folder, url, "crawl", spider=_SPIDER
        ),
        "The same, with our `LinkExtractor`": lambda folder, url: plain_with_cache(
            folder, url, "crawl", spider=_SPIDER, our_links=True
        ),
        "httpx and hishel, with no Scrapy": lambda folder, url: hishel(folder, url, "site"),
        "`site`": _site,
    }
    if other := options.other_python:
        sides["`site` in the other release"] = lambda folder, url: _site(folder, url, python=other)
    for html in _folders(options):
        seconds, sizes = defaultdict(list), {}
        with _serving(html) as url:
            for _ in range(options.rounds):
                with scratch() as root:
                    folders = {side: root / str(number) for number, side in enumerate(sides)}
                    for work in ("first", "replay"):
                        for side, crawl in sides.items():
                            seconds[side, work].append(crawl(folders[side], url).seconds)
                        titles, *others = map(_titles, folders.values())
                        check(titles and all(titles == each for each in others), "the rows differ")
                    sizes = {side: _cache_bytes(folders[side]) for side in sides}
        print(f"{html}: {len(titles):,} pages\n")
        print("| Spider and cache | First crawl | From the cache | On disk |")
        print("| --- | --- | --- | --- |")
        for side in sides:
            cells = []
            for work in ("first", "replay"):
                own, stock, tuned = (median(seconds[s, work]) for s in (side, _PLAIN, _TUNED))
                cells.append(f"{own:.1f} s ({stock / own:.2f}×, {tuned / own:.2f}×)")
            size = f"{sizes[side] / 1e6:.1f} MB ({sizes[_PLAIN] / sizes[side]:.1f}×)"
            print(f"| {side} | {' | '.join(cells)} | {size} |", flush=True)
        print()


def daily(options: Namespace) -> None:
    """The two runs are then repeated in turns, from copies of what each began with."""
    results, sizes = defaultdict(list), {}
    with _serving(_folders(options)[0]) as url, scratch() as root:

        def run(folder: Path, day: int) -> Measure:
            build_opener(ProxyHandler({})).open(urljoin(url, f"/day/{day}")).close()
            measured = _site(folder, url, HTTPCACHE_REFRESH=True)
            news = [title for title in _titles(folder).values() if "(day " in title]
            check(all(title.endswith(f"(day {day})") for title in news), "a row is out of date")
            return measured

        for day in range(1, DAYS):
            run(root / "live", day)
            if day + 1 in (2, DAYS):
                shutil.copytree(root / "live", root / f"before {day + 1}")
        for _ in range(options.rounds):
            for day in (2, DAYS):
                shutil.rmtree(folder := root / "live")
                shutil.copytree(root / f"before {day}", folder)
                results[day].append(run(folder, day))
                record = (folder / "output/runs.sqlite").stat().st_size
                sizes[day] = disk_bytes(folder / ".scrapy") / 1e6, record / 1e6
    early, late = (
        [*map(median, list(zip(*results[d], strict=True))[:2]), *sizes[d]] for d in (2, DAYS)
    )
    print(f"| Measure | Run 2 | Run {DAYS} | Ratio |\n| --- | --- | --- | --- |")
    names = ("Time", "s"), ("Peak memory", "MB"), ("The cache", "MB"), ("runs.sqlite", "MB")
    for (name, unit), before, after in zip(names, early, late, strict=True):
        print(f"| {name} | {before:.1f} {unit} | {after:.1f} {unit} | {after / before:.2f}× |")


def _cache_bytes(folder: Path) -> int:
    """Scrapy's folder and hishel's are both hidden."""
    return sum(map(disk_bytes, folder.glob(".*")))


def _folders(options: Namespace) -> list[Path]:
    folders = options.html or [_MANUAL]
    for folder in folders:
        advice = "Install Debian's postgresql-doc-15, or give another folder with --html"
        check((folder / "index.html").is_file(), f"{folder} has no index.html. {advice}")
    return folders


def _serving(html: Path):
    return running([sys.executable, str(ROOT / "benchmarks/folder_site.py"), str(html)])


def _site(folder: Path, url: str, **settings: object) -> Measure:
    command = "crawl", "site", "-a", f"start_url={url}"
    return measure(folder, "crawlproj", *command, **NO_DELAYS | settings)


def _titles(folder: Path) -> dict[str, str]:
    ours = folder / "output/site.csv"
    rows = read_csv(ours if ours.exists() else folder / "plain.csv")
    good = (row for row in rows if row.get("status", "200") == "200")
    return {row["url"]: row["title"].removeprefix("'") for row in good}
