"""What every subcommand is given."""

import argparse
from collections.abc import AsyncIterator

from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores.base import Store
from crawlproj.cli.filters import Filter
from crawlproj.utils.terminal import StatusLine

_BATCH_PAGES = 200
_BATCH_BYTES = 16_000_000


class Context:
    def __init__(self, project: ProjectCache, store: Store, opts: argparse.Namespace) -> None:
        self.project, self.store, self.opts = project, store, opts
        self.storage = Storage(store)
        self.filter = Filter(opts, project.rules)
        self.status = StatusLine()

    async def chosen(self) -> AsyncIterator[Info]:
        """The entries that the filters choose, with progress on the terminal."""
        number = 0
        async for info in self.store.scan():
            number += 1
            if number % 50 == 0:
                self.status.show(f"cache {self.opts.subcommand}: {number:,} entries")
            if self.filter.matches(info):
                yield info
        self.status.clear()


async def sized_batches(infos: AsyncIterator[Info]) -> AsyncIterator[list[Info]]:
    """Batches whose bodies fit in memory together."""
    batch: list[Info] = []
    size = 0
    async for info in infos:
        batch.append(info)
        size += info.raw_size
        if len(batch) >= _BATCH_PAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def with_entries(
    storage: Storage, infos: AsyncIterator[Info]
) -> AsyncIterator[list[tuple[Info, Entry | CacheDamaged]]]:
    """Read entries in batches. One that is deleted meanwhile is left out."""
    async for batch in sized_batches(infos):
        entries = await storage.read_many([info.ref for info in batch])
        yield [(i, entry) for i, entry in zip(batch, entries, strict=True) if entry is not None]
