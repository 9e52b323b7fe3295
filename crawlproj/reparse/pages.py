"""Finds the stored pages that a spider's callbacks were given."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from crawlproj.cache.archive import Archive
from crawlproj.cache.entry import Entry, Info, Take
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.sites import site_of
from crawlproj.cache.stores.base import Store, batches
from crawlproj.manage.context import with_entries

StoredPage = tuple[Entry, list[Take]]


async def taken(
    store: Store, spider: str, wanted: Callable[[Info], bool]
) -> AsyncIterator[tuple[Info, list[Take]]]:
    """Each page, with the callbacks that took it in the latest crawl that reached it."""
    async for batch in batches(info async for info in store.scan() if wanted(info)):
        by_key = defaultdict(list)
        for take in await store.takes([info.key for info in batch]):
            if take.spider == spider:
                by_key[take.key].append(take)
        for info in batch:
            if takes := by_key.get(info.key):
                latest = max(take.run for take in takes)
                yield info, [take for take in takes if take.run == latest]


async def read(
    archive: Archive,
    pages: AsyncIterator[tuple[Info, list[Take]]],
    on_damage: Callable[[str, str], None],
) -> AsyncIterator[list[StoredPage]]:
    takes: dict[bytes, list[Take]] = {}

    async def infos() -> AsyncIterator[Info]:
        async for info, found in pages:
            takes[info.key] = found
            yield info

    async for batch in with_entries(archive, infos()):
        readable = []
        for info, entry in batch:
            found = takes.pop(info.key, [])
            if isinstance(entry, CacheDamaged):
                on_damage(info.url, f"the stored page is damaged ({entry})")
            else:
                readable.append((entry, found))
        yield readable


async def sites_of(store: Store, spider: str) -> dict[str, str]:
    """The sites that `spider` has pages of, each with one of its URLs."""
    async with store:
        return {site_of(info.url): info.url async for info, _ in taken(store, spider, bool)}
