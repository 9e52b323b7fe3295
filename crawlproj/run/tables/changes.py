"""The rows that runs added, changed and lost."""

import sqlite3
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from crawlproj.run.record.runs import Run, as_text, find_runs, last_run
from crawlproj.run.rows import Row
from crawlproj.utils.errors import SetupError
from crawlproj.utils.runs_file import checked, from_json

# Both parts walk the index of the keys, so that a first page of them needs no sort.
_CHANGES = """SELECT new.key, new.url, new.entry, old.data, new.data FROM rows AS new
    LEFT JOIN rows AS old ON old.series = new.series AND old.key = new.key AND old.good
        AND old.first_run <= :baseline AND ifnull(old.until_run > :baseline, 1)
    WHERE new.series = :series AND +new.first_run = :number AND {new_key}
        AND ifnull(:kind = CASE WHEN old.key IS NULL THEN 'added' ELSE 'changed' END, 1)
UNION ALL SELECT key, url, entry, data, NULL FROM rows AS old
    WHERE until_run = :number AND good AND {old_key} AND ifnull(:kind = 'gone', 1) AND NOT EXISTS (
        SELECT 1 FROM rows WHERE series = old.series AND key = old.key AND first_run = :number)
ORDER BY 1 LIMIT :limit OFFSET :offset"""
_RUNS_OF_KEY = """number IN (SELECT first_run FROM rows WHERE series = ?1 AND key = ?2
    UNION SELECT until_run FROM rows WHERE series = ?1 AND key = ?2 AND good)"""


class Change(NamedTuple):
    change: Literal["added", "changed", "gone"]
    key: str
    run: int
    url: str
    entry: bytes | None  # Its page's key in the cache.
    row: Row  # Its filled fields: as they are now or, if it is gone, as they last were.
    fields: dict[str, tuple[Any, Any]]  # For a changed row, the old and the new values.


def changed_fields(old: Row, new: Row, volatile: Collection[str]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (old.get(name), new.get(name)) for name in old | new if name not in volatile}
    return {name: pair for name, pair in pairs.items() if repr(pair[0]) != repr(pair[1])}


def changes_in(
    db: sqlite3.Connection,
    run: Run,
    key: str | None = None,
    *,
    kind: str | None = None,
    offset: int = 0,
    limit: int = -1,
) -> Iterator[Change]:
    """Against the last good run before it, in the order of the keys."""
    test = "1" if key is None else "{}.key = :key"
    sql = _CHANGES.format(new_key=test.format("new"), old_key=test.format("old"))
    values = vars(run) | {"key": key, "kind": kind, "offset": offset, "limit": limit}
    for name, url, entry, before, after in db.execute(sql, values):
        name, url, entry = checked(name, str), checked(url, str), checked(entry, bytes | None)
        old, new = from_json(before or "{}"), from_json(after or "{}")
        if before and after:
            fields = changed_fields(old, new, run.volatile)
            yield Change("changed", name, run.number, url, entry, new, fields)
        else:
            yield Change("added" if after else "gone", name, run.number, url, entry, new or old, {})


def history_of(db: sqlite3.Connection, series: int, key: str) -> list[tuple[Run, Change]]:
    """All that has happened to one row, oldest first."""
    runs = find_runs(db, _RUNS_OF_KEY, series, key)
    return [(run, change) for run in runs for change in changes_in(db, run, key)]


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
