"""The overview, and the screens of runs and rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from crawlproj.browse import charts
from crawlproj.browse.visit import NotFound, Screen, Visit
from crawlproj.cache.query.stats import count_pages
from crawlproj.run.record.runs import Run, count_runs, find_runs, last_run
from crawlproj.run.tables.changes import Change, changes_in, history_of
from crawlproj.run.tables.values import without
from crawlproj.utils.runs_file import runs_path

_SERIES = 10
_CHARTED = 30
_LISTED = 50


async def overview(visit: Visit) -> Screen:
    db = visit.runs()
    counts, paging = visit.part_of(list(count_runs(db).items()), _SERIES)

    async def cache() -> dict[str, Any]:
        stats = await count_pages(catalog := await visit.catalog())
        hosts = sorted(stats.hosts.items(), key=lambda h: -h[1].stored_bytes - h[1].version_bytes)
        return {"name": catalog.store.name, "stats": stats, "hosts": hosts}

    series = [
        _charted(find_runs(db, "series = ?", number, last=_CHARTED)) | {"total": total}
        for number, total in counts
    ]
    values = {
        "series": series,
        "paging": paging,
        "cache": cache,
        "runs_file": str(runs_path(visit.project.settings)),
    }
    return Screen("overview.html", values)


async def all_runs(visit: Visit) -> Screen:
    offset, series = visit.number("offset"), visit.number("series")
    runs = find_runs(visit.runs(), "series = ?", series, last=_LISTED + 1, skip=offset)[::-1]
    if not runs:
        raise NotFound("There are no such runs on record.")
    paging = offset, _LISTED, len(runs) > _LISTED
    return Screen("runs.html", {"runs": runs[:_LISTED], "paging": paging})


async def run(visit: Visit) -> Screen:
    db, number, offset = visit.runs(), visit.number("number"), visit.number("offset")
    if not (shown := last_run(db, "number = ?", number)):
        raise NotFound(f"There is no run {number} on record.")
    kind = visit.text("kind") or None
    changes = list(changes_in(db, shown, kind=kind, offset=offset, limit=_LISTED + 1))
    next_one = "number = (SELECT min(number) FROM runs WHERE series = ? AND number > ?)"
    values = {
        "run": shown,
        "earlier": last_run(db, "series = ? AND number < ?", shown.series, number),
        "later": last_run(db, next_one, shown.series, number),
        "changes": changes[:_LISTED],
        "paging": (offset, _LISTED, len(changes) > _LISTED),
    }
    return Screen("run.html", values)


async def row(visit: Visit) -> Screen:
    key, table = visit.text("key"), visit.text("table") or None
    if not (history := history_of(visit.runs(), visit.number("series"), key, table)):
        raise NotFound(f"No row of these runs has had the key {key!r}.")
    trusted = [pair for pair in history if pair[0].result == "good"] or history
    shown, paging = visit.part_of(history[::-1], _LISTED)
    values = {
        "key": key,
        "latest": trusted[-1],
        "history": shown,
        "paging": paging,
        "lines": _lines(history),
    }
    return Screen("row.html", values)


def _charted(runs: list[Run]) -> dict[str, Any]:
    ended = [run for run in runs if run.ended]
    shares = [
        {
            f"{table_name} {name}".strip(): filled / (table.rows or 1)
            for table_name, table in run.tables.items()
            for name, filled in table.fields.items()
        }
        for run in ended
    ]
    names = dict.fromkeys(name for each in reversed(shares) for name in each)
    fills = {name: [each.get(name, 0) for each in shares] for name in names}
    return {
        "runs": runs,
        "rows": charts.bars(ended, [run.row_count for run in ended]),
        "downloads": charts.bars(ended, [run.fetched for run in ended]),
        "fields": {name: charts.bars(ended, shares, top=1) for name, shares in fills.items()},
    }


def _lines(history: list[tuple[Run, Change]]) -> dict[str, list[charts.Mark]]:
    """A chart for each field whose number has changed."""
    numbers: defaultdict[str, list[tuple[Run, float]]] = defaultdict(list)
    for run, change in history:
        steady = without(change.row, run.volatile)
        for name, number in _numbers_in(steady) if change.change != "gone" else ():
            numbers[name].append((run, number))
    return {
        name: charts.points(*zip(*pairs, strict=True))
        for name, pairs in numbers.items()
        if len({number for _, number in pairs}) > 1
    }


def _numbers_in(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _numbers_in(value, f"{prefix}{name}.")
        elif (number := charts.number_in(value)) is not None:
            yield prefix + name, number
