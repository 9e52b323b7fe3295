"""Finds the stored pages that a spider's callbacks were given."""

import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from typing import NamedTuple

from crawlproj.cache.entry import FAMILY_SIZE, VARIANT_MARK, CallbackRecord, Info, Ref
from crawlproj.cache.query.catalog import sized_batches
from crawlproj.cache.stores.base import BATCH, Store, batches
from crawlproj.utils.sites import site_of


class Batch(NamedTuple):
    """Still compressed, which makes it cheap to send to another process."""

    pages: list[tuple[Ref, bytes, list[CallbackRecord]]]
    dictionaries: dict[bytes, bytes | None]


async def read(store: Store, spider: str, wanted: Callable[[Info], bool]) -> AsyncIterator[Batch]:
    async for taken in _taken(store, spider, _oldest_first(store, spider, wanted)):
        blobs = await store.get([info.ref for info, _ in taken])
        names = {info.dictionary for info, _ in taken if info.dictionary}
        yield Batch(
            [
                (i.ref, blob, records)
                for (i, records), blob in zip(taken, blobs, strict=True)
                if blob is not None
            ],
            {name: await store.get_dictionary(name) for name in names},
        )


async def sites_of(store: Store, spider: str) -> dict[str, str]:
    """The sites that `spider` has pages of, each with one of its URLs."""
    sites: dict[str, str] = {}

    async with store:
        unknown = (info async for info in store.scan() if site_of(info.url) not in sites)
        async for taken in _taken(store, spider, unknown):
            sites.update({site_of(info.url): info.url for info, _ in taken})
    return sites


async def _oldest_first(
    store: Store, spider: str, wanted: Callable[[Info], bool]
) -> AsyncIterator[Info]:
    """So that where two pages give one key, as after a page has moved, the newer one wins."""
    with closing(sqlite3.connect("")) as db:  # A temporary file keeps memory flat.
        db.execute(f"CREATE TABLE infos ({', '.join(Info._fields)})")
        insert = f"INSERT INTO infos VALUES ({', '.join('?' * len(Info._fields))})"
        async for batch in batches(store.scan()):
            db.executemany(insert, [info for info in batch if wanted(info)])
        await _drop_earlier_variants(db, store, spider)
        for row in db.execute("SELECT * FROM infos ORDER BY validated"):
            yield Info(*row)


async def _drop_earlier_variants(db: sqlite3.Connection, store: Store, spider: str) -> None:
    """Of a page's variants, keep those that the spider took in the last crawl that took any."""
    family = f"substr(key, 1, {FAMILY_SIZE - len(VARIANT_MARK)})"
    varied = f"SELECT {family} FROM infos WHERE instr(key, ?)"
    keys = db.execute(f"SELECT key FROM infos WHERE {family} IN ({varied})", [VARIANT_MARK])
    db.execute("CREATE TABLE runs (key, run)")
    while batch := keys.fetchmany(BATCH):
        records = await store.records([key for (key,) in batch])
        db.executemany(
            "INSERT INTO runs VALUES (?, ?)",
            [(r.key, r.run) for r in records if r.spider == spider],
        )
    ranked = f"SELECT key, max(run) AS own, max(max(run)) OVER (PARTITION BY {family}) AS last"
    earlier = f"SELECT key FROM ({ranked} FROM runs GROUP BY key) WHERE own < last"
    db.execute(f"DELETE FROM infos WHERE key IN ({earlier})")


async def _taken(
    store: Store, spider: str, infos: AsyncIterator[Info]
) -> AsyncIterator[list[tuple[Info, list[CallbackRecord]]]]:
    """Each page, with the callbacks that took it in the latest crawl that reached it."""
    async for batch in sized_batches(infos):
        latest: defaultdict[bytes, list[CallbackRecord]] = defaultdict(list)
        records = [
            t for t in await store.records([info.key for info in batch]) if t.spider == spider
        ]
        for record in sorted(records, key=lambda record: -record.run):
            if record.key not in latest or latest[record.key][0].run == record.run:
                latest[record.key].append(record)
        if taken := [(info, latest[info.key]) for info in batch if info.key in latest]:
            yield taken
