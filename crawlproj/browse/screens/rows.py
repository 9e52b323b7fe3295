"""A table's rows, and the history of one."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from crawlproj.browse import charts
from crawlproj.browse.visit import Download, NotFound, Screen, Visit
from crawlproj.pipelines.export import export, read_target
from crawlproj.run.record.runs import Run, last_run
from crawlproj.run.tables.amounts import readings
from crawlproj.run.tables.changes import Change, history_of
from crawlproj.run.tables.choosing import RowQuery
from crawlproj.run.tables.reading import Rows, good_run_by
from crawlproj.run.tables.renames import renamed_in, with_names
from crawlproj.run.tables.values import without
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_flag

_LISTED = 50
_FORMATS = ("csv", "jsonl")


class Chart(NamedTuple):
    marks: list[charts.Mark]
    texts: list[object]  # The values as the rows have them.


async def rows(visit: Visit) -> Screen:
    asked, run = _runs(visit)
    table, chosen = _chosen_rows(visit, run)
    ids, paging = visit.part_of(chosen.ids, _LISTED)
    shown = list(chosen.with_ids(ids))
    declared = run.tables[table].columns() if table in run.tables else []
    names = dict.fromkeys([*declared, *(name for version in shown for name in version.row)])
    key = run.tables[table].key if table in run.tables else None
    values = {
        "asked": asked,
        "run": run,
        "table": table,
        "key_field": key[0] if key and len(key) == 1 else None,
        "columns": [name for name in names if name not in run.volatile],
        "versions": shown,
        "total": len(chosen.ids),
        "paging": paging,
        "formats": _FORMATS,
    }
    return Screen("rows.html", values)


async def download(visit: Visit) -> Download:
    _, run = _runs(visit)
    if (kind := visit.text("format")) not in _FORMATS:
        raise SetupError(f"The format must be one of {', '.join(_FORMATS)}.")
    table, chosen = _chosen_rows(visit, run)
    name = re.sub(r"[^\w.-]", "_", ".".join(filter(None, [run.spider, table])))[:100]
    path = Path(tempfile.mkdtemp(dir=visit.base.scratch), f"{name}.run-{run.number}.{kind}")
    excel = read_flag(visit.project.settings, "CSV_EXCEL", True)
    export(chosen, *read_target(str(path)), excel=excel)
    return Download(path)


async def row(visit: Visit) -> Screen:
    db, key, series = visit.runs, visit.text("key"), visit.number("series")
    table, kind = visit.text("table") or None, visit.text("class") or None
    history = history_of(db, series, key, table, kind)
    asked = visit.optional_run() or last_run(db, "series = ?", series)
    run = good_run_by(db, asked) if asked else None
    choice = RowQuery(key=key, kind=kind)
    namesakes = list(Rows(db, run, table, choice=choice).versions()) if run else []
    if current := next(iter(namesakes), None):  # The runs that changed it may have been pruned.
        own = current.table, current.kind
    elif history:
        own = history[-1][1].table, history[-1][1].item_class
    else:
        raise NotFound(f"No row of these runs has had the key {key!r}.")
    history = history_of(db, series, key, *own)
    by_then = [pair for pair in history if asked and pair[0].number <= asked.number]
    if asked and not current and not by_then:
        raise NotFound(f"Run {asked.number} has no row with the key {key!r}.")
    good = [pair for pair in by_then if pair[0].result == "good"]
    shown, paging = visit.part_of(history[::-1], _LISTED)
    values = {
        "key": key,
        "run": run,
        "current": current,
        "namesakes": namesakes[1:],
        "latest": (good or by_then)[-1] if by_then else (run, None),
        "table": own[0],
        "history": shown,
        "paging": paging,
        "charts": _charts(good, run if current else None),
    }
    return Screen("row.html", values)


def _runs(visit: Visit) -> tuple[Run, Run]:
    """The run that is asked for, and the good one whose rows held then."""
    db = visit.runs
    last = "series = ? AND ended NOT NULL"
    if not (asked := visit.optional_run() or last_run(db, last, visit.number("series"))):
        raise NotFound("No such run has ended yet.")
    if visit.number("series", asked.series) != asked.series:
        raise NotFound(f"Run {asked.number} is one of {asked.spider}, with other rows than these.")
    if not (run := good_run_by(db, asked)):
        raise NotFound(
            f"Run {asked.number} is {asked.result}, and no good run with its arguments is on "
            "record before it. The run's own view lists the rows that it found."
        )
    return asked, run


def _chosen_rows(visit: Visit, run: Run) -> tuple[str, Rows]:
    table = visit.text("table") or ("" if "" in run.tables else next(iter(run.tables), ""))
    if table not in run.tables and table not in Rows(visit.runs, run).tables and run.tables:
        raise NotFound(f"Run {run.number} has no table {table!r}.")
    choice = RowQuery(
        text=visit.text("search"),
        field=visit.text("field"),
        sort=visit.text("sort"),
        is_descending=bool(visit.text("down")),
        entry=visit.parsed("entry", bytes.fromhex),
    )
    return table, Rows(visit.runs, run, table, choice=choice)


def _charts(history: list[tuple[Run, Change]], until: Run | None) -> dict[str, Chart]:
    """One for each field that has changed, and can be read as numbers in only one way.

    A row that still holds in the run `until` has its last values up to there.
    """
    pairs = [(run, change) for run, change in history if change.change != "gone"]
    if not pairs:
        return {}
    runs = [run for run, _ in pairs]
    rows = []
    for place, (_, change) in enumerate(pairs):
        row = with_names(change.row, renamed_in(runs[place + 1 :], change.table))
        rows.append(dict(_flat(without(row, (until or runs[-1]).volatile))))
    if until and until.number != runs[-1].number:
        runs, rows = [*runs, until], [*rows, rows[-1]]
    found = {}
    for name in rows[-1]:
        filled = [(run, row[name]) for run, row in zip(runs, rows, strict=True) if name in row]
        texts = [text for _, text in filled]
        if len(ways := readings(texts)) == 1 and len(set(ways[0])) > 1:
            found[name] = Chart(charts.points([run for run, _ in filled], ways[0]), texts)
    return found


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
