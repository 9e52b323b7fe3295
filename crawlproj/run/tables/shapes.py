"""Tells which table, class and key the recorded rows have under today's spider."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from crawlproj.run.record.runs import Run, Table
from crawlproj.run.rows import Row, to_json
from crawlproj.run.tables.items import is_key_by_content, key_by_content
from crawlproj.run.tables.keys import is_defined, key_of
from crawlproj.run.tables.renames import with_names
from crawlproj.run.tables.values import as_stored, without

HOLDS = "old.series = :series AND old.until_run IS NULL"
UNLINKED = "old.id NOT IN (SELECT old_id FROM temp.links)"
_CELLS = "table_name, class, key, data, types NOT NULL"


class Candidate(NamedTuple):
    id: int
    table: str
    kind: str
    key: str
    row: Row  # Without its volatile fields.
    has_class: bool  # Version 1 recorded none.


class Shapes:
    """The tables of a run, beside those of the last good one."""

    def __init__(self, db: sqlite3.Connection, run: Run, baseline: Run | None) -> None:
        self._db, self._run, self._series = db, run, {"series": run.series}
        self.before = baseline.tables if baseline else {}
        self._old_volatile = baseline.volatile if baseline else run.volatile
        self._has_other_code = bool(baseline and baseline.code != run.code)
        self._old_classes = {kind for table in self.before.values() for kind in table.classes}
        self.homes = {kind: name for name, t in run.tables.items() for kind in t.classes}
        self.former, self.is_replaced = cache(self._former), cache(self._is_replaced)
        self._has_quoted_keys = cache(self._find_quoted_keys)
        fields = {field for table in run.tables.values() for field in table.fields}
        # Volatile fields that the items no longer have. Their loss is no change.
        self.dropped = set(self._old_volatile) - fields - set(run.volatile) if fields else set()

    @property
    def is_reshaped(self) -> bool:
        """Whether equal rows may now have another table, class or key."""
        for name, table in self._run.tables.items():
            before = self.before.get(name)
            if table.rows and (not before or before.key != table.key):
                return True
            if before and not table.key and before.filled() != table.filled():
                return True
        has_new_class = not self.homes.keys() <= self._old_classes
        return has_new_class or self._old_volatile != self._run.volatile

    def leftovers(self, *, is_final: bool) -> Iterator[Candidate]:
        """The current rows that no staged row continues, in the table and class of today.

        A class that is new may have replaced another. Where a wrong guess `is_final`, the code must
        have been edited, and the new class must have all of the row's fields.
        """
        sql = f"SELECT id, {_CELLS} FROM main.rows AS old WHERE {HOLDS} AND {UNLINKED}"
        known = self._classes_on_record if self._run.append_only else self._old_classes
        for each in self._candidates(sql):
            if each.has_class and each.kind in self.homes:
                yield each._replace(table=self.homes[each.kind])
                continue
            new = [kind for kind in self.homes if not each.has_class or kind not in known]
            is_unsure = is_final and not each.kind and not self._has_other_code
            if each.has_class and (is_unsure or not self.is_replaced(each.kind)):
                new = []
            elif is_final:
                new = [kind for kind in new if each.row.keys() <= set(self._columns(kind))]
            if new:
                kind = max(new, key=lambda kind: likeness(each.row, self._columns(kind)))
                yield each._replace(table=self.homes[kind], kind=kind)
            else:
                yield each

    def key_today(self, old: Candidate) -> str:
        """The key that a leftover would have if this run had given it."""
        now, before = self._run.tables[old.table], self.former(old.table)
        row = with_names(old.row, now.renamed)
        if not now.key:
            repeat = old.key[21:] if is_key_by_content(old.key) else ""
            return key_by_content(as_stored(row)) + repeat
        lacks_a_field = any(key_of(row, [field]) is None for field in now.key)
        joined = (table for name, table in self.before.items() if name not in self._run.tables)
        is_same = all(table.key == now.key for table in (before, *joined))
        if is_same or (lacks_a_field and self._has_renamed_key(old.table)):
            return old.key
        if (key := key_of(row, now.key)) is None:  # Its old key may be a new row's.
            return key_by_content(as_stored(row))
        return to_json(key) if self._has_quoted_keys(old.table) else str(key)

    def _has_renamed_key(self, name: str) -> bool:
        """Whether no item has the key's old field, and no old row has its new one."""
        now, old = self._run.tables[name], self.former(name).key
        if old is None or len(old) != len(now.key or ()):
            return old is None  # Version 1 did not record its key.
        pairs, had = zip(old, now.key or (), strict=True), self.fields_of_leftovers[name]
        return all(a == b or (a not in now.fields and b not in had) for a, b in pairs)

    def _find_quoted_keys(self, name: str) -> bool:
        """A key that is one date or the like has quotes, which its value in the row lacks."""
        sql = "SELECT key, data FROM stage.items WHERE table_name = ? AND key LIKE '\"%' LIMIT 1"
        found, fields = self._db.execute(sql, [name]).fetchall(), self._run.tables[name].key or ()
        return any(key == to_json(key_of(json.loads(data), fields)) for key, data in found)

    @cached_property
    def _classes_on_record(self) -> set[str]:
        sql = f"SELECT DISTINCT class FROM main.rows AS old WHERE {HOLDS} AND types NOT NULL"
        return {kind for (kind,) in self._db.execute(sql, self._series)}

    def _former(self, name: str) -> Table:
        """The table that held the rows of this one."""
        for table in self.before.values():
            if not table.classes.keys().isdisjoint(self._run.tables[name].classes):
                return table
        fields = self._run.tables[name].fields.keys()
        left = [table for old, table in self.before.items() if old not in self._run.tables]
        return self.before.get(name) or max(
            left, key=lambda table: len(fields & table.fields.keys()), default=Table()
        )

    def _is_replaced(self, kind: str) -> bool:
        """Whether another class may have taken its place. The code must no longer have it."""
        return kind not in self.homes and not (kind and is_defined(kind))

    def is_edited(self, name: str) -> bool:
        has_other_key = self.former(name).key != self._run.tables[name].key
        return self._has_other_code or has_other_key or self._old_volatile != self._run.volatile

    def _columns(self, kind: str) -> list[str]:
        return self._run.tables[self.homes[kind]].classes[kind]

    @cached_property
    def fields_of_leftovers(self) -> defaultdict[str, set[str]]:
        """The last window may have had few of them, or none."""
        fields = defaultdict[str, set[str]](set)
        for each in self.leftovers(is_final=True):
            fields[each.table].update(each.row)
        return fields

    def _candidates(self, sql: str) -> Iterator[Candidate]:
        volatile = {*self._run.volatile, *self.dropped}
        for *place, data, has_class in self._db.execute(sql, self._series):
            yield Candidate._make([*place, without(json.loads(data), volatile), has_class])

    def unlinked(self) -> Iterator[Candidate]:
        """The staged rows that continue none so far."""
        sql = f"""SELECT rowid, {_CELLS} FROM stage.items AS new
            WHERE NOT EXISTS (SELECT 1 FROM temp.links WHERE new_id = new.rowid)"""
        return self._candidates(sql)


def likeness(row: Row, columns: list[str]) -> tuple[int, int]:
    """Highest for the class that has most of the row's fields, and the fewest others."""
    return len(row.keys() & columns), -len(columns)
