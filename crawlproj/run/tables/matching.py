"""Finds the row of the last good run that each staged row continues.

The pairs go into `temp.links`. They decide what counts as a change, and never which rows a run has.
But where rows add up a wrong pair would end a row, so only today's key pairs two that differ.
"""

import json
import sqlite3
from collections.abc import Callable

from crawlproj.run.record.runs import Run
from crawlproj.run.rows import Row
from crawlproj.run.tables.keys import key_of
from crawlproj.run.tables.renames import Names, find_renames
from crawlproj.run.tables.shapes import HOLDS, Candidate, Shapes
from crawlproj.run.tables.values import as_stored

PAIRS = """temp.links JOIN stage.items AS new ON new.rowid = links.new_id
    JOIN main.rows AS old ON old.id = links.old_id"""


Mark = Callable[[Candidate], object]  # Two rows match if theirs are equal, and not None.


class Matcher:
    def __init__(self, db: sqlite3.Connection, run: Run, shapes: Shapes) -> None:
        self._db, self._run, self._series, self._shapes = db, run, {"series": run.series}, shapes

    def link(self) -> None:
        db, run, shapes = self._db, self._run, self._shapes
        db.execute("CREATE TABLE temp.links (new_id INTEGER PRIMARY KEY, old_id INTEGER UNIQUE)")
        if not shapes.before:
            return
        by_key = f"""INSERT OR IGNORE INTO temp.links SELECT new.rowid, old.id
            FROM stage.items AS new CROSS JOIN main.rows AS old ON {HOLDS} AND old.key = new.key"""
        same = "new.table_name = :name AND old.table_name = :name AND old.class = new.class"
        newest = "ORDER BY old.id DESC" if run.append_only else ""  # Rows may have got one key.
        for name, table in run.tables.items():
            if name in shapes.before and shapes.before[name].key == table.key:
                db.execute(f"{by_key} WHERE {same} {newest}", self._series | {"name": name})
        if shapes.is_reshaped and run.append_only:
            self._link_by(self._by_values)
            self._link_by(lambda _: shapes.key_today, lambda _: lambda each: each.key)
            self._link_by(self._by_old_fields)
        elif shapes.is_reshaped:
            db.create_function("is_replaced", 1, shapes.is_replaced)
            is_alike = "old.data = new.data AND (old.class = new.class OR is_replaced(old.class))"
            db.execute(f"{by_key} WHERE {is_alike}", self._series)
            self._link_by(self._by_values)
            self._link_by(self._by_a_key_of_both)
        for name, table in run.tables.items():
            table.renamed = self._renamed(name)

    def _common_fields(self, name: str) -> set[str]:
        if self._run.append_only:
            return self._run.tables[name].filled() & self._shapes.fields_of_leftovers[name]
        return self._run.tables[name].filled() & self._shapes.former(name).filled()

    def _by_values(self, name: str) -> Mark | None:
        """Whatever the names of the fields that only one of the two has."""
        if self._run.append_only and not self._shapes.is_edited(name):
            return None
        common = self._common_fields(name)

        def all_values(each: Candidate) -> object:
            others = [as_stored(v) for field, v in each.row.items() if field not in common]
            return _part(each.row, common), sorted(others)

        return all_values

    def _by_a_key_of_both(self, name: str) -> Mark:
        now, before = self._run.tables[name], self._shapes.former(name)
        common = self._common_fields(name)
        if now.key and (now.key == before.key or common.issuperset(now.key)):
            return lambda each: key_of(each.row, now.key or ())
        if before.key and now.filled().issuperset(before.key):
            return lambda each: key_of(each.row, before.key or ())
        if now.key and before.key != []:  # The key's field has another name.
            return lambda each: each.key
        return lambda each: _part(each.row, common)

    def _by_old_fields(self, name: str) -> Mark | None:
        """For a key with a new field. The new row must have all that the old one had."""
        old_key, fields = self._shapes.former(name).key, self._shapes.fields_of_leftovers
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
        leftovers = self._shapes.leftovers(is_final=self._run.append_only)
        olds = ((text_of(each, old_marks), each.id) for each in leftovers)
        db.executemany("INSERT OR IGNORE INTO temp.marks VALUES (?, ?)", olds)
        for each in self._shapes.unlinked():
            sql = "SELECT mark, id FROM temp.marks WHERE mark = ? ORDER BY id DESC LIMIT 1"
            for mark, old_id in db.execute(sql, [text_of(each, new_marks)]).fetchall():
                db.execute("DELETE FROM temp.marks WHERE mark = ? AND id = ?", (mark, old_id))
                db.execute("INSERT INTO temp.links VALUES (?, ?)", (each.id, old_id))
        db.execute("DROP TABLE temp.marks")

    def _renamed(self, name: str) -> Names:
        shapes = self._shapes
        now, before = self._run.tables[name], shapes.former(name)
        had = [field for field, rows in before.fields.items() if rows]
        lost = [field for field in had if field not in now.fields]
        gained = [field for field, rows in now.fields.items() if rows and field not in had]
        if self._run.append_only and lost and gained:  # A window may lack a field or a class.
            if not shapes.is_edited(name):
                return {}
            olds = (old for old in shapes.leftovers(is_final=True) if old.table == name)
            theirs = {field for old in olds if old.kind not in shapes.homes for field in old.row}
            lost = [field for field in lost if field not in theirs]
            gained = [field for field in gained if field not in shapes.fields_of_leftovers[name]]
        if not lost or not gained:
            return {}
        sql = f"SELECT old.data, new.data FROM {PAIRS} WHERE new.table_name = ?"
        pairs = ((json.loads(old), json.loads(new)) for old, new in self._db.execute(sql, [name]))
        return find_renames(pairs, lost, gained, is_edited=shapes.is_edited(name))


def _part(row: Row, fields: set[str]) -> Row | None:
    return {field: value for field, value in row.items() if field in fields} or None
