"""Collects the exchanges of a running crawl, and writes them in chunks."""

import asyncio
import math
import time

from crawlproj.cache.exchanges import codec
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Exchange, Part

PART_SECS = 1  # The part's own record is written again this often.
_CHUNK_ROWS = 250
_MOST_WAITING = 80 * _CHUNK_ROWS  # While the store is away.


class Writer:
    """A chunk is written again until it is full, since a slow crawl's rows would not compress."""

    def __init__(self, log: Log, part: Part) -> None:
        self._log, self.part = log, part
        self._rows: list[bytes] = []  # Those of the open chunk, and any after it.
        self._written = 0  # How many of them the store has.
        self._chunk, self._described = 0, -math.inf
        self._lock = asyncio.Lock()

    def add(self, exchange: Exchange) -> None:
        part = self.part
        part.ended = max(part.ended, exchange.time)
        if exchange.is_delivered:
            part.note_site(exchange.url)
        if len(self._rows) < _MOST_WAITING:
            self._rows.append(codec.encode_row(exchange, part))
        else:
            part.has_gaps = True

    async def flush(self, reason: str = "") -> None:
        """With the crawl's close reason, it is the last. A crawl with no request leaves nothing."""
        async with self._lock:
            if not self._rows and not self.part.exchanges:
                return
            if time.monotonic() > self._described + PART_SECS:
                await self._describe()
            while len(self._rows) > self._written or (reason and self._rows):
                await self._write_chunk(is_last=bool(reason))
            if reason:
                self.part.reason = reason
                await self._describe()

    async def _write_chunk(self, *, is_last: bool) -> None:
        rows = self._rows[:_CHUNK_ROWS]
        is_final = is_last or len(rows) == _CHUNK_ROWS
        await self._log.put_chunk(self.part, self._chunk, rows, is_final=is_final)
        self.part.exchanges += len(rows) - self._written
        self._written = len(rows)
        if is_final:
            del self._rows[: len(rows)]
            self._chunk, self._written = self._chunk + 1, 0

    async def _describe(self) -> None:
        part = self.part
        part.order = part.order or await self._log.next_order(part.spider, part.started)
        await self._log.put_part(part)
        self._described = time.monotonic()
