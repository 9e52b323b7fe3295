"""The status of all spiders, and the charts of one."""

import sqlite3
from collections import Counter
from typing import Any
from urllib.parse import quote

from crawlproj.browse import charts
from crawlproj.browse.visit import NotFound, Screen, Visit
from crawlproj.cache.query.stats import count_pages
from crawlproj.run.record.presence import running_crawls
from crawlproj.run.record.runs import Run, count_runs, find_runs
from crawlproj.run.status import is_failing, shown_cause, status_of, statuses
from crawlproj.utils.runs_file import runs_path
from crawlproj.utils.spiders import find_spiders, settings_of

_SPIDERS = 1000
_SERIES = 10
_CHARTED = 30
_PLACES = ("OUTPUT_DIR", "HTTPCACHE_URL", "HTTPCACHE_DIR")


async def overview(visit: Visit) -> Screen:
    settings = visit.base.settings
    found, wanted = find_spiders(settings), visit.text("search").strip().casefold()
    everyone = statuses(settings, found)
    listed = [s for s in everyone if wanted in f"{s.spider} {s.result} {s.cause}".casefold()]
    shown, paging = visit.part_of(listed, _SPIDERS)

    def folder_of(name: str) -> str:
        """A spider that has a record or a cache of its own is seen with its settings."""
        cls = found.spiders.get(name)
        has_own = cls and settings_of(cls, settings, _PLACES) is not settings
        return f"./@{quote(name, safe='')}/" if has_own else ""

    async def cache() -> dict[str, Any]:
        stats = await count_pages(catalog := await visit.catalog())
        hosts = sorted(stats.hosts.items(), key=lambda h: -h[1].stored_bytes - h[1].version_bytes)
        return {"name": catalog.store.name, "stats": stats, "hosts": hosts}

    values = {
        "statuses": shown,
        "paging": paging,
        "results": Counter(status.result for status in everyone),
        "has_runs": any(status.run or status.running for status in everyone),
        "folder_of": folder_of,
        "cache": cache,
        "runs_file": str(runs_path(visit.project.settings)),
    }
    return Screen("overview.html", values)


async def spider(visit: Visit) -> Screen:
    name, db = visit.text("name"), visit.runs
    record = runs_path(visit.project.settings)
    running = running_crawls(record)
    counts, paging = visit.part_of(list(count_runs(db, name).items()), _SERIES)
    if not counts:
        raise NotFound(f"There is no run of {name!r} on record.")
    series = [
        _charted(db, find_runs(db, "series = ?", number, last=_CHARTED), running) | {"total": total}
        for number, total in counts
    ]
    values = {"name": name, "series": series, "paging": paging}
    return Screen("spider.html", values | {"status": status_of(db, name, record, running)})


def _charted(db: sqlite3.Connection, runs: list[Run], running: set[str]) -> dict[str, Any]:
    ended = [run for run in runs if run.ended]
    shares = [
        {
            f"{table_name} {name}".strip(): filled * 100 // (table.rows or 1)
            for table_name, table in run.tables.items()
            for name, filled in table.fields.items()
        }
        for run in ended
    ]
    names = dict.fromkeys(name for each in reversed(shares) for name in each)
    fills = {name: [each.get(name, 0) for each in shares] for name in names}
    last = next((run for run in reversed(runs) if run.crawl not in running), None)
    return {
        "runs": runs,
        "running": running,
        "last": last,
        "cause": shown_cause(last) if last else "",
        "is_failing": bool(last and is_failing(db, last)),
        "rows": charts.bars(ended, [run.row_count for run in ended]),
        "downloads": charts.bars(ended, [run.fetched for run in ended]),
        "fields": {name: charts.bars(ended, shares, top=100) for name, shares in fills.items()},
    }
