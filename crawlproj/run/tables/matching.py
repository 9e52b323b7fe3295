"""Finds the row of the last good run that each staged row continues.

The pairs go into `temp.links`. They decide what counts as a change, and never which rows a run has.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from crawlproj.run.record.runs import Run, Table
from crawlproj.run.rows import Row
from crawlproj.run.tables.keys import is_defined, key_of
from crawlproj.run.tables.values import as_stored, without

HOLDS = "old.series = :series AND old.until_run IS NULL"
UNLINKED = "old.id NOT IN (SELECT old_id FROM temp.links)"
PAIRS = """temp.links JOIN stage.items AS new ON new.rowid = links.new_id
    JOIN main.rows AS old ON old.id = links.old_id"""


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
        self._has_other_volatile = bool(baseline and baseline.volatile != run.volatile)
        self._old_classes = {kind for table in self._before.values() for kind in table.classes}
        self._homes = {kind: name for name, t in run.tables.items() for kind in t.classes}

    def former(self, name: str) -> Table | None:
        """The table that held the rows of this one."""
        for table in self._before.values():
            if not table.classes.keys().isdisjoint(self._run.tables[name].classes):
                return table
        fields = self._run.tables[name].fields.keys()
        left = [table for old, table in self._before.items() if old not in self._run.tables]
        return self._before.get(name) or max(
            left, key=lambda table: len(fields & table.fields.keys()), default=None
        )

    @property
    def is_reshaped(self) -> bool:
        """Whether equal rows may now have another table, class or key."""
        for name, table in self._run.tables.items():
            before = self._before.get(name)
            if table.rows and (not before or before.key != table.key):
                return True
            if before and not table.key and before.filled() != table.filled():
                return True
        return self._has_other_volatile or not self._homes.keys() <= self._old_classes

    def link(self) -> None:
        db = self._db
        db.execute("CREATE TABLE temp.links (new_id INTEGER PRIMARY KEY, old_id INTEGER UNIQUE)")
        if not self._before:
            return
        by_key = f"""INSERT OR IGNORE INTO temp.links SELECT new.rowid, old.id
            FROM stage.items AS new CROSS JOIN main.rows AS old ON {HOLDS} AND old.key = new.key"""
        for name, table in self._run.tables.items():
            if name in self._before and self._before[name].key == table.key:
                same = "new.table_name = :name AND old.table_name = :name AND old.class = new.class"
                db.execute(f"{by_key} WHERE {same}", self._series | {"name": name})
        if self.is_reshaped:
            if not self._run.append_only:
                db.execute(f"{by_key} WHERE old.data = new.data", self._series)
            marks = {name: self._marks(name) for name in self._run.tables}
            for step in range(2):
                self._link_by({name: pair[step] for name, pair in marks.items()})
        for name, table in self._run.tables.items():
            table.renamed = self._renamed(name)

    def leftovers(self, *, is_final: bool) -> Iterator[Candidate]:
        """The current rows that no staged row continues, in the table and class of today.

        A class that is new may be one that had another name. Where a wrong guess `is_final`, the
        old class must be gone from the code, and the new one must have all of the row's fields.
        """
        sql = "SELECT id, table_name, class, key, data, types NOT NULL FROM main.rows AS old"
        for each in self._candidates(f"{sql} WHERE {HOLDS} AND {UNLINKED}"):
            if each.has_class and each.kind in self._homes:
                yield each._replace(table=self._homes[each.kind])
                continue
            new = [k for k in self._homes if not each.has_class or k not in self._old_classes]
            if is_final and each.has_class and is_defined(each.kind):
                new = []
            elif is_final:
                new = [kind for kind in new if each.row.keys() <= set(self._columns(kind))]
            if new:
                kind = max(new, key=lambda kind: likeness(each.row, self._columns(kind)))
                yield each._replace(table=self._homes[kind], kind=kind)
            else:
                yield each

    def _columns(self, kind: str) -> list[str]:
        return self._run.tables[self._homes[kind]].classes[kind]

    def _marks(self, name: str) -> tuple[Mark, Mark]:
        """Rows match by equal values, whatever the fields' names, and then by a key of both."""
        now, before = self._run.tables[name], self.former(name) or Table()
        common = now.filled() & before.filled()

        def shared_part(each: Candidate) -> Row | None:
            return {field: v for field, v in each.row.items() if field in common} or None

        def all_values(each: Candidate) -> object:
            others = [as_stored(v) for field, v in each.row.items() if field not in common]
            return shared_part(each), sorted(others)

        if now.key and (now.key == before.key or common.issuperset(now.key)):
            return all_values, lambda each: key_of(each.row, now.key or ())
        if before.key and now.filled().issuperset(before.key):
            return all_values, lambda each: key_of(each.row, before.key or ())
        if now.key and before.key != []:  # The key's field has another name.
            return all_values, lambda each: each.key
        # A wrong pair would cost a row, where rows add up.
        return all_values, (lambda _: None) if self._run.append_only else shared_part

    def _link_by(self, marks: dict[str, Mark]) -> None:
        def text_of(each: Candidate) -> str | None:
            mark = marks[each.table](each) if each.table in marks else None
            return None if mark is None else json.dumps([each.kind, mark], sort_keys=True)

        db = self._db
        db.execute("CREATE TABLE temp.marks (mark, id, PRIMARY KEY (mark, id)) WITHOUT ROWID")
        olds = ((text_of(each), each.id) for each in self.leftovers(is_final=self._run.append_only))
        db.executemany("INSERT OR IGNORE INTO temp.marks VALUES (?, ?)", olds)
        unlinked = """SELECT rowid, table_name, class, key, data, 1 FROM stage.items AS new
            WHERE NOT EXISTS (SELECT 1 FROM temp.links WHERE new_id = new.rowid)"""
        for each in self._candidates(unlinked):
            sql = "SELECT mark, id FROM temp.marks WHERE mark = ? LIMIT 1"
            for mark, old_id in db.execute(sql, [text_of(each)]).fetchall():
                db.execute("DELETE FROM temp.marks WHERE mark = ? AND id = ?", (mark, old_id))
                db.execute("INSERT INTO temp.links VALUES (?, ?)", (each.id, old_id))
        db.execute("DROP TABLE temp.marks")

    def _candidates(self, sql: str) -> Iterator[Candidate]:
        for *place, data, has_class in self._db.execute(sql, self._series):
            row = without(json.loads(data), self._run.volatile)
            yield Candidate._make([*place, row, has_class])

    def _renamed(self, name: str) -> dict[str, str]:
        """A field that has gone is renamed if a new one has its value in most of the rows."""
        now, before = self._run.tables[name], self.former(name) or Table()
        lost, gained = before.filled() - now.fields.keys(), now.filled() - before.filled()
        if not lost or not gained:
            return {}
        had: Counter[str] = Counter()
        equal: Counter[tuple[str, str]] = Counter()
        sql = f"SELECT old.data, new.data FROM {PAIRS} WHERE new.table_name = ?"
        for texts in self._db.execute(sql, [name]):
            old, new = map(json.loads, texts)
            had.update(lost & old.keys())
            pairs = product(sorted(lost & old.keys()), sorted(gained & new.keys()))
            equal.update(pair for pair in pairs if old[pair[0]] == new[pair[1]])
        renamed: dict[str, str] = {}
        for (field, new_name), rows in equal.most_common():
            if rows * 2 > had[field] and field not in renamed and new_name not in renamed.values():
                renamed[field] = new_name
        return renamed


def likeness(row: Row, columns: list[str]) -> tuple[int, int]:
    """Highest for the class that has most of the row's fields, and the fewest others."""
    return len(row.keys() & columns), -len(columns)
