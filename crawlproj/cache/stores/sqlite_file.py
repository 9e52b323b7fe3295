"""The SQLite file of a cache: its schema, its locks and its repair."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from crawlproj.cache.config import DEFAULT_FILE
from crawlproj.cache.entry import Info
from crawlproj.cache.errors import CacheDamaged, CacheUnavailable
from crawlproj.cache.stores.base import BATCH, VERSION, check_version
from crawlproj.utils import sqlite
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import make_folder

T = TypeVar("T")

INFO_COLUMNS = ", ".join(Info._fields)
_LOCK_SECS = 10
_SHELF = """(
    key BLOB NOT NULL, revision INTEGER NOT NULL DEFAULT 0, url TEXT, method TEXT, status INTEGER,
    stored REAL, validated REAL, raw_size INTEGER, stored_size INTEGER, dictionary BLOB, entry BLOB,
    UNIQUE (key, revision))"""
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS crawlproj_pages {_SHELF};
CREATE TABLE IF NOT EXISTS crawlproj_history {_SHELF};
CREATE TABLE IF NOT EXISTS crawlproj_exchanges {_SHELF};
CREATE TABLE IF NOT EXISTS crawlproj_takes (
    key BLOB, spider TEXT, callback TEXT, run REAL, needs TEXT,
    PRIMARY KEY (key, spider, callback)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS crawlproj_dictionaries (name BLOB PRIMARY KEY, used REAL, data BLOB);
CREATE TABLE IF NOT EXISTS crawlproj_format (version INTEGER PRIMARY KEY);
DELETE FROM crawlproj_format WHERE version < {VERSION};
INSERT OR IGNORE INTO crawlproj_format VALUES ({VERSION});
COMMIT;
"""
_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_TOOBIG,
}


class SqliteFile:
    """Runs in the event loop's thread, since a call takes microseconds, but never waits there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._patience: float = _LOCK_SECS

    async def run(self, work: Callable[[sqlite3.Connection], T], *, transaction: bool = False) -> T:
        """Call `work`, and call it again while another process holds the lock."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection = self._connection or self._connect()
                changes = connection.total_changes
                if transaction:
                    with connection:
                        connection.execute("BEGIN IMMEDIATE")
                        result = work(connection)
                else:
                    result = work(connection)
                if connection.total_changes > changes:
                    self._patience = _LOCK_SECS
                return result
            except OSError as error:
                raise CacheUnavailable(f"Can't use the cache at {self.path}: {error}") from None
            except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code == sqlite3.SQLITE_BUSY:
                    if time.monotonic() < deadline:
                        await asyncio.sleep(0.005)
                        continue
                    self._patience = 0.05  # A lock that stays must not cost each page the wait.
                if code in _OUTAGES:
                    raise CacheUnavailable(f"Can't use the cache at {self.path}: {error}") from None
                self._refuse_if_foreign()
                raise CacheDamaged(f"{self.path}: {error}") from None

    async def query(self, sql: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())

    async def change(self, sql: str, *values: object) -> None:
        await self.run(lambda db: db.execute(sql, values))

    def version(self, db: sqlite3.Connection) -> int:
        [(version,)] = db.execute("SELECT max(version) FROM crawlproj_format")
        return check_version(str(self.path), version)

    def set_up(self, db: sqlite3.Connection) -> None:
        with db:
            db.executescript(_SCHEMA)

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    async def compact(self) -> None:
        # In steps, since VACUUM would lock a running crawl out for as long as it takes.
        left = None
        while (free := await self.query("PRAGMA freelist_count")) != left:
            left = free
            await self.run(lambda db: db.executescript("PRAGMA incremental_vacuum(2000)"))
        await self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    async def repack(self) -> None:
        """Rows that have shrunk leave gaps inside blocks, which only VACUUM closes."""

        def vacuum(db: sqlite3.Connection) -> None:
            # The lock fails if another process has the file open, and so no crawl waits.
            with suppress(sqlite3.OperationalError):
                db.execute("PRAGMA locking_mode = EXCLUSIVE")
                db.executescript("BEGIN EXCLUSIVE; COMMIT; VACUUM")

        await self.run(vacuum)
        self.close()
        await self.compact()

    async def faults(self) -> list[str]:
        try:
            rows = await self.query("PRAGMA integrity_check(5)")
            for table in ("pages", "takes", "dictionaries"):
                await self.query(f"SELECT {_COLUMNS[table]} FROM crawlproj_{table} LIMIT 1")
        except CacheDamaged as error:
            return [str(error)]
        return [] if rows == [("ok",)] else [f"{self.path}: {row[0]}" for row in rows]

    def rebuild(self) -> None:
        """Copy what can be read to a new file. The old one stays, with `.damaged` added."""
        self.close()
        fresh = SqliteFile(self.path.with_name(self.path.name + ".rebuilt"))
        try:
            fresh.path.unlink(missing_ok=True)
            with closing(fresh._connect()) as target, closing(self._open()) as source:
                _salvage(source, target)
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self.path}{suffix}").replace(f"{self.path}.damaged{suffix}")
            fresh.path.replace(self.path)
        except (OSError, sqlite3.Error) as error:
            raise CacheUnavailable(f"Can't rebuild {self.path}: {error}") from None

    def is_read_only(self) -> bool:
        return sqlite.is_read_only(self.path)

    def _open(self) -> sqlite3.Connection:
        connection = sqlite.open_file(self.path, timeout=0.02)
        connection.text_factory = lambda data: data.decode(errors="replace")
        return connection

    def _connect(self) -> sqlite3.Connection:
        make_folder(self.path.parent)
        # Only if it is missing: closing any handle drops the locks that this process has on it.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        db = self._open()
        try:
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'crawlproj_format'").fetchall():
                self.version(db)
            else:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                db.execute("PRAGMA journal_mode = WAL")
                self.set_up(db)
            # A power cut can cost the last pages, but not the file. A killed process costs nothing.
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA wal_autocheckpoint = 4000")  # Each checkpoint waits for the disk.
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA cell_size_check = ON")
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _refuse_if_foreign(self) -> None:
        if self._connection or self.path.name == DEFAULT_FILE:
            return
        with self.path.open("rb") as file:
            head = file.read(4096)
        if not b"SQLite format 3\0".startswith(head[:16]) and b"crawlproj_" not in head:
            raise SetupError(f"{self.path} is not a SQLite database. Choose another HTTPCACHE_URL.")


_COLUMNS = {
    "pages": f"revision, {INFO_COLUMNS}, entry",
    "history": f"revision, {INFO_COLUMNS}, entry",
    "exchanges": f"revision, {INFO_COLUMNS}, entry",
    "takes": "key, spider, callback, run, needs",
    "dictionaries": "name, used, data",
}


def _salvage(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    def copy(table: str, where: str, *values: object) -> bool:
        columns = _COLUMNS[table]
        marks = ", ".join("?" * len(columns.split(",")))
        try:
            for row in source.execute(f"SELECT {columns} FROM crawlproj_{table} {where}", values):
                target.execute(
                    f"INSERT OR IGNORE INTO crawlproj_{table} ({columns}) VALUES ({marks})", row
                )
        except (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_FULL:
                raise
            return False
        return True

    with suppress(sqlite3.DatabaseError):
        source.execute("PRAGMA writable_schema = ON")  # Also opens a file that is cut short.
    target.execute("BEGIN")
    copy("takes", "")
    for table in ("dictionaries", "pages", "history", "exchanges"):
        if copy(table, ""):
            continue
        # A scan stops at the first bad block, but a look-up by row id steps over it.
        row = misses = 0
        while misses < 20 * BATCH:
            row, before = row + 1, target.total_changes
            exists = target.execute(f"SELECT max(rowid) FROM crawlproj_{table}").fetchone()[0] or 0
            copy(table, "WHERE rowid = ?", row)
            misses = 0 if target.total_changes > before or row <= exists else misses + 1
    target.execute("COMMIT")
