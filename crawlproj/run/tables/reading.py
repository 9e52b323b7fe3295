"""Reads a series' rows from the record: as of a good run, or with all their versions."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import NamedTuple

from crawlproj.run.record.runs import Run, find_runs, last_run
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables import sources
from crawlproj.run.tables.choosing import RowQuery
from crawlproj.run.tables.renames import renamed_in, with_names
from crawlproj.run.tables.values import restored, without
from crawlproj.utils.runs_file import checked, from_json

_OWN_COLUMNS = ("table", "first_run", "last_run", "valid_from", "valid_to")
_ROWS_FOR_TYPES = 1000
_CELLS = f"table_name, class, key, data, types, until_run, since, {', '.join(sources.COLUMNS)}"


class RowVersion(NamedTuple):
    table: str
    kind: str
    key: str
    row: Row  # As the item had it, with the names that its fields have in the chosen run.
    first_run: int
    until_run: int | None
    since: float
    source: sources.Source


class Rows:
    """Can be read more than once. Rows that only a bad run gave are left out."""

    def __init__(
        self,
        db: sqlite3.Connection,
        run: Run,
        table: str | None = None,
        *,
        history: bool = False,
        choice: RowQuery | None = None,
    ) -> None:
        self._db, self._run, self._history, self._choice = db, run, history, choice
        self._chosen = {"series": run.series, "number": run.number, "table": table}
        runs = find_runs(
            db, "series = ? AND result = 'good' AND number <= ?", run.series, run.number
        )
        self._runs = {each.number: each for each in runs}
        self._renaming = [r for r in runs if any(each.renamed for each in r.tables.values())]
        tables = [pair for each in runs[::-1] for pair in each.tables.items()]
        tables.sort(key=lambda pair: table not in (None, pair[0]))
        names = dict.fromkeys(name for _, each in tables for name in each.columns())
        self._order = {name: place for place, name in enumerate(names)}
        self._own = {name: f"_{name}" if name in names else name for name in _OWN_COLUMNS}
        self.time_columns = [self._own["valid_from"], self._own["valid_to"]]
        self.count = 0  # Of the last reading.
        self._renamed_since = cache(self._find_renamed_since)

    @cached_property
    def tables(self) -> list[str]:
        """Those that have rows. A class that gets a table of its own takes its past along."""
        sql = f"SELECT DISTINCT table_name {self._source()} ORDER BY 1"
        return [checked(name, str) for (name,) in self._db.execute(sql, self._chosen)]

    def versions(self, *, only_kept: bool = False) -> Iterator[RowVersion]:
        """In the order of tables, keys and time. A run has kept the rows of its lost pages."""
        if self._choice:
            yield from self.with_ids(self.ids)
            return
        last, last_id = None, None
        for *cells, number, renames in self._db.execute(
            f"""SELECT {_CELLS}, id, CASE WHEN NOT is_change THEN previous END
            {self._source()} {"AND kept_in = :number" if only_kept else ""}
            ORDER BY table_name, key, class, first_run""",
            self._chosen,
        ):
            version = self._version(cells)
            if last and renames == last_id:
                version = version._replace(first_run=last.first_run, since=last.since)
            elif last:
                yield last
            last, last_id = version, number
        if last:
            yield last

    @cached_property
    def ids(self) -> list[int]:
        """Those of the chosen rows, in the chosen order. Keys that are numbers sort as such."""
        choice = self._choice or RowQuery()
        tests = {
            "CASE WHEN moved_in <= :number THEN moved_entry ELSE entry END = :entry": choice.entry,
            "key = :key": choice.key,
            "class = :kind": choice.kind,
        }
        source = " AND ".join([self._source(), *(t for t, v in tests.items() if v is not None)])
        down = "DESC" if choice.is_descending and not choice.sort else ""
        source += f" ORDER BY CAST(key AS REAL) {down}, key {down}, class"
        given = self._chosen | choice._asdict()
        if not (choice.text or choice.sort):
            return [number for (number,) in self._db.execute(f"SELECT id {source}", given)]
        values = {}
        sql = f"SELECT id, table_name, first_run, data {source}"
        for number, table, first_run, data in self._db.execute(sql, given):
            if choice.may_match(checked(data, str)):
                row = self._renamed(from_json(data), table, first_run)
                if choice.matches(row := without(row, self._run.volatile)):
                    values[number] = row.get(choice.sort)
        return choice.in_order(values) if choice.sort else list(values)

    def with_ids(self, ids: Iterable[int]) -> Iterator[RowVersion]:
        for number in ids:
            [cells] = self._db.execute(f"SELECT {_CELLS} FROM rows WHERE id = ?", [number])
            yield self._version(cells)

    def __iter__(self) -> Iterator[Row]:
        """Our columns go around the items' fields, with `_` in front if a field has the name."""
        self.count = 0
        has_tables = self._chosen["table"] is None and (
            len(self._run.tables) > 1 or len(self.tables) > 1
        )
        for version in self.versions():
            self.count += 1
            row: Row = {self._own["table"]: version.table or self._run.spider} if has_tables else {}
            row |= version.row
            if self._history:
                end = self._runs.get(version.until_run or 0)
                row[self._own["first_run"]] = version.first_run
                row[self._own["last_run"]] = end.baseline if end else self._run.number
                row[self._own["valid_from"]] = _time(version.since)
                row[self._own["valid_to"]] = _time(end.ended or 0) if end else None
            yield row

    def columns(self) -> list[str]:
        """Those of the rows or, with no row, those that the runs had."""
        names: dict[str, object] = {}
        for row in self:
            names |= row
        names = names or dict(self._order)
        own = list(self._own.values())
        fields = self._in_order({name: None for name in names if name not in own})
        return [name for name in (own[0], *fields, *own[1:]) if name in names]

    def _source(self) -> str:
        holds = "1" if self._history else "(until_run IS NULL OR until_run > :number)"
        return f"""FROM rows WHERE series = :series AND good AND first_run <= :number AND {holds}
            AND table_name = ifnull(:table, table_name)"""

    def _version(self, cells: Sequence[object]) -> RowVersion:
        table, kind, key = (checked(cell, str) for cell in cells[:3])
        row, types, first_run = from_json(cells[3]), cells[4], checked(cells[7], int)
        if types is None:  # Version 1 kept neither types nor empty fields.
            tables = self._runs.get(first_run, self._run).tables.values()
            empty = dict.fromkeys(name for each in tables for name in each.columns())
            row = empty | restored(row, {name: self._later_types.get(name) for name in row})
        elif types:
            row = restored(row, from_json(types))
        row = self._in_order(self._renamed(row, table, first_run))
        times = checked(cells[5], int | None), checked(cells[6], float)
        source = sources.source_in(self._run.number, cells[7:])
        return RowVersion(table, kind, key, row, first_run, *times, source)

    def _renamed(self, row: Row, table: str, first_run: int) -> Row:
        return with_names(row, self._renamed_since(table, first_run))

    def _find_renamed_since(self, table: str, first_run: int) -> dict[str, str]:
        return renamed_in([run for run in self._renaming if run.number > first_run], table)

    @cached_property
    def _later_types(self) -> Row:
        """The types that the fields have had since version 1, also by their earlier names."""
        sql = "SELECT types FROM rows WHERE series = :series AND until_run IS NULL AND types != ''"
        found = self._db.execute(f"{sql} LIMIT {_ROWS_FOR_TYPES}", self._chosen)
        pairs = (pair for (types,) in found for pair in from_json(types).items())
        today = {name: types for name, types in pairs if is_filled(types)}
        runs = find_runs(self._db, "series = ? AND result = 'good'", self._run.series)
        names = (pair for table in self.tables for pair in renamed_in(runs, table).items())
        return {old: today.get(new) for old, new in names} | today

    def _in_order(self, row: Row) -> Row:
        last = len(self._order)
        return {name: row[name] for name in sorted(row, key=lambda n: self._order.get(n, last))}


def good_run_by(db: sqlite3.Connection, run: Run) -> Run | None:
    """The one whose rows held when `run` had ended."""
    return last_run(db, "series = ? AND result = 'good' AND number <= ?", run.series, run.number)


def tables_from(db: sqlite3.Connection, entry: bytes) -> list[tuple[int, str]]:
    """The series and tables that have ever had a row from the page with this key."""
    sql = "SELECT DISTINCT series, table_name FROM rows WHERE good AND ?1 IN (entry, moved_entry)"
    return db.execute(f"{sql} ORDER BY 1, 2", [entry]).fetchall()


def _time(seconds: float) -> datetime:
    try:
        return datetime.fromtimestamp(seconds, UTC)
    except (OverflowError, OSError, ValueError):
        raise sqlite3.DatabaseError(f"{seconds} is no time") from None
