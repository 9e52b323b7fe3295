"""Deletes what retention and the size cap no longer allow."""

import heapq
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from crawlproj.cache import policy
from crawlproj.cache.entry import Info
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.pruning import ended_runs, prune_runs
from crawlproj.cache.exchanges.records import Recording
from crawlproj.cache.storage.storage import Storage
from crawlproj.cache.stores.base import Store, batches

# A writer may hold a dictionary that no stored entry names yet.
DICTIONARY_GRACE_SECS = 3600
# A writer marks it again this often, and stores it again if it has gone.
IN_USE_SECS = 2
_EVICTED_PER_SCAN = 50_000


@dataclass
class Pruned:
    past_retention: int = 0
    over_size_cap: int = 0
    dictionaries: int = 0
    versions: int = 0  # Earlier ones of the pages that stay.
    runs: int = 0  # Those whose exchanges were deleted.


@dataclass
class _Evicted:
    versions: list[Info] = field(default_factory=list)
    pages: list[Info] = field(default_factory=list)
    runs: list[Recording] = field(default_factory=list)


async def prune(storage: Storage, rules: policy.Rules, now: float) -> Pruned:
    """A version needs only later ones, so deleting the oldest first strands none."""
    store, log, pruned = storage.store, Log(storage.store), Pruned()
    await store.set_retention(rules.retention)
    if rules.retention:
        old = (i async for i in store.scan() if policy.is_past_retention(rules, i.validated, now))
        pruned.past_retention = await delete(storage, old)
    has_versions = await storage.has_versions()
    if rules.retention or rules.history_secs or not rules.history:
        pruned.runs = await prune_runs(log, rules, now)
        if has_versions:
            versions = store.history.scan()
            old = (i async for i in versions if policy.is_past_history(rules, i.validated, now))
            pruned.versions = await _delete_versions(storage, old)
    await log.delete_strays()
    while rules.max_bytes:
        evicted = await _over_the_cap(store, rules.max_bytes, has_versions, now)
        if evicted == _Evicted():
            break
        await log.delete(evicted.runs)
        await storage.delete_versions(evicted.versions)
        pruned.runs += len(evicted.runs)
        pruned.versions += len(evicted.versions)
        pruned.over_size_cap += await delete(storage, _each(evicted.pages))
    pruned.dictionaries = await drop_dictionaries(store, now - DICTIONARY_GRACE_SECS)
    return pruned


async def delete(storage: Storage, infos: AsyncIterator[Info]) -> int:
    deleted = 0
    async for batch in batches(infos):
        await storage.delete([info.ref for info in batch])
        deleted += len(batch)
    return deleted


async def clear(storage: Storage, now: float) -> int:
    await Log(storage.store).clear()
    if await storage.has_versions():
        await _delete_versions(storage, storage.store.history.scan())
    deleted = await delete(storage, storage.store.scan())
    await drop_dictionaries(storage.store, now)
    return deleted


async def drop_dictionaries(store: Store, unused_since: float) -> int:
    unused = {d.name for d in await store.dictionaries() if d.used <= unused_since}
    if unused:
        async for info in store.scan():
            unused.discard(info.dictionary)
    for name in unused:
        await store.delete_dictionary(name, unused_since)
    return len(unused)


async def _delete_versions(storage: Storage, infos: AsyncIterator[Info]) -> int:
    deleted = 0
    async for batch in batches(infos):
        await storage.delete_versions(batch)
        deleted += len(batch)
    return deleted


async def _over_the_cap(store: Store, max_bytes: int, has_versions: bool, now: float) -> _Evicted:
    """One round of eviction, in bounded memory. No page goes while any history is left."""
    sizes, log = {d.name: d.size for d in await store.dictionaries()}, Log(store)
    page_bytes, pages = await _weigh(store.scan(), sizes)
    version_bytes, versions = await _weigh(store.history.scan(), {}) if has_versions else (0, [])
    part_bytes, evicted = await log.sizes(), _Evicted()
    excess = page_bytes + version_bytes + sum(part_bytes.values()) - max_bytes
    earlier, last = await ended_runs(log, now)
    is_history = bool(versions or earlier)
    candidates: list[Info | Recording] = [*versions, *earlier] if is_history else [*pages, *last]
    for each in sorted(candidates, key=_age)[:_EVICTED_PER_SCAN]:
        if excess <= 0:
            break
        if isinstance(each, Recording):
            excess -= sum(part_bytes[part.id] for part in each.parts)
            evicted.runs.append(each)
        else:
            excess -= each.stored_size
            (evicted.versions if is_history else evicted.pages).append(each)
    return evicted


def _age(each: Info | Recording) -> float:
    """A run goes before the versions that it downloaded, since it is of no use without them."""
    return each.first.started if isinstance(each, Recording) else each.validated


async def _weigh(infos: AsyncIterator[Info], sizes: dict[bytes, int]) -> tuple[int, list[Info]]:
    """The size of them all with their dictionaries, and the oldest of them, in order."""
    total = 0
    oldest: list[tuple[float, float, Info]] = []
    async for info in infos:
        total += info.stored_size + sizes.pop(info.dictionary, 0)
        push = heapq.heappush if len(oldest) < _EVICTED_PER_SCAN else heapq.heappushpop
        push(oldest, (-info.validated, -info.stored, info))
    return total, [info for *_, info in sorted(oldest, reverse=True)]


async def _each(infos: list[Info]) -> AsyncIterator[Info]:
    for info in infos:
        yield info
