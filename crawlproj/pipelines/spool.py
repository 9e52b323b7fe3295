"""Holds a CSV's rows until the crawl's end, when all of its columns are known."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import storable

_VERSION = 1
_BUFFERED_ROWS = 500
_BUFFERED_SIZE = 4_000_000
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Spool:
    """One row for each key, on disk. Several processes can share a spool that has a path."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._buffer: list[tuple[str | None, str]] = []
        self._buffered_size = 0
        self._columns: dict[str, None] = {}
        # With no name, SQLite makes a temporary file that even a killed process doesn't leave.
        self._db = sqlite3.connect(path or "", timeout=600, isolation_level=None)
        with self.locked():
            self._db.execute("CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value)")
            self.remember("version", _VERSION)
            if self.fact("version") != _VERSION:
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            self._db.execute("CREATE TABLE IF NOT EXISTS columns (name TEXT UNIQUE)")
            self._db.execute("CREATE TABLE IF NOT EXISTS rows (key TEXT UNIQUE, cells TEXT)")
            self.remember("id", uuid.uuid4().hex)
        self.id = str(self.fact("id"))

    def add(self, key: str | None, cells: dict[str, str]) -> None:
        """A row replaces an earlier one with its key. Rows with no key all stay."""
        if not cells.keys() <= self._columns.keys():
            self._columns.update(dict.fromkeys(cells))
        text = _to_json(cells)
        self._buffer.append((key and storable(key), text))
        self._buffered_size += len(text)
        if len(self._buffer) >= _BUFFERED_ROWS or self._buffered_size > _BUFFERED_SIZE:
            self.flush()

    def flush(self) -> None:
        if self._buffer:
            with self.locked():
                names = [(_to_json(name),) for name in self._columns]
                self._db.executemany("INSERT OR IGNORE INTO columns VALUES (?)", names)
                self._db.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", self._buffer)
            self._buffer, self._buffered_size = [], 0

    def columns(self) -> list[str]:
        return [
            json.loads(n) for (n,) in self._db.execute("SELECT name FROM columns ORDER BY rowid")
        ]

    def rows(self) -> Iterator[tuple[str | None, dict[str, str]]]:
        """In the order of their keys, so that the same rows always make the same file."""
        for key, cells in self._db.execute("SELECT key, cells FROM rows ORDER BY key, rowid"):
            yield key, json.loads(cells)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM rows").fetchone()[0])

    def fact(self, name: str) -> object:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def remember(self, name: str, value: object) -> None:
        """Store a fact, unless another process has."""
        self._db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, value))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def close(self, *, delete: bool = False) -> None:
        self._db.close()
        if delete and self._path:
            with suppress(OSError):
                self._path.unlink()
