"""The default store: one SQLite file, which several processes can share."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.stores.base import BATCH, Store
from crawlproj.cache.stores.sqlite_file import INFO_COLUMNS, SqliteFile

_PUT = (
    f"INSERT INTO crawlproj_pages ({INFO_COLUMNS}, entry) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (key, revision) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in (*Info._fields[1:], "entry"))
)
_GET = "SELECT CAST(entry AS BLOB) FROM crawlproj_pages WHERE key = ? AND revision = 0"
_INFO_TYPES = (bytes, str, str, int, float, float, int, int, bytes)
_RECORD_TYPES = (bytes, str, str, float, str)


class SqliteStore(Store):
    def __init__(self, path: Path, compress: bool = True) -> None:
        self.name, self.compress = str(path), compress
        self._file = SqliteFile(path)

    async def open(self) -> None:
        await self._file.query("SELECT 1")

    def is_missing(self) -> bool:
        return not self._file.path.exists()

    async def close(self) -> None:
        self._file.close()

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        rows = await self._file.run(lambda db: [db.execute(_GET, r[:1]).fetchall() for r in refs])
        return [found[0][0] or b"" if found else None for found in rows]

    async def put(self, info: Info, blob: bytes) -> None:
        await self._file.change(_PUT, *info, blob)

    async def delete(self, refs: Sequence[Ref]) -> None:
        def delete(db: sqlite3.Connection) -> None:
            for table in ("crawlproj_pages", "crawlproj_takes"):
                db.executemany(f"DELETE FROM {table} WHERE key = ?", [ref[:1] for ref in refs])

        await self._file.run(delete, transaction=True)

    async def scan(self) -> AsyncIterator[Info]:
        sql = f"SELECT rowid, {INFO_COLUMNS} FROM crawlproj_pages WHERE rowid > ? AND +revision = 0"
        last = 0
        while rows := await self._file.query(f"{sql} ORDER BY rowid LIMIT {BATCH}", last):
            for rowid, *row in rows:
                if rowid <= last or tuple(map(type, row)) != _INFO_TYPES:
                    raise CacheDamaged(f"{self.name}: row {rowid} is unreadable")
                last = rowid
                yield Info(*row)
            await asyncio.sleep(0)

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

    async def faults(self) -> list[str]:
        if faults := await self._file.faults():
            return faults
        try:
            async for _ in self.scan():
                pass
        except CacheDamaged as error:
            return [str(error)]
        return []

    async def rebuild(self) -> None:
        self._file.rebuild()
        names = {bytes: "blob", str: "text", int: "integer", float: "real"}
        columns = zip(Info._fields, _INFO_TYPES, strict=True)
        wrong = " OR ".join(f"typeof({column}) != '{names[kind]}'" for column, kind in columns)
        await self._file.change(f"DELETE FROM crawlproj_pages WHERE {wrong}")
