"""Keeps one row for each table, class and key in SQLite, whatever the order of the items."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Sequence
from typing import Any

from crawlproj.utils.text import count, differing, printable

_SAME = "table_name = new.table_name AND class = new.class AND key = new.key"


class Items:
    """A row is its table, class, key, rank and data, and then its values of `more_columns`."""

    def __init__(
        self, db: sqlite3.Connection, schema: str = "main", more_columns: Sequence[str] = ()
    ) -> None:
        self._db, self._schema, self._has_added = db, schema, False
        columns = ["table_name", "class", "key TEXT", "rank", "data", *more_columns]
        self._into = f"INTO {schema}.items VALUES ({', '.join('?' * len(columns))})"
        for table in (
            f"items ({', '.join(columns)}, UNIQUE (table_name, key, class))",
            "rivals (table_name, class, key, rank, data, UNIQUE (table_name, key, class, rank))",
            "repeats (table_name, class, key, copies, UNIQUE (table_name, key, class))",
        ):
            db.execute(f"CREATE TABLE IF NOT EXISTS {schema}.{table}")
        db.execute(
            f"""CREATE TRIGGER IF NOT EXISTS {schema}.keep_highest BEFORE INSERT ON items BEGIN
            INSERT OR IGNORE INTO rivals SELECT table_name, class, key, min(rank, new.rank),
                CASE WHEN rank < new.rank THEN data ELSE new.data END
                FROM items WHERE {_SAME} AND rank != new.rank;
            SELECT RAISE(IGNORE) FROM items WHERE {_SAME} AND rank > new.rank; END"""
        )

    def take_over(self, columns: str, source: str) -> None:
        """Version 1 kept no class. Its rows are taken to have that of the next item."""
        self._db.execute(
            f"INSERT INTO {self._schema}.items "
            f"SELECT '', '', key, NULL, {columns} FROM {source} ORDER BY rowid"
        )

    def add(self, rows: Sequence[Sequence[Any]]) -> int:
        """Return how many were not outranked. Rows whose key is None all stay."""
        if rows:
            self._classify(rows[0][1])
        return self._db.executemany(f"INSERT OR REPLACE {self._into}", rows).rowcount

    def add_counted(self, row: Sequence[Any]) -> str:
        """Return its key, which ends with `-2` or more if the row is a repeat."""
        key: str = row[2]
        self._classify(row[1])
        if not self._db.execute(f"INSERT OR IGNORE {self._into}", row).rowcount:
            self._db.execute(
                f"INSERT INTO {self._schema}.repeats VALUES (?, ?, ?, 2) "
                "ON CONFLICT (table_name, key, class) DO UPDATE SET copies = copies + 1",
                row[:3],
            )
            [(copies,)] = self._db.execute(
                f"SELECT copies FROM {self._schema}.repeats "
                "WHERE table_name = ? AND class = ? AND key = ?",
                row[:3],
            )
            key = f"{key}-{copies}"
            self.add([(*row[:2], key, *row[3:])])
        return key

    def rivalry(self) -> list[str]:
        """The summary's lines on the rows that lost their place to a different one."""
        [(number,)] = self._db.execute(f"SELECT count(*) FROM {self._schema}.rivals")
        if not number:
            return []
        [(table, key, *texts)] = self._db.execute(
            f"""SELECT table_name, key, items.data, rivals.data FROM {self._schema}.rivals
            JOIN {self._schema}.items USING (table_name, class, key)
            ORDER BY table_name, key, class, rivals.rank LIMIT 1"""
        )
        kept, lost = map(json.loads, texts)
        pairs = {
            name: differing(kept.get(name), lost.get(name))
            for name in kept | lost
            if kept.get(name) != lost.get(name)
        }
        shown = [f"{name} is {one} and {other}" for name, (one, other) in pairs.items()]
        whose = f"{table} {key}" if table else key
        return [
            f"{count(number, 'row')} left out, for sharing a key with a different row. "
            "To keep them all, give item_key more fields.",
            printable(f"  With the key {whose}: {'; '.join(shown[:3])}"),
        ]

    def _classify(self, kind: str) -> None:
        if not self._has_added:
            self._has_added = True
            sql = f"UPDATE OR IGNORE {self._schema}.items SET class = ? WHERE rank IS NULL"
            self._db.execute(sql, [kind])


def key_by_content(steady: str) -> str:
    """For a row with no key. `steady` is its JSON, without the volatile fields."""
    return "#" + hashlib.sha256(steady.encode(errors="backslashreplace")).hexdigest()[:20]


def is_key_by_content(key: str) -> bool:
    return bool(re.fullmatch(r"#[0-9a-f]{20}(-\d+)?", key))
