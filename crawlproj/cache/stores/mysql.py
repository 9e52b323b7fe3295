"""A store in MySQL or MariaDB."""

from collections.abc import AsyncIterator, Sequence

from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CACHE_FAILURES
from crawlproj.cache.stores.base import (
    BATCH,
    HEAD,
    VERSION,
    Shelf,
    Store,
    check_version,
    key_range,
    listed_info,
    same_head,
)
from crawlproj.utils.errors import TIMEOUT_SECS
from crawlproj.utils.mysql import Cursor, MysqlClient

# Escaping can double a part, and the smallest max_allowed_packet in common use is 4 MB.
_PART_SIZE = 1024 * 1024
_COLUMNS = ", ".join(f"`{name}`" for name in Info._fields)
_SHELF = """`key` BINARY(20), revision INT DEFAULT 0, url MEDIUMTEXT, method TEXT, status INT,
    `stored` DOUBLE, validated DOUBLE, raw_size BIGINT, stored_size BIGINT,
    dictionary VARBINARY(16), entry MEDIUMBLOB, PRIMARY KEY (`key`, revision)"""
_TABLES = {
    "pages": _SHELF,
    "history": _SHELF,
    "exchanges": _SHELF,
    "parts": "`key` BINARY(20), start BIGINT, data MEDIUMBLOB, PRIMARY KEY (`key`, start)",
    "takes": """`key` BINARY(20), spider VARCHAR(255), callback VARCHAR(255), run DOUBLE,
        needs TEXT, PRIMARY KEY (`key`, spider, callback)""",
    "dictionaries": "name BINARY(16) PRIMARY KEY, used DOUBLE, data MEDIUMBLOB",
    "format": "version INT PRIMARY KEY",
}


class MysqlShelf(Shelf):
    def __init__(self, client: MysqlClient, table: str) -> None:
        self._client, self._table = client, table
        self._row = f"INTO {table} ({_COLUMNS}, entry) VALUES ({', '.join(['%s'] * 10)})"

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        # One statement reads an entry and its parts from one snapshot.
        keys = [ref.key for ref in refs]
        rows = await self._client.query(
            f"SELECT `key`, 0, entry FROM {self._table} WHERE `key` IN %s "
            "UNION ALL SELECT `key`, start, data FROM crawlproj_parts WHERE `key` IN %s",
            keys,
            keys,
        )
        pieces: dict[bytes, list[bytes]] = {}
        for key, _, data in sorted(rows, key=lambda row: row[1]):
            pieces.setdefault(key, []).append(data or b"")
        return [b"".join(pieces[key]) if key in pieces else None for key in keys]

    async def put(self, info: Info, blob: bytes) -> None:
        def put(cursor: Cursor) -> None:
            cursor.execute("BEGIN")
            self._write(cursor, "REPLACE", info, blob)
            cursor.execute("COMMIT")

        await self._client.run(put)

    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        def swap(cursor: Cursor) -> bool:
            cursor.execute("BEGIN")
            if old is None:  # Locking a row that isn't there would lock its neighbours' gap.
                done = self._write(cursor, "INSERT IGNORE", info, blob)
            else:
                sql = f"SELECT left(entry, {HEAD}) FROM {self._table} WHERE `key` = %s"
                cursor.execute(f"{sql} AND revision = 0 FOR UPDATE", (info.key,))
                row = cursor.fetchone()
                done = row is not None and same_head(row[0] or b"", old)
                done = done and self._write(cursor, "REPLACE", info, blob)
            cursor.execute("COMMIT")
            return done

        return await self._client.run(swap)

    async def delete(self, refs: Sequence[Ref]) -> None:
        def delete(cursor: Cursor) -> None:
            cursor.execute("BEGIN")
            for table in (self._table, "crawlproj_parts", "crawlproj_takes"):
                cursor.execute(f"DELETE FROM {table} WHERE `key` IN %s", ([r.key for r in refs],))
            cursor.execute("COMMIT")

        await self._client.run(delete)

    async def scan(self) -> AsyncIterator[Info]:
        sql = f"SELECT {_COLUMNS} FROM {self._table} WHERE `key` > %s"
        last = b""
        while rows := await self._client.query(f"{sql} ORDER BY `key` LIMIT {BATCH}", last):
            last = rows[-1][0]
            for row in rows:
                yield listed_info(row)

    async def starting_with(self, prefix: Ref) -> list[Info]:
        sql = f"SELECT {_COLUMNS} FROM {self._table} WHERE `key` BETWEEN %s AND %s"
        return [listed_info(row) for row in await self._client.query(sql, *key_range(prefix))]

    def _write(self, cursor: Cursor, verb: str, info: Info, blob: bytes) -> bool:
        if not (rows := cursor.execute(f"{verb} {self._row}", (*info, blob[:_PART_SIZE]))):
            return False
        if rows > 1:  # It replaced one.
            cursor.execute("DELETE FROM crawlproj_parts WHERE `key` = %s", (info.key,))
        for start in range(_PART_SIZE, len(blob), _PART_SIZE):
            part = info.key, start, blob[start : start + _PART_SIZE]
            cursor.execute("REPLACE INTO crawlproj_parts VALUES (%s, %s, %s)", part)
        return True


class MysqlStore(MysqlShelf, Store):
    remote = True

    def __init__(self, url: str) -> None:
        super().__init__(MysqlClient(url, TIMEOUT_SECS, CACHE_FAILURES), "crawlproj_pages")
        self.name, self._url = self._client.name, url
        self.history = MysqlShelf(self._client, "crawlproj_history")
        self.exchanges = MysqlShelf(self._client, "crawlproj_exchanges")

    async def open(self) -> None:
        query = self._client.query
        if await query("SHOW TABLES LIKE %s", "crawlproj_format"):
            [(version,)] = await query("SELECT max(version) FROM crawlproj_format")
            if version is not None:
                self.version = check_version(self.name, version)
                return
        await self.set_up()

    async def set_up(self) -> None:
        await self._slowly(
            *(
                f"CREATE TABLE IF NOT EXISTS crawlproj_{table} ({columns}) "
                "ENGINE InnoDB CHARSET utf8mb4 COLLATE utf8mb4_bin"
                for table, columns in _TABLES.items()
            ),
            f"INSERT IGNORE INTO crawlproj_format VALUES ({VERSION})",
            f"DELETE FROM crawlproj_format WHERE version < {VERSION}",
        )

    async def close(self) -> None:
        await self._client.close()

    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        sql = "REPLACE INTO crawlproj_takes VALUES (%s, %s, %s, %s, %s)"
        await self._client.run(lambda cursor: cursor.executemany(sql, [tuple(t) for t in records]))

    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]:
        rows = await self._client.query("SELECT * FROM crawlproj_takes WHERE `key` IN %s", keys)
        return [CallbackRecord(*row) for row in rows]

    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None:
        sql = "REPLACE INTO crawlproj_dictionaries VALUES (%s, %s, %s)"
        await self._client.query(sql, name, used, data)

    async def get_dictionary(self, name: bytes) -> bytes | None:
        sql = "SELECT data FROM crawlproj_dictionaries WHERE name = %s"
        rows = await self._client.query(sql, name)
        return rows[0][0] if rows else None

    async def dictionaries(self) -> list[DictionaryInfo]:
        sql = "SELECT name, length(data), used FROM crawlproj_dictionaries"
        return [DictionaryInfo(*row) for row in await self._client.query(sql)]

    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        sql = "DELETE FROM crawlproj_dictionaries WHERE name = %s AND used <= %s"
        await self._client.query(sql, name, unused_since)

    async def compact(self) -> None:
        # A table that an earlier format lacks gives a line in the result, and no error.
        await self._slowly(f"OPTIMIZE TABLE {', '.join(f'crawlproj_{name}' for name in _TABLES)}")

    async def rebuild(self) -> None:
        await self._client.query("DELETE FROM crawlproj_format")
        await self.open()

    async def _slowly(self, *statements: str) -> None:
        client = MysqlClient(self._url, 3600, CACHE_FAILURES)
        try:
            for statement in statements:
                await client.query(statement)
        finally:
            await client.close()
