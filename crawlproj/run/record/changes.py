"""The rows that runs added, changed and lost."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from crawlproj.run.record.runs import Run, as_text, find_runs, last_run
from crawlproj.run.rows import Row
from crawlproj.utils.errors import SetupError

_FILED = """SELECT new.key, new.url, old.data, new.data FROM rows AS new
    LEFT JOIN rows AS old ON old.series = new.series AND old.key = new.key AND old.good
        AND old.first_run <= :baseline AND ifnull(old.until_run > :baseline, 1)
    WHERE new.first_run = :number AND (:key IS NULL OR new.key = :key)"""
_GONE = """SELECT key, url, data, NULL FROM rows AS old
    WHERE until_run = :number AND good AND (:key IS NULL OR key = :key) AND NOT EXISTS (
        SELECT 1 FROM rows WHERE series = old.series AND key = old.key AND first_run = :number)"""


class Change(NamedTuple):
    change: Literal["added", "changed", "gone"]
    key: str
    run: int
    url: str
    row: Row  # Its filled fields: as they are now or, if it is gone, as they last were.
    fields: dict[str, tuple[Any, Any]]  # For a changed row, the old and the new values.


def changed_fields(old: Row, new: Row, volatile: Collection[str]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (old.get(name), new.get(name)) for name in old | new if name not in volatile}
    return {name: pair for name, pair in pairs.items() if repr(pair[0]) != repr(pair[1])}


def changes_in(db: sqlite3.Connection, run: Run, key: str | None = None) -> Iterator[Change]:
    """Against the last good run before it, in the order of the keys."""
    values = {"number": run.number, "baseline": run.baseline, "key": key}
    for name, url, before, after in db.execute(f"{_FILED} UNION ALL {_GONE} ORDER BY 1", values):
        old, new = json.loads(before or "{}"), json.loads(after or "{}")
        if before and after:
            fields = changed_fields(old, new, run.volatile)
            yield Change("changed", name, run.number, url, new, fields)
        else:
            yield Change("added" if after else "gone", name, run.number, url, new or old, {})


def runs_between(
    db: sqlite3.Connection,
    spider: str,
    arguments: dict[str, str] | None = None,
    since: float | None = None,
    until: float | None = None,
) -> list[Run]:
    """The last run that ended by `until` and, with `since`, the good runs that led up to it."""
    last = last_run(
        db,
        "spider = ?1 AND ended <= ifnull(?2, ended) AND arguments = ifnull(?3, arguments)",
        *(spider, until, None if arguments is None else as_text(arguments)),
    )
    if not last:
        narrowed = " that matches" if arguments is not None or until is not None else ""
        raise SetupError(f"There is no run of {spider} on record{narrowed}. See `scrapy runs`.")
    if since is None:
        return [last]
    counts = "number = ?2 OR (result = 'good' AND number < ?2)"
    return find_runs(
        db, f"series = ?1 AND ({counts}) AND ended > ?3", last.series, last.number, since
    )
