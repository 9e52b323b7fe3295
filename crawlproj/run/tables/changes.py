"""The rows that runs added, changed and lost."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from crawlproj.run.record.runs import Run, Table, find_runs
from crawlproj.run.rows import Row
from crawlproj.run.tables import sources
from crawlproj.run.tables.keys import key_of
from crawlproj.run.tables.renames import Names, renamed_in, with_names
from crawlproj.run.tables.values import without
from crawlproj.utils.runs_file import checked, from_json

_NEW_SOURCE, _OLD_SOURCE = (
    ", ".join(f"{side}.{name}" for name in sources.COLUMNS) for side in ("new", "old")
)
# Both parts walk an index in the order of the keys, so that a first page of them needs no sort.
_CHANGES = f"""SELECT new.key, new.table_name, new.class, old.data, new.data, {_NEW_SOURCE}
    FROM rows AS new LEFT JOIN rows AS old ON old.id = new.previous
    WHERE new.first_run = :number AND new.is_change AND {{new}}
        AND ifnull(:kind = CASE WHEN new.previous IS NULL THEN 'added' ELSE 'changed' END, 1)
UNION ALL SELECT key, table_name, class, data, NULL, {_OLD_SOURCE} FROM rows AS old
    WHERE until_run = :number AND is_gone AND {{old}} AND ifnull(:kind = 'gone', 1)
ORDER BY 1 LIMIT :limit OFFSET :offset"""
# The rows of the last good run, with those of a later run that is not good in their place.
_HOLDS = """(series = :{0}_series AND CASE WHEN good
    THEN first_run <= :{0}_good AND ifnull(until_run > :{0}_good, 1) AND id NOT IN (
        SELECT previous FROM rows WHERE first_run = :{0}_run AND NOT good AND previous NOT NULL)
    ELSE first_run = :{0}_run END)"""
_IS_OLD, _IS_NEW = _HOLDS.format("old"), _HOLDS.format("new")
# They pair the rows that hold at only one end: by descent, or else by key.
_NET_STEPS = (
    "CREATE TEMP TABLE net (new_id INTEGER UNIQUE, old_id INTEGER UNIQUE)",
    "CREATE TEMP TABLE net_old (id INTEGER PRIMARY KEY, key, table_name, class)",
    f"""INSERT INTO net_old SELECT id, NULL, table_name, class FROM rows
    WHERE {_IS_OLD} AND NOT {_IS_NEW}""",
    f"INSERT INTO net SELECT id, NULL FROM rows WHERE {_IS_NEW} AND NOT {_IS_OLD}",
    """UPDATE OR IGNORE net SET old_id = (WITH RECURSIVE chain (id) AS (SELECT new_id
        UNION ALL SELECT previous FROM chain JOIN rows USING (id) WHERE first_run > :old_good)
        SELECT id FROM chain JOIN net_old USING (id))""",
    "DELETE FROM net_old WHERE id IN (SELECT old_id FROM net WHERE old_id NOT NULL)",
    """UPDATE net_old SET key =
        (SELECT last_key(table_name, key, data) FROM rows WHERE rows.id = net_old.id)""",
    "CREATE INDEX temp.net_old_by_key ON net_old (key)",
    """UPDATE OR IGNORE net SET old_id = (SELECT net_old.id FROM rows CROSS JOIN net_old
        USING (table_name, class) WHERE rows.id = new_id
        AND net_old.key = last_key(table_name, rows.key, data)) WHERE old_id IS NULL""",
    # Only a good run can tell that a row is gone.
    """INSERT OR IGNORE INTO net SELECT NULL, id FROM net_old JOIN rows USING (id)
    WHERE good OR :new_run = :new_good""",
)
_NET = f"""SELECT new.key, new.table_name, new.class, old.data, new.data, {_NEW_SOURCE}
    FROM net LEFT JOIN rows AS old ON old.id = old_id
    JOIN rows AS new ON new.id = new_id WHERE {{new}}
UNION ALL SELECT key, table_name, class, data, NULL, {_OLD_SOURCE}
    FROM net JOIN rows AS old ON old.id = old_id WHERE new_id IS NULL AND {{old}}
ORDER BY 1, 2"""


class Change(NamedTuple):
    change: Literal["added", "changed", "gone"]
    key: str
    run: int
    source: sources.Source
    row: Row  # Its filled fields: as they are now or, if it is gone, as they last were.
    fields: dict[str, tuple[Any, Any]]  # For a changed row, the old and the new values.
    table: str
    item_class: str


def changed_fields(
    old: Row, new: Row, volatile: Collection[str], renamed: Mapping[str, str]
) -> dict[str, tuple[Any, Any]]:
    old = without(with_names(old, renamed), volatile)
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
    renamed = partial(renamed_in, [run])
    for cells in db.execute(sql, chosen | {"number": run.number}):
        yield _change(cells, run, run.baseline or 0, renamed)


def net_changes(
    db: sqlite3.Connection, runs: Sequence[Run], key: str | None = None, table: str | None = None
) -> Iterator[Change]:
    """From before the first of these good runs of one series, to the end of the last."""
    start = runs[0].baseline or 0
    return _between(db, (runs[0].series, start, start), runs[-1], runs, key, table)


def changes_between(db: sqlite3.Connection, old: Run, new: Run) -> Iterator[Change]:
    """Of any two runs. One that is not good counts as having the rows that it did not find."""
    span = "series = ? AND number > ? AND (number = ?3 OR number < ?3 AND result = 'good')"
    runs = find_runs(db, span, new.series, old.number, new.number)
    return _between(db, _state_of(old), new, runs, None, None)


def _state_of(run: Run) -> tuple[int, int, int]:
    """Its series, its number, and that of the good run whose rows held at its end."""
    return run.series, run.number, run.number if run.result == "good" else run.baseline or 0


def _between(
    db: sqlite3.Connection,
    start: tuple[int, int, int],
    last: Run,
    runs: Sequence[Run],
    key: str | None,
    table: str | None,
) -> Iterator[Change]:
    names = [f"{side}_{name}" for side in ("old", "new") for name in ("series", "run", "good")]
    span = dict(zip(names, (*start, *_state_of(last)), strict=True))
    renamed = cache(partial(renamed_in, runs))

    def last_key(table: str, stored_key: str, data: str) -> str:
        """The span may have seen another key, or other names."""
        fields = last.tables.get(table, Table()).key or ()
        found = key_of(with_names(from_json(data), renamed(table)), fields)
        return stored_key if found is None else str(found)

    db.create_function("last_key", 3, last_key, deterministic=True)
    for step in _NET_STEPS:
        db.execute(step, span)
    test = _test_for(key, table)
    sql = _NET.format(new=test.format("new"), old=test.format("old"))
    for cells in db.execute(sql, {"key": key, "table": table}):
        change = _change(cells, last, start[1], renamed)
        if change.fields or change.change != "changed":
            yield change
    db.execute("DROP TABLE temp.net")
    db.execute("DROP TABLE temp.net_old")


def history_of(
    db: sqlite3.Connection, series: int, key: str, table: str | None = None, kind: str | None = None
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
        if kind is None or change.item_class == kind or not _has_class(run, kind)
    ]


def _has_class(run: Run, kind: str) -> bool:
    return any(kind in table.classes for table in run.tables.values())


def _test_for(key: str | None, table: str | None) -> str:
    """A key that is one date or decimal is on record in quotes."""
    tests = {"""{0}.key IN (:key, '"' || :key || '"')""": key, "{0}.table_name = :table": table}
    return " AND ".join(test for test, value in tests.items() if value is not None) or "1"


def _change(
    cells: Sequence[Any], run: Run, earlier: int, renamed: Callable[[str], Names]
) -> Change:
    """A row that is gone has its source in the run `earlier`."""
    key, table, kind = (checked(cell, str) for cell in cells[:3])
    before, after = cells[3:5]
    old, new = from_json(before or "{}"), from_json(after or "{}")
    source = sources.source_in(run.number if after else earlier, cells[5:])
    order = dict.fromkeys(run.tables[table].columns() if table in run.tables else ())
    row = _in_order(new if after else old, order)
    if before and after:
        fields = _in_order(changed_fields(old, new, run.volatile, renamed(table)), order)
        return Change("changed", key, run.number, source, row, fields, table, kind)
    return Change("added" if after else "gone", key, run.number, source, row, {}, table, kind)


def _in_order(values: dict[str, Any], order: dict[str, None]) -> dict[str, Any]:
    return {name: values[name] for name in order | values if name in values}
