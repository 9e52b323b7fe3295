"""Holds a CSV's rows until the crawl's end, when all of its columns are known."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from crawlproj.run.tables.items import Items
from crawlproj.run.tables.keys import MAIN_TABLE, Kind
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import storable

_VERSION = 2
_BUFFERED_ROWS = 500
_BUFFERED_SIZE = 4_000_000
as_text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Spool:
    """The rows of each table, on disk. Several processes can share a spool that has a path."""

    def __init__(self, path: Path | None, *, is_scratch: bool = False) -> None:
        """A scratch file need not outlast a crash."""
        self._path = path
        self._buffer: list[tuple[str, str, str | None, int, str]] = []
        self._buffered_size = 0
        self._columns: dict[str, dict[str, None]] = {}
        # With no name, SQLite makes a temporary file that even a killed process doesn't leave.
        self._db = sqlite3.connect(path or "", timeout=600, isolation_level=None)
        if is_scratch:
            self._db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        with self.locked():
            self._db.execute("CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value)")
            self.remember("version", _VERSION)
            if (version := self.fact("version")) not in (1, _VERSION):
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS names (table_name, name, UNIQUE (table_name, name))"
            )
            self.items = Items(self._db)
            if version == 1:
                self._migrate()
            self.remember("id", uuid.uuid4().hex)
        self.id = str(self.fact("id"))

    def add(self, kind: Kind, key: object, rank: int, cells: dict[str, str]) -> None:
        """Of the rows of one class and key, the one of the highest rank stays."""
        self.add_text(kind, key, rank, cells, as_text(cells))

    def add_text(self, kind: Kind, key: object, rank: int, row: dict[str, Any], text: str) -> None:
        """`text` has the row's cells, as `as_text` gives them."""
        columns = self._columns.setdefault(kind.table, {})
        if not row.keys() <= columns.keys():
            columns.update(dict.fromkeys(row))
        stored_key = None if key is None else storable(str(key))
        self._buffer.append((kind.table, kind.name, stored_key, rank, text))
        self._buffered_size += len(text)
        if len(self._buffer) >= _BUFFERED_ROWS or self._buffered_size > _BUFFERED_SIZE:
            self.flush()

    def flush(self) -> None:
        if self._buffer:
            with self.locked():
                for table, columns in self._columns.items():
                    names = [(table, as_text(name)) for name in columns]
                    self._db.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", names)
                self.items.add(self._buffer)
            self._buffer, self._buffered_size = [], 0

    def tables(self) -> dict[str, int]:
        """With their numbers of rows."""
        return dict(self._db.execute("SELECT table_name, count(*) FROM items GROUP BY 1"))

    def columns(self, table: str = MAIN_TABLE) -> list[str]:
        sql = "SELECT name FROM names WHERE table_name = ? ORDER BY rowid"
        return [json.loads(name) for (name,) in self._db.execute(sql, [table])]

    def rows(self, table: str = MAIN_TABLE) -> Iterator[tuple[str | None, dict[str, str]]]:
        """In the order of their keys, so that the same rows always make the same file."""
        sql = "SELECT key, data FROM items WHERE table_name = ? ORDER BY key, class, rowid"
        for key, cells in self._db.execute(sql, [table]):
            yield key, json.loads(cells)

    def fact(self, name: str) -> object:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def remember(self, name: str, value: object) -> None:
        """Store a fact, unless another process has."""
        self._db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, value))

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _migrate(self) -> None:
        self.items.take_over("cells", "rows")
        for statement in (
            "INSERT INTO names SELECT '', name FROM columns ORDER BY rowid",
            "DROP TABLE rows",
            "DROP TABLE columns",
            f"UPDATE facts SET value = {_VERSION} WHERE name = 'version'",
        ):
            self._db.execute(statement)

    def close(self, *, delete: bool = False) -> None:
        self._db.close()
        if delete and self._path:
            with suppress(OSError):
                self._path.unlink()
