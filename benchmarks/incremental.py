"""Daily crawls over a record of the days on which pages changed, with each rule for expiry."""

import csv
import random
from argparse import Namespace
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

from crawlproj.cache.estimate import DAY, Evidence, expiry

DAYS = 729
_LONGEST = 30 * DAY  # HTTPCACHE_EXPIRATION_SECS in our settings.
Rule = Callable[[Evidence], float]


def incremental(options: Namespace) -> None:
    pages = _read(options.changes) if options.changes else _made_up()
    print("| Pages | Page-days current | Downloads | With a fixed expiry | Fewer by |")
    print("| --- | --- | --- | --- | --- |")
    for title, half in (("Even-numbered", pages[::2]), ("Odd-numbered", pages[1::2])):
        fresh, share = simulate(half, lambda evidence: min(expiry(evidence), _LONGEST))
        fixed = _fixed_share(half, fresh)
        print(f"| {title} | {fresh:.2%} | {share:.1%} | {fixed:.1%} | {fixed / share:.2f}× |")


def simulate(pages: list[list[int]], rule: Rule) -> tuple[float, float]:
    """The share of page-days with a current copy, and that of days with a download."""
    current = downloads = 0
    for changes in pages:
        seen: list[float] = []
        version, due = bisect_right(changes, 0), rule(Evidence(0, 0, seen))
        current, downloads = current + 1, downloads + 1
        for day in range(1, DAYS):
            latest = bisect_right(changes, day)
            if day * DAY > due:
                seen += [day * DAY] * (latest != version)
                version, downloads = latest, downloads + 1
                due = day * DAY + rule(Evidence(0, day * DAY, seen))
            current += version == latest
    return current / (len(pages) * DAYS), downloads / (len(pages) * DAYS)


def _fixed_share(pages: list[list[int]], fresh: float) -> float:
    """Between two whole numbers of days, as if some pages had each."""
    before = 1.0, 1.0
    for days in range(2, DAYS):
        now = simulate(pages, lambda _, days=days: (days - 0.5) * DAY)  # type: ignore[misc]
        if now[0] <= fresh:
            break
        before = now
    return before[1] + (now[1] - before[1]) * (before[0] - fresh) / (before[0] - now[0] or 1)


def _read(path: Path) -> list[list[int]]:
    with path.open(newline="") as file:
        return [sorted(map(int, row["change_days"].split())) for row in csv.DictReader(file)]


def _made_up() -> list[list[int]]:
    chance = random.Random(1)
    rates = [chance.lognormvariate(-5.5, 2) for _ in range(760)]
    return [[day for day in range(DAYS) if chance.random() < rate] for rate in rates]
