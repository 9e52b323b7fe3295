"""Carries the exchanges of runs into another cache, directly or through an export."""

import sqlite3
from collections.abc import AsyncIterator, Container
from dataclasses import replace
from typing import NamedTuple

from crawlproj.cache.exchanges.codec import body_name_of, key_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Part, Recording


class Chunk(NamedTuple):
    part: Part
    number: int
    rows: list[bytes]


async def read_part(
    log: Log, part: Part, keys: Container[bytes] | None = None
) -> AsyncIterator[Chunk | Part]:
    """Its chunks and then, if it has any, the part. With `keys`, only those entries' exchanges."""
    number = taken = 0
    is_whole = True
    async for rows in log.chunks(part):
        kept = [row for row in rows if keys is None or key_of(row) in keys]
        is_whole &= len(kept) == len(rows)
        if kept:
            yield Chunk(part, number, kept)
            number, taken = number + 1, taken + len(kept)
    if taken:
        yield replace(part, exchanges=taken, has_gaps=part.has_gaps or not is_whole)


class NeededBodies:
    """The versions that some runs got. They are listed in a temporary file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE bodies (key, name, PRIMARY KEY (key, name)) WITHOUT ROWID")

    async def add(self, log: Log, recordings: list[Recording]) -> None:
        for part in (part for recording in recordings for part in recording.parts):
            async for rows in log.chunks(part):
                pairs = [(key_of(row), body_name_of(row)) for row in rows]
                self._db.executemany("INSERT OR IGNORE INTO bodies VALUES (?, ?)", pairs)

    def of(self, key: bytes) -> set[bytes]:
        return {
            name for (name,) in self._db.execute("SELECT name FROM bodies WHERE key = ?", [key])
        }


class RunImporter:
    """A part is written after its chunks, so that a stopped transfer leaves no half of one."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._is_wanted: dict[str, bool] = {}
        self.runs: set[str] = set()

    async def add(self, record: Chunk | Part) -> None:
        part = record.part if isinstance(record, Chunk) else record
        if part.id not in self._is_wanted:
            self._is_wanted[part.id] = await self._make_room(part)
        if not self._is_wanted[part.id]:
            return
        if isinstance(record, Chunk):
            await self._log.put_chunk(*record)
        elif await self._log.count_rows(part) == part.exchanges:  # Or a chunk was damaged.
            await self._log.put_part(part)
            self.runs.add(part.run)

    async def _make_room(self, part: Part) -> bool:
        """False if the cache has as much of the part already."""
        stored = await self._log.stored_part(part)
        if stored and stored.exchanges >= part.exchanges and stored.reason == part.reason:
            return False
        await self._log.delete([Recording([part])])
        return True
