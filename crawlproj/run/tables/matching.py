"""Finds the row of the last good run that each staged row continues.

The pairs go into `temp.links`. They decide what counts as a change, and never which rows a run has.
But where rows add up a wrong pair would end a row, so only today's key pairs two that differ.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from crawlproj.run.record.runs import Run, Table
from crawlproj.run.rows import Row, to_json
from crawlproj.run.tables.items import is_key_by_content, key_by_content
from crawlproj.run.tables.keys import is_defined, key_of
from crawlproj.run.tables.renames import Names, find_renames, with_names
from crawlproj.run.tables.values import as_stored, without

HOLDS = "old.series = :series AND old.until_run IS NULL"
UNLINKED = "old.id NOT IN (SELECT old_id FROM temp.links)"
PAIRS = """temp.links JOIN stage.items AS new ON new.rowid = links.new_id
    JOIN main.rows AS old ON old.id = links.old_id"""
_CELLS = "table_name, class, key, data, types NOT NULL"


class Candidate(NamedTuple):
    id: int
    table: str
    kind: str
    key: str
    row: Row  # Without its volatile fields.
    has_class: bool  # Version 1 recorded none.


Mark = Callable[[Candidate], object]  # Two rows match if theirs are equal, and not None.


class Matcher:
    def __init__(self, db: sqlite3.Connection, run: Run, baseline: Run | None) -> None:
        self._db, self._run, self._series = db, run, {"series": run.series}
        self._before = baseline.tables if baseline else {}
        self._old_volatile = baseline.volatile if baseline else run.volatile
        self._has_other_code = bool(baseline and baseline.code != run.code)
        self._old_classes = {kind for table in self._before.values() for kind in table.classes}
        self._homes = {kind: name for name, t in run.tables.items() for kind in t.classes}
        self.former, self.is_replaced = cache(self._former), cache(self._is_replaced)
        self._has_quoted_keys = cache(self._find_quoted_keys)
        fields = {field for table in run.tables.values() for field in table.fields}
        # Volatile fields that the items no longer have. Their loss is no change.
        self.dropped = set(self._old_volatile) - fields - set(run.volatile) if fields else set()

    @property
    def is_reshaped(self) -> bool:
        """Whether equal rows may now have another table, class or key."""
        for name, table in self._run.tables.items():
            before = self._before.get(name)
            if table.rows and (not before or before.key != table.key):
                return True
            if before and not table.key and before.filled() != table.filled():
                return True
        return self._old_volatile != self._run.volatile or bool(
            self._homes.keys() - self._old_classes
        )

    def link(self) -> None:
        db, run = self._db, self._run
        db.execute("CREATE TABLE temp.links (new_id INTEGER PRIMARY KEY, old_id INTEGER UNIQUE)")
        if not self._before:
            return
        by_key = f"""INSERT OR IGNORE INTO temp.links SELECT new.rowid, old.id
            FROM stage.items AS new CROSS JOIN main.rows AS old ON {HOLDS} AND old.key = new.key"""
        same = "new.table_name = :name AND old.table_name = :name AND old.class = new.class"
        newest = "ORDER BY old.id DESC" if run.append_only else ""  # Rows may have got one key.
        for name, table in run.tables.items():
            if name in self._before and self._before[name].key == table.key:
                db.execute(f"{by_key} WHERE {same} {newest}", self._series | {"name": name})
        if self.is_reshaped and run.append_only:
            self._link_by(self._by_values)
            self._link_by(lambda _: self.key_today, lambda _: lambda each: each.key)
            self._link_by(self._by_old_fields)
        elif self.is_reshaped:
            db.create_function("is_replaced", 1, self.is_replaced)
            is_alike = "old.data = new.data AND (old.class = new.class OR is_replaced(old.class))"
            db.execute(f"{by_key} WHERE {is_alike}", self._series)
            self._link_by(self._by_values)
            self._link_by(self._by_a_key_of_both)
        for name, table in run.tables.items():
            table.renamed = self._renamed(name)

    def leftovers(self, *, is_final: bool) -> Iterator[Candidate]:
        """The current rows that no staged row continues, in the table and class of today.

        A class that is new may have replaced another. Where a wrong guess `is_final`, the code must
        have been edited, and the new class must have all of the row's fields.
        """
        sql = f"SELECT id, {_CELLS} FROM main.rows AS old WHERE {HOLDS} AND {UNLINKED}"
        known = self._classes_on_record if self._run.append_only else self._old_classes
        for each in self._candidates(sql):
            if each.has_class and each.kind in self._homes:
                yield each._replace(table=self._homes[each.kind])
                continue
            new = [kind for kind in self._homes if not each.has_class or kind not in known]
            is_unsure = is_final and not each.kind and not self._has_other_code
            if each.has_class and (is_unsure or not self.is_replaced(each.kind)):
                new = []
            elif is_final:
                new = [kind for kind in new if each.row.keys() <= set(self._columns(kind))]
            if new:
                kind = max(new, key=lambda kind: likeness(each.row, self._columns(kind)))
                yield each._replace(table=self._homes[kind], kind=kind)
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
        joined = (table for name, table in self._before.items() if name not in self._run.tables)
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
        pairs, had = zip(old, now.key or (), strict=True), self._fields_of_leftovers[name]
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
        for table in self._before.values():
            if not table.classes.keys().isdisjoint(self._run.tables[name].classes):
                return table
        fields = self._run.tables[name].fields.keys()
        left = [table for old, table in self._before.items() if old not in self._run.tables]
        return self._before.get(name) or max(
            left, key=lambda table: len(fields & table.fields.keys()), default=Table()
        )

    def _is_replaced(self, kind: str) -> bool:
        """Whether another class may have taken its place. The code must no longer have it."""
        return kind not in self._homes and not (kind and is_defined(kind))

    def _is_edited(self, name: str) -> bool:
        has_other_key = self.former(name).key != self._run.tables[name].key
        return self._has_other_code or has_other_key or self._old_volatile != self._run.volatile

    def _columns(self, kind: str) -> list[str]:
        return self._run.tables[self._homes[kind]].classes[kind]

    def _common_fields(self, name: str) -> set[str]:
        old = (
            self._fields_of_leftovers[name] if self._run.append_only else self.former(name).filled()
        )
        return self._run.tables[name].filled() & old

    @cached_property
    def _fields_of_leftovers(self) -> defaultdict[str, set[str]]:
        """The last window may have had few of them, or none."""
        fields = defaultdict[str, set[str]](set)
        for each in self.leftovers(is_final=True):
            fields[each.table].update(each.row)
        return fields

    def _by_values(self, name: str) -> Mark | None:
        """Whatever the names of the fields that only one of the two has."""
        if self._run.append_only and not self._is_edited(name):
            return None
        common = self._common_fields(name)

        def all_values(each: Candidate) -> object:
            others = [as_stored(v) for field, v in each.row.items() if field not in common]
            return _part(each.row, common), sorted(others)

        return all_values

    def _by_a_key_of_both(self, name: str) -> Mark:
        now, before, common = self._run.tables[name], self.former(name), self._common_fields(name)
        if now.key and (now.key == before.key or common.issuperset(now.key)):
            return lambda each: key_of(each.row, now.key or ())
        if before.key and now.filled().issuperset(before.key):
            return lambda each: key_of(each.row, before.key or ())
        if now.key and before.key != []:  # The key's field has another name.
            return lambda each: each.key
        return lambda each: _part(each.row, common)

    def _by_old_fields(self, name: str) -> Mark | None:
        """For a key with a new field. The new row must have all that the old one had."""
        old_key, fields = self.former(name).key, self._fields_of_leftovers
        if not old_key or old_key == self._run.tables[name].key:
            return None
        return lambda each: _part(each.row, fields[name])

    def _link_by(
        self,
        of_old: Callable[[str], Mark | None],
        of_new: Callable[[str], Mark | None] | None = None,
    ) -> None:
        """Each gives a table's mark, or None to leave the table out."""

        def text_of(each: Candidate, marks: dict[str, Mark | None]) -> str | None:
            found = mark(each) if (mark := marks.get(each.table)) else None
            return None if found is None else json.dumps([each.kind, found], sort_keys=True)

        db, tables = self._db, self._run.tables
        old_marks = {name: of_old(name) for name in tables}
        new_marks = {name: of_new(name) for name in tables} if of_new else old_marks
        if not any(old_marks.values()):
            return
        db.execute("CREATE TABLE temp.marks (mark, id, PRIMARY KEY (mark, id)) WITHOUT ROWID")
        leftovers = self.leftovers(is_final=self._run.append_only)
        olds = ((text_of(each, old_marks), each.id) for each in leftovers)
        db.executemany("INSERT OR IGNORE INTO temp.marks VALUES (?, ?)", olds)
        unlinked = f"""SELECT rowid, {_CELLS} FROM stage.items AS new
            WHERE NOT EXISTS (SELECT 1 FROM temp.links WHERE new_id = new.rowid)"""
        for each in self._candidates(unlinked):
            sql = "SELECT mark, id FROM temp.marks WHERE mark = ? ORDER BY id DESC LIMIT 1"
            for mark, old_id in db.execute(sql, [text_of(each, new_marks)]).fetchall():
                db.execute("DELETE FROM temp.marks WHERE mark = ? AND id = ?", (mark, old_id))
                db.execute("INSERT INTO temp.links VALUES (?, ?)", (each.id, old_id))
        db.execute("DROP TABLE temp.marks")

    def _candidates(self, sql: str) -> Iterator[Candidate]:
        volatile = {*self._run.volatile, *self.dropped}
        for *place, data, has_class in self._db.execute(sql, self._series):
            yield Candidate._make([*place, without(json.loads(data), volatile), has_class])

    def _renamed(self, name: str) -> Names:
        now, before = self._run.tables[name], self.former(name)
        had = [field for field, rows in before.fields.items() if rows]
        lost = [field for field in had if field not in now.fields]
        gained = [field for field, rows in now.fields.items() if rows and field not in had]
        if self._run.append_only and lost and gained:  # A window may lack a field or a class.
            if not self._is_edited(name):
                return {}
            absent = (old for old in self.leftovers(is_final=True) if old.kind not in self._homes)
            theirs = {field for old in absent if old.table == name for field in old.row}
            lost = [field for field in lost if field not in theirs]
            gained = [field for field in gained if field not in self._fields_of_leftovers[name]]
        if not lost or not gained:
            return {}
        sql = f"SELECT old.data, new.data FROM {PAIRS} WHERE new.table_name = ?"
        pairs = ((json.loads(old), json.loads(new)) for old, new in self._db.execute(sql, [name]))
        return find_renames(pairs, lost, gained, is_edited=self._is_edited(name))


def _part(row: Row, fields: set[str]) -> Row | None:
    return {field: value for field, value in row.items() if field in fields} or None


def likeness(row: Row, columns: list[str]) -> tuple[int, int]:
    """Highest for the class that has most of the row's fields, and the fewest others."""
    return len(row.keys() & columns), -len(columns)
