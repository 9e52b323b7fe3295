"""Checks a cache's entries, versions and exchanges, and can remove what is damaged."""

import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from crawlproj.cache.entry import FAMILY_SIZE, Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.codec import decode_row
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.cache.storage.timeline import Timeline, family_of
from crawlproj.cache.stores.base import Store, batches
from crawlproj.utils.times import timestamp


@dataclass
class Checked:
    entries: int = 0
    versions: int = 0
    runs: int = 0


async def check_entries(
    catalog: Catalog, chosen: Filter, on_damage: Callable[[str, str], None], *, repair: bool = False
) -> Checked:
    """Call `on_damage` with the place and the cause of each fault."""
    store, began, checked = catalog.store, time.time(), Checked()
    faults = await store.faults()
    for fault in faults:
        on_damage("the store", fault)
    if faults and repair:
        await store.rebuild()
    try:
        has_versions = await catalog.storage.has_versions()
        async for batch in catalog.entries(chosen):
            checked.entries += len(batch)
            for info, entry in batch:
                if cause := await _damage(catalog, info, entry, began):
                    on_damage(info.url, cause)
                if has_versions:
                    listed = partial(catalog.storage.timeline, info.ref)
                    checked.versions += await _check_versions(catalog, listed, on_damage, repair)
                if cause and repair:
                    await _remove(catalog, info)
        if has_versions and not chosen.is_set:
            async for family in _without_a_page(store):
                listed = partial(_orphans, store, family)
                checked.versions += await _check_versions(catalog, listed, on_damage, repair)
        if not chosen.is_set:
            checked.runs = await _check_runs(Log(store), on_damage, repair)
    except CacheDamaged:
        if repair or not faults:  # Otherwise it has just been reported.
            raise
    return checked


async def _check_runs(log: Log, on_damage: Callable[[str, str], None], repair: bool) -> int:
    """A repair removes a whole run, since a replay would take what is left of it for all."""
    runs, damaged = set(), set()
    for info in await log.part_listings():
        run = None
        try:
            for part in await log.parts([info]):
                runs.add(run := (part.spider, part.run))
                async for rows in log.chunks(part):
                    for row in rows:
                        decode_row(row, part)
        except CacheDamaged as error:
            if info in await log.part_listings():  # Or else it has just been pruned.
                on_damage(f"the run of {info.url} at {timestamp(info.stored)}", str(error))
                damaged.add(run)
                if repair:
                    await log.delete_listed([info.ref])
    if repair and damaged:
        recordings = await log.recordings()
        await log.delete([r for r in recordings if (r.first.spider, r.first.run) in damaged])
    return len(runs)


async def _damage(catalog: Catalog, info: Info, entry: Entry | CacheDamaged, began: float) -> str:
    if isinstance(entry, CacheDamaged):
        # A running crawl may have been replacing it just then.
        [again] = await catalog.storage.read_many([info.ref])
        return str(again) if isinstance(again, CacheDamaged) else ""
    if _agree(info, entry):
        return ""
    rewritten = entry.validated > began - 60 and entry.validated > info.validated
    return "" if rewritten else "its listing does not match its content"


def _agree(info: Info, entry: Entry) -> bool:
    listed = info.url, info.method, info.status, info.stored, info.validated, info.raw_size
    return listed == Info.of(info.key, entry, b"", b"")[1:7]


async def _check_versions(
    catalog: Catalog,
    listed: Callable[[], Awaitable[Timeline]],
    on_damage: Callable[[str, str], None],
    repair: bool,
) -> int:
    timeline = await listed()
    damaged = await _unreadable(timeline)
    if damaged:  # A running crawl may have been pruning them just then.
        timeline = await listed()
        damaged = await _unreadable(timeline)
    for info, cause in damaged.items():
        on_damage(timeline.page.url, f"its version of {timestamp(info.stored)}: {cause}")
    if repair:
        await catalog.storage.delete_versions([*damaged, *timeline.doubles])
    return len(timeline.earlier) + len(timeline.stranded)


async def _without_a_page(store: Store) -> AsyncIterator[Ref]:
    """The families of the versions whose current copy has been lost, as in a rebuilt file."""
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE families (key PRIMARY KEY, url)")
        # Versions first: a running crawl stores a page before any version of it.
        async for batch in batches(store.history.scan()):
            rows = [(info.key[:FAMILY_SIZE], info.url) for info in batch]
            db.executemany("INSERT OR IGNORE INTO families VALUES (?, ?)", rows)
        for _ in range(2):  # One listing of a folder can miss a file that is being replaced.
            if db.execute("SELECT 1 FROM families").fetchone():
                async for batch in batches(store.scan()):
                    keys = [family_of(info.ref)[:1] for info in batch]
                    db.executemany("DELETE FROM families WHERE key = ?", keys)
        for key, url in db.execute("SELECT key, url FROM families"):
            yield Ref(key, url)


async def _orphans(store: Store, family: Ref) -> Timeline:
    return Timeline(store.history, family, None, await store.history.starting_with(family), {})


async def _unreadable(timeline: Timeline) -> dict[Info, str]:
    damaged = {}
    for info in (*timeline.earlier, *timeline.stranded):
        try:
            if not _agree(info, await timeline.read(info)):
                damaged[info] = "its listing does not match its content"
        except CacheDamaged as error:
            damaged[info] = str(error)
    return damaged


async def _remove(catalog: Catalog, page: Info) -> None:
    """Its newest sound version takes its place, marked as ended, so that the rest can be found."""
    storage = catalog.storage
    timeline = await storage.timeline(page.ref)
    if timeline.current and timeline.earlier:  # Only its listing is wrong.
        await storage.store.put(*await storage.encode(page.key, timeline.current))
    elif timeline.earlier:
        newest = await timeline.read(timeline.earlier[0])
        await storage.write(page.key, replace(newest, ended=newest.ended or time.time()))
        await storage.delete_versions(timeline.earlier[:1])
    else:
        await storage.store.delete([page.ref])
