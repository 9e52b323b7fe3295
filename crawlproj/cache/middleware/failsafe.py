"""The cache as one crawl uses it. No failure of the store ever reaches the crawl."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from scrapy.statscollectors import StatsCollector

from crawlproj.cache.entry import CallbackRecord, Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheError, CacheUnavailable
from crawlproj.cache.estimate import Evidence
from crawlproj.cache.evidence import evidence_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.pruning import prune_runs
from crawlproj.cache.finder import Finder
from crawlproj.cache.keys import Address, Keys
from crawlproj.cache.policy import Rules
from crawlproj.cache.storage import Storage, TooLarge, upkeep
from crawlproj.utils.cancelling import cancel_firmly
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import printable

logger = logging.getLogger(__name__)

T = TypeVar("T")
_PROBE_SECS = 0.5


class FailSafeCache:
    def __init__(self, storage: Storage, rules: Rules, stats: StatsCollector, keys: Keys) -> None:
        self.storage, self.rules, self.keys = storage, rules, keys
        self._store, self._stats = storage.store, stats
        self._away = self._warned = self._warned_of_damage = self._pruning = False
        self._reads: list[tuple[Ref, asyncio.Future[bytes | None]]] = []
        self._reading = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._probe: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self.attempt(self._connect)

    async def close(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self.attempt(self.storage.finish_writing)
        rules = self.rules
        if (rules.retention or rules.history_secs or rules.max_bytes) and not rules.offline:
            await self._prune()
        elif not rules.history and not rules.offline:
            await self.attempt(lambda: prune_runs(Log(self._store), rules, time.time()))
        if self._probe:
            cancel_firmly(self._probe)
        with suppress(CacheError):
            await self._store.close()

    def finder(self, max_size: int) -> Finder:
        read, offline = partial(self.read, max_size=max_size), self.rules.offline
        return Finder(
            self.keys, read, self.starting_with, self.records, offline, self.storage.as_of
        )

    async def read(self, ref: Ref, max_size: int) -> Entry | None:
        return await self.read_with(ref, lambda blob: self.storage.answer(ref, blob, max_size))

    async def read_with(
        self, ref: Ref, decode: Callable[[bytes | None], Awaitable[Entry | None]]
    ) -> Entry | None:
        if self._away:
            return None
        try:
            return await decode(await self._get(ref))
        except TooLarge:
            raise
        except CacheError as error:
            self._stats.inc_value("httpcache/retrieve_error")
            if isinstance(error, CacheDamaged):
                self._stats.inc_value("httpcache/damaged")
            self._failed(error, ref.url)
            return None

    async def write(self, key: bytes, entry: Entry, **options: bool) -> bool:
        if not await self.attempt(lambda: self.storage.write(key, entry, **options)):
            self._stats.inc_value("httpcache/store_error")
            return False
        self._stats.inc_value("httpcache/store")
        self._warned = False
        if 0 < self.rules.max_bytes < self.storage.bytes_written * 10 and not self._pruning:
            self._pruning, self.storage.bytes_written = True, 0
            self.spawn(self._prune())
        return True

    def amend(self, ref: Ref, **changes: Any) -> asyncio.Task[Any]:
        return self.spawn(self.attempt(lambda: self.storage.amend(ref, **changes)))

    async def edit(self, ref: Ref, edit: Callable[[Entry], Entry]) -> None:
        await self.attempt(lambda: self.storage.edit(ref, edit))

    async def starting_with(self, prefix: Ref) -> list[Info]:
        return await self.collect(lambda: self._store.starting_with(prefix))

    async def refs_of(self, address: Address) -> set[Ref]:
        """Wherever a copy of the page may be."""
        variants = await self.starting_with(address.family)
        return {address.plain, address.old, *(info.ref for info in variants)}

    async def evidence(self, ref: Ref, entry: Entry) -> Evidence:
        """It is kept with the entry, since it takes every version to work it out."""

        async def read() -> list[Evidence]:
            return [await evidence_of(self.storage, ref, entry)]

        [found] = await self.collect(read) or [Evidence(entry.validated, entry.validated, [])]
        if not entry.changes and found.first_seen < entry.stored:
            noted = replace(entry, changes=[found.first_seen, *found.changes])
            await self.edit(ref, lambda now: noted if now == entry else now)
        return found

    async def records(self, keys: list[bytes]) -> list[CallbackRecord]:
        return await self.collect(lambda: self._store.records(keys))

    async def _connect(self) -> None:
        await self._store.open()
        if not self.rules.offline:
            await self._store.set_retention(self.rules.retention)

    async def _prune(self) -> None:
        async def prune() -> None:
            pruned = await upkeep.prune(self.storage, self.rules, time.time())
            self._stats.inc_value("httpcache/pruned", pruned.past_retention + pruned.over_size_cap)

        await self.attempt(prune)
        self._pruning = False

    async def _get(self, ref: Ref) -> bytes | None:
        if not self._store.remote:
            return (await self._store.get([ref]))[0]
        # The requests that are in the downloader together share one round trip.
        future: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._reads.append((ref, future))
        if not self._reading:
            self._reading = True
            self.spawn(self._read_together())
        return await future

    async def _read_together(self) -> None:
        while self._reads:
            reads, self._reads = self._reads, []
            try:
                blobs = await self._store.get([ref for ref, _ in reads])
            except Exception as error:
                for _, future in reads + self._reads:
                    if not future.done():
                        future.set_exception(error)
                self._reads = []
            else:
                for (_, future), blob in zip(reads, blobs, strict=True):
                    if not future.done():
                        future.set_result(blob)
        self._reading = False

    async def collect(self, question: Callable[[], Awaitable[list[T]]]) -> list[T]:
        found: list[T] = []

        async def ask() -> None:
            found.extend(await question())

        await self.attempt(ask)
        return found

    async def attempt(self, operation: Callable[[], Awaitable[object]]) -> bool:
        if self._away:
            return False
        try:
            await operation()
        except CacheError as error:
            self._failed(error)
            return False
        return True

    def _failed(self, error: CacheError, url: str = "") -> None:
        if isinstance(error, CacheDamaged):
            if not self._warned_of_damage:
                self._warned_of_damage = True
                logger.warning(
                    "The cache is damaged%s: %s. Damaged pages count as missing; "
                    "`scrapy cache verify --repair` finds and removes them all.",
                    printable(f" at {url}") if url else "",
                    error,
                )
            return
        if not self._warned:
            self._warned = True
            logger.warning("%s. The crawl goes on, and caching resumes when it can.", error)
        # A full disk still serves hits, but each call to a frozen server costs a time-out.
        if self._store.remote and isinstance(error, CacheUnavailable) and not self._away:
            self._away = True
            self._stats.inc_value("httpcache/outage")
            self._probe = asyncio.create_task(self._wait_for_store())

    async def _wait_for_store(self) -> None:
        while self._away:
            await asyncio.sleep(_PROBE_SECS)
            with suppress(CacheError, SetupError):
                await self._connect()
                self._away = False
        logger.info("The cache at %s is back.", self._store.name)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
