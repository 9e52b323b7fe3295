"""Reads a series' rows from the record: as of a good run, or with all their versions."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from crawlproj.run.record.runs import Run, find_runs
from crawlproj.run.rows import Row
from crawlproj.run.tables.values import restored
from crawlproj.utils.runs_file import checked, from_json

_OWN_COLUMNS = ("table", "first_run", "last_run", "valid_from", "valid_to")


class Version(NamedTuple):
    table: str
    key: str
    row: Row  # As the item had it, with its fields in their order.
    first_run: int
    until_run: int | None
    since: float


class Rows:
    """Can be read more than once. Rows that only a bad run gave are left out."""

    def __init__(
        self, db: sqlite3.Connection, run: Run, table: str | None = None, *, history: bool = False
    ) -> None:
        self._db, self._run, self._table, self._history = db, run, table, history
        runs = find_runs(
            db, "series = ? AND result = 'good' AND number <= ?", run.series, run.number
        )
        self._runs = {each.number: each for each in runs}
        self.tables = list(dict.fromkeys(name for each in runs[::-1] for name in each.tables))
        tables = [t for each in runs[::-1] for n, t in each.tables.items() if table in (None, n)]
        names = dict.fromkeys(name for each in tables for name in each.columns())
        self._order = {name: place for place, name in enumerate(names)}
        self._has_tables = table is None and len(self.tables if history else run.tables) > 1
        self._own = {name: f"_{name}" if name in names else name for name in _OWN_COLUMNS}
        self.time_columns = [self._own["valid_from"], self._own["valid_to"]]
        self.count = 0  # Of the last reading.

    def versions(self) -> Iterator[Version]:
        """In the order of tables, keys and time."""
        holds = "1" if self._history else "(until_run IS NULL OR until_run > :number)"
        for table, key, data, types, first_run, until_run, since in self._db.execute(
            f"""SELECT table_name, key, data, types, first_run, until_run, since FROM rows
            WHERE series = :series AND good AND first_run <= :number AND {holds}
                AND table_name = ifnull(:table, table_name)
            ORDER BY table_name, key, class, first_run""",
            {"series": self._run.series, "number": self._run.number, "table": self._table},
        ):
            yield Version(
                checked(table, str),
                checked(key, str),
                self._row(data, types, first_run),
                checked(first_run, int),
                checked(until_run, int | None),
                checked(since, float),
            )

    def __iter__(self) -> Iterator[Row]:
        """Our columns go around the items' fields, with `_` in front if a field has the name."""
        self.count = 0
        for version in self.versions():
            self.count += 1
            row: Row = {self._own["table"]: version.table} if self._has_tables else {}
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

    def _row(self, data: object, types: object, first_run: int) -> Row:
        if types is None:  # Version 1 kept neither types nor empty fields.
            tables = self._runs.get(first_run, self._run).tables.values()
            empty = dict.fromkeys(name for table in tables for name in table.columns())
            return self._in_order(empty | from_json(data))
        row = from_json(data)
        return self._in_order(restored(row, from_json(types)) if types else row)

    def _in_order(self, row: Row) -> Row:
        last = len(self._order)
        return {name: row[name] for name in sorted(row, key=lambda n: self._order.get(n, last))}


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
