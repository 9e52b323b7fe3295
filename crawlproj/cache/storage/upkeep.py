"""Deletes what retention and the size cap no longer allow."""

import heapq
from collections.abc import AsyncIterator
from dataclasses import dataclass

from crawlproj.cache import policy
from crawlproj.cache.entry import Info
from crawlproj.cache.stores.base import Store, batches

# A writer may hold a dictionary that no stored entry names yet.
DICTIONARY_GRACE_SECS = 3600
_EVICTED_PER_SCAN = 50_000


@dataclass
class Pruned:
    past_retention: int = 0
    over_size_cap: int = 0
    dictionaries: int = 0


async def prune(store: Store, rules: policy.Rules, now: float) -> Pruned:
    pruned = Pruned()
    await store.set_retention(rules.retention)
    if rules.retention:
        old = (i async for i in store.scan() if policy.is_past_retention(rules, i.validated, now))
        pruned.past_retention = await delete(store, old)
    while rules.max_bytes and (evicted := await _evict_oldest(store, rules.max_bytes)):
        pruned.over_size_cap += evicted
    pruned.dictionaries = await drop_dictionaries(store, now - DICTIONARY_GRACE_SECS)
    return pruned


async def delete(store: Store, infos: AsyncIterator[Info]) -> int:
    deleted = 0
    async for batch in batches(infos):
        await store.delete([info.ref for info in batch])
        deleted += len(batch)
    return deleted


async def clear(store: Store, now: float) -> int:
    deleted = await delete(store, store.scan())
    await drop_dictionaries(store, now)
    return deleted


async def drop_dictionaries(store: Store, unused_since: float) -> int:
    unused = {d.name for d in await store.dictionaries() if d.used <= unused_since}
    if unused:
        async for info in store.scan():
            unused.discard(info.dictionary)
    for name in unused:
        await store.delete_dictionary(name, unused_since)
    return len(unused)


async def _evict_oldest(store: Store, max_bytes: int) -> int:
    """One round of eviction, in bounded memory."""
    sizes = {d.name: d.size for d in await store.dictionaries()}
    total = 0
    oldest: list[tuple[float, Info]] = []
    async for info in store.scan():
        total += info.stored_size + sizes.pop(info.dictionary, 0)
        push = heapq.heappush if len(oldest) < _EVICTED_PER_SCAN else heapq.heappushpop
        push(oldest, (-info.validated, info))

    async def excess(total: int) -> AsyncIterator[Info]:
        for _, info in sorted(oldest, reverse=True):
            if total <= max_bytes:
                return
            total -= info.stored_size
            yield info

    return await delete(store, excess(total))
