"""The rows that runs added, changed and lost."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from crawlproj.run.record.runs import Run, Table, find_runs
from crawlproj.run.rows import Row
from crawlproj.run.tables.keys import key_of
from crawlproj.run.tables.values import without
from crawlproj.utils.runs_file import checked, from_json

# Both parts walk an index in the order of the keys, so that a first page of them needs no sort.
_CHANGES = """SELECT new.key, new.table_name, new.url, new.entry, old.data, new.data
    FROM rows AS new LEFT JOIN rows AS old ON old.id = new.previous
    WHERE new.first_run = :number AND new.is_change AND {new}
        AND ifnull(:kind = CASE WHEN new.previous IS NULL THEN 'added' ELSE 'changed' END, 1)
UNION ALL SELECT key, table_name, url, entry, data, NULL FROM rows AS old
    WHERE until_run = :number AND is_gone AND {old} AND ifnull(:kind = 'gone', 1)
ORDER BY 1 LIMIT :limit OFFSET :offset"""
# The rows that hold at the end of a span and did not at its start, and the other way round.
_NET_STEPS = (
    "CREATE TEMP TABLE net (new_id INTEGER UNIQUE, old_id INTEGER UNIQUE)",
    """WITH RECURSIVE chain (new_id, id, first_run, previous) AS (
        SELECT id, id, first_run, previous FROM rows WHERE series = :series AND good
            AND first_run > :first AND first_run <= :last AND ifnull(until_run > :last, 1)
        UNION ALL SELECT new_id, rows.id, rows.first_run, rows.previous
            FROM chain JOIN rows ON rows.id = chain.previous WHERE chain.first_run > :first)
    INSERT INTO net SELECT new_id, CASE WHEN first_run <= :first THEN id END FROM chain
    WHERE first_run <= :first OR previous IS NULL""",
    """CREATE TEMP TABLE net_old AS
    SELECT id, last_key(table_name, key, data) AS key, table_name, class FROM rows
    WHERE series = :series AND good AND first_run <= :first AND until_run > :first
        AND until_run <= :last AND NOT EXISTS (SELECT 1 FROM net WHERE old_id = rows.id)""",
    "CREATE INDEX temp.net_old_by_key ON net_old (key)",
    # A row that was gone, and came back.
    """UPDATE OR IGNORE net SET old_id = (SELECT net_old.id FROM rows CROSS JOIN net_old
        USING (table_name, class) WHERE rows.id = new_id
        AND net_old.key = last_key(table_name, rows.key, data)) WHERE old_id IS NULL""",
    "INSERT OR IGNORE INTO net SELECT NULL, id FROM net_old",
)
_NET = """SELECT * FROM (SELECT ifnull(new.key, old.key) AS key,
        ifnull(new.table_name, old.table_name) AS table_name, ifnull(new.url, old.url),
        CASE WHEN new.id THEN new.entry ELSE old.entry END, old.data, new.data
    FROM net LEFT JOIN rows AS new ON new.id = new_id LEFT JOIN rows AS old ON old.id = old_id
) AS net WHERE {} ORDER BY 1, 2"""


class Change(NamedTuple):
    change: Literal["added", "changed", "gone"]
    key: str
    run: int
    url: str
    entry: bytes | None  # Its page's key in the cache.
    row: Row  # Its filled fields: as they are now or, if it is gone, as they last were.
    fields: dict[str, tuple[Any, Any]]  # For a changed row, the old and the new values.
    table: str


def changed_fields(
    old: Row, new: Row, volatile: Collection[str], renamed: Mapping[str, str]
) -> dict[str, tuple[Any, Any]]:
    old = without({renamed.get(name, name): value for name, value in old.items()}, volatile)
    new = without(new, volatile)
    pairs = {name: (old.get(name), new.get(name)) for name in old | new}
    return {name: pair for name, pair in pairs.items() if repr(pair[0]) != repr(pair[1])}


def changes_in(
    db: sqlite3.Connection,
    run: Run,
    key: str | None = None,
    *,
    table: str | None = None,
    kind: str | None = None,
    offset: int = 0,
    limit: int = -1,
) -> Iterator[Change]:
    """Against the last good run before it, in the order of the keys."""
    test = _test_for(key, table)
    sql = _CHANGES.format(new=test.format("new"), old=test.format("old"))
    chosen = {"key": key, "table": table, "kind": kind, "offset": offset, "limit": limit}
    renamed = {name: each.renamed for name, each in run.tables.items()}
    for cells in db.execute(sql, chosen | {"number": run.number}):
        yield _change(cells, run, renamed)


def net_changes(
    db: sqlite3.Connection, runs: Sequence[Run], key: str | None = None, table: str | None = None
) -> Iterator[Change]:
    """From before the first of these good runs of one series, to the end of the last."""
    last, renamed = runs[-1], renamed_in(runs)
    span = {"series": last.series, "first": runs[0].baseline or 0, "last": last.number}

    def last_key(table: str, stored_key: str, data: str) -> str:
        """The span may have seen another key, or other names."""
        names, fields = renamed.get(table, {}), last.tables.get(table, Table()).key or ()
        found = key_of({names.get(name, name): v for name, v in from_json(data).items()}, fields)
        return stored_key if found is None else str(found)

    db.create_function("last_key", 3, last_key, deterministic=True)
    for step in _NET_STEPS:
        db.execute(step, span)
    sql = _NET.format(_test_for(key, table).format("net"))
    for cells in db.execute(sql, {"key": key, "table": table}):
        change = _change(cells, last, renamed)
        if change.fields or change.change != "changed":
            yield change
    db.execute("DROP TABLE temp.net")
    db.execute("DROP TABLE temp.net_old")


def history_of(
    db: sqlite3.Connection, series: int, key: str, table: str | None = None
) -> list[tuple[Run, Change]]:
    """All that has happened to one row, oldest first, also under the keys that it had before."""
    found = db.execute(
        """WITH RECURSIVE versions AS (
            SELECT key, first_run, until_run, previous FROM rows WHERE key = :key
                AND first_run IN (SELECT number FROM runs WHERE series = :series)
                AND table_name = ifnull(:table, table_name)
            UNION SELECT key, first_run, until_run, previous FROM rows WHERE key = :key
                AND until_run IS NULL AND series = :series
                AND table_name = ifnull(:table, table_name)
            UNION SELECT rows.key, rows.first_run, rows.until_run, rows.previous
                FROM versions JOIN rows ON rows.id = versions.previous)
        SELECT key, first_run, until_run FROM versions""",
        {"series": series, "key": key, "table": table},
    )
    keys: dict[int, str] = {}
    for name, first_run, until_run in found:
        keys[first_run] = name
        if name == key:
            keys.setdefault(until_run, key)
    return [
        (run, change)
        for run in find_runs(db, "series = ?", series)
        if run.number in keys
        for change in changes_in(db, run, keys[run.number])
        if table is None or change.table == table or table not in run.tables
    ]


def _test_for(key: str | None, table: str | None) -> str:
    tests = {"{0}.key = :key": key, "{0}.table_name = :table": table}
    return " AND ".join(test for test, value in tests.items() if value is not None) or "1"


def renamed_in(runs: Sequence[Run]) -> dict[str, dict[str, str]]:
    """For each table, the last name of each field that was renamed."""
    renamed: dict[str, dict[str, str]] = {}
    for run in runs:
        for name, table in run.tables.items():
            earlier = renamed.get(name, {}).items()
            renamed[name] = table.renamed | {old: table.renamed.get(n, n) for old, n in earlier}
    return renamed


def _change(cells: Sequence[Any], run: Run, renamed: dict[str, dict[str, str]]) -> Change:
    key, table, url = (checked(cell, str) for cell in cells[:3])
    entry, before, after = checked(cells[3], bytes | None), cells[4], cells[5]
    old, new = from_json(before or "{}"), from_json(after or "{}")
    if before and after:
        fields = changed_fields(old, new, run.volatile, renamed.get(table, {}))
        return Change("changed", key, run.number, url, entry, new, fields, table)
    return Change("added" if after else "gone", key, run.number, url, entry, new or old, {}, table)
