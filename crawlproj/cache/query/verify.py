"""Checks every entry of a cache, and can remove what is damaged."""

import time
from collections.abc import Callable

from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter


async def check_entries(
    catalog: Catalog, chosen: Filter, on_damage: Callable[[str, str], None], *, repair: bool = False
) -> int:
    """Call `on_damage` with the place and the cause of each fault. Return the entries checked."""
    store, began, checked = catalog.store, time.time(), 0
    faults = await store.faults()
    for fault in faults:
        on_damage("the store", fault)
    if faults and repair:
        await store.rebuild()
    try:
        async for batch in catalog.entries(chosen):
            checked += len(batch)
            for info, entry in batch:
                if cause := await _damage(catalog, info, entry, began):
                    on_damage(info.url, cause)
                    if repair:
                        await store.delete([info.ref])
    except CacheDamaged:
        if repair or not faults:  # Otherwise it has just been reported.
            raise
    return checked


async def _damage(catalog: Catalog, info: Info, entry: Entry | CacheDamaged, began: float) -> str:
    if isinstance(entry, CacheDamaged):
        # A running crawl may have been replacing it just then.
        [again] = await catalog.storage.read_many([info.ref])
        return str(again) if isinstance(again, CacheDamaged) else ""
    listed = info.url, info.method, info.status, info.validated, info.raw_size
    if listed == (entry.url, entry.method, entry.status, entry.validated, len(entry.body)):
        return ""
    rewritten = entry.validated > began - 60 and entry.validated > info.validated
    return "" if rewritten else "its listing does not match its content"
