"""What the database pipelines share: batches, retries, and a file for what can't be stored."""

import asyncio
import logging
import os
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from enum import Enum
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple, Self
from uuid import UUID

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.pipelines.ids import Ids
from crawlproj.run import rows
from crawlproj.run.outcome import outcome_of
from crawlproj.run.rows import Row
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils.errors import DatabaseError, DatabaseUnavailable, SetupError
from crawlproj.utils.settings import read_number, read_output_date, server_url
from crawlproj.utils.text import count, describe, redact_server, storable

logger = logging.getLogger(__name__)

LAST_SEEN = "_last_seen"
_BATCH = 200
_FLUSH_SECS = 1
_RETRY_GAP_SECS = 0.5
_PROBE_SECS = 30


class Keyed(NamedTuple):
    key: str | int
    row: Row
    table: str = ""  # Its name in the database.


class DatabasePipeline(ABC):
    is_database = True  # RUN_HOLD_OUTPUT holds it, and any subclass.
    setting: ClassVar[str]
    backend: ClassVar[str]
    id_field: ClassVar[str] = ""  # In which an item may bring an id of its own.

    def __init__(self, crawler: Crawler) -> None:
        self.url = server_url(crawler.settings, self.setting)
        if not self.url or read_output_date(crawler.settings) is not None:
            raise NotConfigured
        self._layout, self._ids = layout_of(crawler), Ids(crawler)
        self.table = rows.table_name(crawler)
        self._written: dict[str, None] = {}
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._retry_secs = read_number(crawler.settings, "OUTPUT_RETRY_SECS", 60)
        self._rejects = rows.output_path(crawler, f".{self.backend.lower()}-failed.jsonl")
        self._batch: list[Keyed] = []
        self._lock = asyncio.Lock()
        self._closing = asyncio.Event()
        self._ticker: asyncio.Task[None] | None = None
        self._gave_up: tuple[float, str] | None = None
        self._rejected = 0
        self._first_cause = ""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @abstractmethod
    async def connect(self) -> None: ...

    @abstractmethod
    async def upsert(self, batch: list[Keyed]) -> None:
        """Raise `DatabaseUnavailable` if the server is away, and anything else for a bad row.

        All rows of the batch are for one table.
        """

    @abstractmethod
    async def disconnect(self) -> None: ...

    async def open_spider(self) -> None:
        with self._outcome.opening():
            try:
                await self.connect()
            except DatabaseError as error:
                raise SetupError(f"{self.setting}: {error}") from None
            self._ticker = asyncio.create_task(self._flush_now_and_then())

    async def process_item(self, item: Any) -> Any:
        placed = self._layout.place(item)
        if self.id_field and placed.row.get(self.id_field):
            placed = placed._replace(key=placed.row[self.id_field])
        if (key := self._ids.of(placed)) is not None:
            table = self._name_of(placed.kind.table)
            self._batch.append(Keyed(_storable(key), _storable(rows.plain(placed.row)), table))
        if len(self._batch) >= _BATCH:
            await self.flush()
        return item

    async def flush(self) -> None:
        async with self._lock:
            batch, self._batch = self._batch, []
            for table in dict.fromkeys(each.table for each in batch):
                await self._store([each for each in batch if each.table == table])

    async def close_spider(self) -> None:
        self._closing.set()
        if self._ticker:
            await self._ticker
            await self.flush()
            place = f"{', '.join(self._written)} in {self.backend} at {redact_server(self.url)}"
            if self._written:
                self._outcome.note(self.backend, f"Output: {place}")
        await self.disconnect()
        if self._rejected:
            self._outcome.fail(
                f"{count(self._rejected, 'item')} could not be stored in {self.backend}, and went "
                f"to {self._rejects} instead. The first cause: {self._first_cause}"
            )

    def declared_tables(self) -> list[str]:
        return [self._name_of(table) for table in self._layout.keys.declared()]

    def _name_of(self, table: str) -> str:
        return f"{self.table}_{table}" if table else self.table

    async def _flush_now_and_then(self) -> None:
        while not self._closing.is_set():
            try:
                await asyncio.wait_for(self._closing.wait(), _FLUSH_SECS)
            except TimeoutError:
                await self.flush()

    async def _store(self, batch: list[Keyed]) -> None:
        pending = [batch]
        while pending:
            part = pending.pop()
            try:
                await self._upsert_patiently(part)
            except DatabaseUnavailable as error:
                self._reject(part, str(error))
            except Exception as error:
                if len(part) == 1:
                    self._reject(part, describe(error))
                else:  # Halve the batch until the bad row stands alone.
                    pending += [part[len(part) // 2 :], part[: len(part) // 2]]
            else:
                self._written[part[0].table] = None
                self._crawler.stats.inc_value(f"{self.backend.lower()}/stored", len(part))

    async def _upsert_patiently(self, batch: list[Keyed]) -> None:
        if self._gave_up and time.monotonic() < self._gave_up[0] + _PROBE_SECS:
            raise DatabaseUnavailable(self._gave_up[1])
        engine, held = self._crawler.engine, False
        deadline = time.monotonic() + (0 if self._gave_up else self._retry_secs)
        try:
            while True:
                try:
                    seen = {LAST_SEEN: datetime.now(UTC)}
                    await self.upsert([each._replace(row=each.row | seen) for each in batch])
                except DatabaseUnavailable as error:
                    if time.monotonic() >= deadline or not engine.running:
                        self._gave_up = time.monotonic(), str(error)
                        raise
                    if not held:
                        logger.warning("%s. The crawl waits up to %g s.", error, self._retry_secs)
                    held = True
                    engine.pause()
                    await asyncio.sleep(_RETRY_GAP_SECS)
                else:
                    self._gave_up = None
                    return
        finally:
            if held:
                engine.unpause()

    def _reject(self, batch: list[Keyed], cause: str) -> None:
        try:
            self._rejects.parent.mkdir(parents=True, exist_ok=True)
            text = "".join(rows.to_json(each.row) + "\n" for each in batch)
            with self._rejects.open("ab", buffering=0) as file:  # One write: workers share it.
                data = memoryview(text.encode(errors="backslashreplace"))
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
        except OSError as error:
            for key, *_ in batch:
                self._outcome.lose(f"item {key}", f"{cause}; can't write {self._rejects}: {error}")
            return
        self._rejected += len(batch)
        self._outcome.reject(len(batch))
        self._first_cause = self._first_cause or cause
        self._crawler.stats.inc_value(f"{self.backend.lower()}/failed", len(batch))


def _storable(value: Any) -> Any:
    """`value` with what no database has a type for as text."""
    if isinstance(value, Enum):
        return _storable(rows.plain(value.value))
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {_storable(name): _storable(element) for name, element in value.items()}
    if isinstance(value, list):
        return [_storable(element) for element in value]
    return str(value) if isinstance(value, time_of_day | timedelta | UUID | PurePath) else value
