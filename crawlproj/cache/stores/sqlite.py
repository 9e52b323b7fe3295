"""The default store: one SQLite file, which several processes can share."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.stores.base import (
    BATCH,
    Shelf,
    Store,
    key_range,
    listed_info,
    same_head,
)
from crawlproj.cache.stores.sqlite_file import INFO_COLUMNS, SqliteFile

_UPDATES = ", ".join(f"{column} = excluded.{column}" for column in (*Info._fields[1:], "entry"))
_INFO_TYPES = (bytes, str, str, int, float, float, int, int, bytes)
_RECORD_TYPES = (bytes, str, str, float, str)


class SqliteShelf(Shelf):
    def __init__(self, file: SqliteFile, table: str) -> None:
        self._file, self._table = file, table
        self._get = f"SELECT CAST(entry AS BLOB) FROM {table} WHERE key = ? AND revision = 0"
        insert = (
            f"INSERT INTO {table} ({INFO_COLUMNS}, entry) VALUES ({', '.join('?' * 10)}) "
            "ON CONFLICT (key, revision) DO "
        )
        self._add, self._put = f"{insert}NOTHING", f"{insert}UPDATE SET {_UPDATES}"

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        return await self._file.run(lambda db: [self._read(db, ref) for ref in refs])

    async def put(self, info: Info, blob: bytes) -> None:
        await self._file.change(self._put, *info, blob)

    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        if old is None:
            return await self._file.run(
                lambda db: db.execute(self._add, (*info, blob)).rowcount > 0
            )

        def swap(db: sqlite3.Connection) -> bool:
            if unchanged := same_head(self._read(db, info.ref), old):
                db.execute(self._put, (*info, blob))
            return unchanged

        return await self._file.run(swap, transaction=True)

    async def delete(self, refs: Sequence[Ref]) -> None:
        def delete(db: sqlite3.Connection) -> None:
            for table in (self._table, "crawlproj_takes"):
                db.executemany(f"DELETE FROM {table} WHERE key = ?", [ref[:1] for ref in refs])

        await self._file.run(delete, transaction=True)

    def scan(self) -> AsyncIterator[Info]:
        return self.scan_from(0)

    async def scan_from(self, skipped: int) -> AsyncIterator[Info]:
        sql = f"SELECT rowid, {INFO_COLUMNS} FROM {self._table} WHERE rowid > ?"
        sql, last = f"{sql} ORDER BY rowid LIMIT {BATCH} OFFSET ?", 0
        while rows := await self._file.query(sql, last, 0 if last else skipped):
            for rowid, *row in rows:
                if rowid <= last or tuple(map(type, row)) != _INFO_TYPES:
                    raise CacheDamaged(f"{self._file.path}: row {rowid} is unreadable")
                last = rowid
                yield Info(*row)
            await asyncio.sleep(0)

    async def starting_with(self, prefix: Ref) -> list[Info]:
        sql = f"SELECT {INFO_COLUMNS} FROM {self._table} WHERE key BETWEEN ? AND ?"
        return [listed_info(row) for row in await self._file.query(sql, *key_range(prefix))]

    def _read(self, db: sqlite3.Connection, ref: Ref) -> bytes | None:
        rows = db.execute(self._get, ref[:1]).fetchall()
        return rows[0][0] or b"" if rows else None


class SqliteStore(SqliteShelf, Store):
    def __init__(self, path: Path, compress: bool = True) -> None:
        super().__init__(SqliteFile(path), "crawlproj_pages")
        self.name, self.compress = str(path), compress
        self.history = SqliteShelf(self._file, "crawlproj_history")
        self.exchanges = SqliteShelf(self._file, "crawlproj_exchanges")

    async def open(self) -> None:
        self.version = await self._file.run(self._file.version)

    async def set_up(self) -> None:
        await self._file.run(self._file.set_up)

    def is_missing(self) -> bool:
        return not self._file.path.exists()

    async def close(self) -> None:
        self._file.close()

    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        sql = "INSERT OR REPLACE INTO crawlproj_takes VALUES (?, ?, ?, ?, ?)"
        await self._file.run(lambda db: db.executemany(sql, records), transaction=True)

    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]:
        marks = ", ".join("?" * len(keys))
        rows = await self._file.query(
            f"SELECT * FROM crawlproj_takes WHERE key IN ({marks})", *keys
        )
        return [CallbackRecord(*row) for row in rows if tuple(map(type, row)) == _RECORD_TYPES]

    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None:
        sql = "INSERT OR REPLACE INTO crawlproj_dictionaries VALUES (?, ?, ?)"
        await self._file.change(sql, name, used, data)

    async def get_dictionary(self, name: bytes) -> bytes | None:
        sql = "SELECT CAST(data AS BLOB) FROM crawlproj_dictionaries WHERE name = ?"
        rows = await self._file.query(sql, name)
        return rows[0][0] if rows else None

    async def dictionaries(self) -> list[DictionaryInfo]:
        rows = await self._file.query(
            "SELECT CAST(name AS BLOB), ifnull(length(data), 0), ifnull(CAST(used AS REAL), 0) "
            "FROM crawlproj_dictionaries WHERE name NOT NULL"
        )
        return [DictionaryInfo(*row) for row in rows]

    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        sql = "DELETE FROM crawlproj_dictionaries WHERE name = ? AND used <= ?"
        await self._file.change(sql, name, unused_since)

    async def compact(self) -> None:
        await self._file.compact()

    async def repack(self) -> None:
        await self._file.repack()

    async def faults(self) -> list[str]:
        if faults := await self._file.faults():
            return faults
        try:
            await self.open()
            for shelf in (self, self.history, self.exchanges)[: self.version]:  # Each added one.
                async for _ in shelf.scan():
                    pass
        except CacheDamaged as error:
            return [str(error)]
        return []

    async def rebuild(self) -> None:
        self._file.rebuild()
        names = {bytes: "blob", str: "text", int: "integer", float: "real"}
        columns = zip(Info._fields, _INFO_TYPES, strict=True)
        wrong = " OR ".join(f"typeof({column}) != '{names[kind]}'" for column, kind in columns)
        for table in ("crawlproj_pages", "crawlproj_history", "crawlproj_exchanges"):
            await self._file.change(f"DELETE FROM {table} WHERE {wrong}")
