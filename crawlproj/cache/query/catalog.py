"""An open cache, whose entries can be listed, paged through and looked up by URL."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

from w3lib.url import canonicalize_url

from crawlproj.cache import config, policy
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.keys.fields import without_parameters
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.filters import EVERYTHING, Filter
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import Store
from crawlproj.cache.stores.memory import MemoryStore
from crawlproj.utils.times import timestamp

T = TypeVar("T")
_BATCH_PAGES = 200
_BATCH_BYTES = 16_000_000
_PROGRESS_STEP = 50


class Listing(NamedTuple):
    pages: list[Info]
    has_more: bool


class Catalog:
    """With `as_of`, it shows each page as it was then."""

    def __init__(
        self,
        project: ProjectCache,
        store: Store,
        *,
        exists: bool = True,
        as_of: float | None = None,
    ) -> None:
        self.project, self.store, self.exists, self.as_of = project, store, exists, as_of
        self.storage = Storage(store, history=project.rules.history, as_of=as_of)
        self.on_progress: Callable[[int], None] = lambda entries: None

    def is_expired(self, page: Info | Entry) -> bool:
        return policy.is_expired(self.project.rules, page.url, page.validated, time.time())

    async def scan(self, chosen: Filter = EVERYTHING) -> AsyncIterator[Info]:
        """The entries that pass the filter, in the store's order and in flat memory."""
        number, now = 0, time.time()
        async for current in self.store.scan():
            number += 1
            if number % _PROGRESS_STEP == 0:
                self.on_progress(number)
            info = current if self.as_of is None else await self._as_it_was(current, chosen)
            if info and chosen.matches(info, self.project.rules, now):
                yield info

    async def listing(
        self, chosen: Filter = EVERYTHING, *, offset: int = 0, limit: int = 100
    ) -> Listing:
        """One stretch of `scan`. It reads no further than it must."""
        pages: list[Info] = []
        infos = self.scan(chosen)
        if not chosen.is_set and self.as_of is None:
            infos, offset = self.store.scan_from(offset), 0
        async for info in infos:
            if offset:
                offset -= 1
            elif len(pages) == limit:
                return Listing(pages, has_more=True)
            else:
                pages.append(info)
        return Listing(pages, has_more=False)

    async def at(self, urls: Iterable[str], chosen: Filter = EVERYTHING) -> AsyncIterator[Info]:
        """Every entry of these URLs, whatever its method and whoever asked."""
        is_ignored = self.project.keys.is_ignored
        wanted = {_canonical(u) for url in urls for u in (url, without_parameters(url, is_ignored))}
        async for info in self.scan(chosen):
            if _canonical(info.url) in wanted:
                yield info

    async def entries(
        self, chosen: Filter = EVERYTHING
    ) -> AsyncIterator[list[tuple[Info, Entry | CacheDamaged]]]:
        """Read entries in batches. One that is deleted meanwhile is left out."""
        async for batch in sized_batches(self.scan(chosen)):
            if self.as_of is None:
                entries = await self.storage.read_many([info.ref for info in batch])
            else:
                entries = [await self.entry(info) for info in batch]
            yield [(i, entry) for i, entry in zip(batch, entries, strict=True) if entry is not None]

    async def entry(self, info: Info) -> Entry | CacheDamaged | None:
        try:
            return await self.storage.read(info.ref)
        except CacheDamaged as error:
            return error

    async def versions(
        self, chosen: Filter = EVERYTHING
    ) -> AsyncIterator[tuple[Info, Entry | CacheDamaged]]:
        """Every version that passes the filter, newest first, with its page's listing."""
        now = time.time()
        async for page in self.scan(chosen.for_any_version()):
            timeline = await self.storage.timeline(page.ref)
            if not timeline.current and isinstance(damage := await self.entry(page), CacheDamaged):
                yield page, damage
            for info in (*timeline.versions, *timeline.stranded):
                is_by_then = self.as_of is None or info.stored <= self.as_of
                if is_by_then and chosen.matches(
                    info._replace(key=page.key), self.project.rules, now
                ):
                    try:
                        yield page, await timeline.read(info)
                    except CacheDamaged as error:
                        yield (
                            page,
                            CacheDamaged(f"its version of {timestamp(info.stored)}: {error}"),
                        )

    async def _as_it_was(self, current: Info, chosen: Filter) -> Info | None:
        assert self.as_of is not None
        then: Info | None = current
        if current.stored > self.as_of:
            if not chosen.for_any_version().matches(current, self.project.rules, 0):
                return None
            then = (await self.storage.timeline(current.ref)).at(self.as_of)
        return then and then._replace(key=current.key, validated=min(then.validated, self.as_of))


@asynccontextmanager
async def open_catalog(
    project: ProjectCache,
    *,
    create: bool = False,
    even_damaged: bool = False,
    as_of: float | None = None,
) -> AsyncIterator[Catalog]:
    """The project's cache. Without `create`, one that is missing stays so, and looks empty."""
    store = make_store(config.cache_url(project.settings))
    if not (exists := create or not store.is_missing()):
        name, store = store.name, MemoryStore()
        store.name = name
    try:
        try:
            await store.open()
        except CacheDamaged:
            if not even_damaged:
                raise
        yield Catalog(project, store, exists=exists, as_of=as_of)
    finally:
        await store.close()


async def sized_batches(
    pages: AsyncIterator[T], info_of: Callable[[T], Any] = lambda page: page
) -> AsyncIterator[list[T]]:
    """Batches whose bodies fit in memory together."""
    batch: list[T] = []
    size = 0
    async for page in pages:
        batch.append(page)
        size += info_of(page).raw_size
        if len(batch) >= _BATCH_PAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _canonical(url: str) -> str:
    try:
        return canonicalize_url(url)
    except ValueError:
        return url
