"""Keeps the runs' records on a store's shelf of exchanges.

A part has one record that describes it, and chunks that hold its exchanges. No chunk needs another.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from scrapy.settings import BaseSettings

from crawlproj.cache import config
from crawlproj.cache.entry import Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cache.exchanges import codec
from crawlproj.cache.exchanges.records import Part, Recording
from crawlproj.cache.storage.codec import pack_whole, unpack_whole
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import BATCH, Store
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError

T = TypeVar("T")

_PARTS, _CHUNKS = b"crawlproj-pt", b"chunk\0"
_SPIDER_SIZE, _NUMBER_SIZE = 2, 8
_CHUNKS_AT_ONCE = 8


class Log:
    def __init__(self, store: Store) -> None:
        self._store, self._shelf = store, store.exchanges

    async def recordings(self, spider: str | None = None) -> list[Recording]:
        """Oldest first."""
        runs = defaultdict(list)
        for part in await self.parts(await self.part_listings(spider)):
            runs[part.spider, part.run].append(part)
        return [Recording(parts) for parts in runs.values()]

    async def part_listings(self, spider: str | None = None) -> list[Info]:
        """Oldest first. In place of a URL, each has its spider's name."""
        if not await self.exists():
            return []
        prefix = _PARTS if spider is None else _parts_of(spider)
        infos = await self._shelf.starting_with(Ref(prefix, ""))
        return sorted((i for i in infos if spider in (None, i.url)), key=lambda info: info.stored)

    async def parts(self, infos: Sequence[Info]) -> list[Part]:
        """One that is deleted meanwhile is left out."""
        return [codec.decode_part(data) async for data in self._read(infos, BATCH)]

    async def stored_part(self, part: Part) -> Part | None:
        """This cache's record of a part that comes from another."""
        infos = (
            await self._shelf.starting_with(Ref(_key_of(part), "")) if await self.exists() else []
        )
        return next(iter(await self.parts(infos)), None)

    async def count_rows(self, part: Part) -> int:
        return sum([len(rows) async for rows in self.chunks(replace(part, exchanges=0))])

    async def chunk_listings(self, part_id: str) -> list[Info]:
        infos = await self._shelf.starting_with(Ref(_CHUNKS + bytes.fromhex(part_id), ""))
        return sorted(infos)

    async def chunks(self, part: Part) -> AsyncIterator[list[bytes]]:
        """The part's rows, a chunk at a time. Raise `CacheDamaged` if any are missing."""
        found = 0
        async for data in self._read(await self.chunk_listings(part.id), _CHUNKS_AT_ONCE):
            rows = codec.split_rows(data)
            found += len(rows)
            yield rows
        if found < part.exchanges:
            raise CacheDamaged(f"{part.exchanges - found:,} of a run's exchanges are missing")

    async def next_order(self, spider: str, now: float) -> float:
        last = max((info.stored for info in await self.part_listings(spider)), default=0)
        return max(now, math.nextafter(last, math.inf))

    async def put_part(self, part: Part) -> None:
        """It is listed by its start, so that MongoDB's retention deletes it before its chunks."""
        await self._put(_key_of(part), part, codec.encode_part(part), part.started, is_final=True)

    async def put_chunk(
        self, part: Part, number: int, rows: list[bytes], *, is_final: bool = True
    ) -> None:
        """A chunk that is not final will be written again, and gets a quicker compression."""
        key = _CHUNKS + bytes.fromhex(part.id) + number.to_bytes(_NUMBER_SIZE)
        await self._put(key, part, codec.join_rows(rows), part.ended, is_final=is_final)

    async def delete(self, recordings: Sequence[Recording]) -> None:
        parts = (part for recording in recordings for part in recording.parts)
        await self.delete_listed([Ref(_key_of(part), "") for part in parts])

    async def clear(self) -> None:
        await self.delete_listed([info.ref for info in await self.part_listings()])
        await self.delete_strays()

    async def delete_listed(self, parts: Sequence[Ref]) -> None:
        """The parts go first, so that a kill leaves only chunks, which nobody reads."""
        if not await self.exists():
            return
        await self._delete(parts)
        for part in parts:
            await self._delete([info.ref for info in await self.chunk_listings(part_id_of(part))])

    async def sizes(self) -> dict[str, int]:
        """The stored bytes, by the id of the part that they belong to."""
        sizes: dict[str, int] = defaultdict(int)
        if await self.exists():
            async for info in self._shelf.scan():
                sizes[part_id_of(info.ref)] += info.stored_size
        return sizes

    async def delete_strays(self) -> None:
        """Delete the chunks whose part has gone."""
        ids = set(await self.sizes())  # First, since a crawl writes its part before any chunk.
        for part_id in ids - {part_id_of(info.ref) for info in await self.part_listings()}:
            await self._delete([info.ref for info in await self.chunk_listings(part_id)])

    async def exists(self) -> bool:
        return await self._store.has_version(3)

    async def _put(
        self, key: bytes, part: Part, data: bytes, time: float, *, is_final: bool
    ) -> None:
        await self._store.upgrade()
        blob = pack_whole(key, data, is_final=is_final)
        listing = Info(key, part.spider, "", 0, part.order, time, len(data), len(blob), b"")
        await self._shelf.put(listing, blob)

    async def _read(self, infos: Sequence[Info], at_once: int) -> AsyncIterator[bytes]:
        for start in range(0, len(infos), at_once):
            refs = [info.ref for info in infos[start : start + at_once]]
            for ref, blob in zip(refs, await self._shelf.get(refs), strict=True):
                if blob is not None:
                    yield unpack_whole(ref.key, blob)

    async def _delete(self, refs: Sequence[Ref]) -> None:
        for start in range(0, len(refs), BATCH):
            await self._shelf.delete(refs[start : start + BATCH])


def part_id_of(record: Ref) -> str:
    start = len(_PARTS) + _SPIDER_SIZE if record.key.startswith(_PARTS) else len(_CHUNKS)
    return record.key[start : start + codec.PART_ID_SIZE].hex()


def read_log(settings: BaseSettings, read: Callable[[Log], Awaitable[T]]) -> T | None:
    """For code that runs before a crawl, and may block. None if there is no cache to read."""

    async def run(store: Store) -> T | None:
        try:
            await store.open()
        except CacheDamaged:
            return None  # The crawl reports it, and goes on.
        return await read(Log(store))

    store = make_store(config.cache_url(settings))
    if store.is_missing():
        return None
    with closing(LoopThread()) as thread:
        try:
            return thread.run(run(store))
        except CacheDamaged as error:
            raise SetupError(
                f"The cache is damaged: {error}. `scrapy cache verify --repair` removes the run, "
                "and its pages are then looked up by time."
            ) from None
        except CacheError as error:
            raise SetupError(str(error)) from None
        finally:
            thread.run(store.close())


def _key_of(part: Part) -> bytes:
    return _parts_of(part.spider) + bytes.fromhex(part.id)


def _parts_of(spider: str) -> bytes:
    return _PARTS + hashlib.sha256(ascii(spider).encode()).digest()[:_SPIDER_SIZE]
