"""Copies, exports and imports pages, and counts what became of each."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from crawlproj.cache.entry import CallbackRecord, Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.pruning import last_runs
from crawlproj.cache.exchanges.records import NAME_SIZE, Part, Recording
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.cache.query.history import oldest_first
from crawlproj.cache.storage import Storage
from crawlproj.cache.storage.codec import name_of
from crawlproj.cache.stores.base import Store
from crawlproj.cache.transfer.imported import Damaged, Imported, Skipped
from crawlproj.cache.transfer.revisits import Revisits
from crawlproj.cache.transfer.runs import Chunk, NeededBodies, RunImporter, read_part
from crawlproj.cache.transfer.sources import read_path, with_archives
from crawlproj.cache.transfer.warc_out import WarcFile
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import replacing
from crawlproj.utils.times import timestamp


class Transfer:
    """`tally` counts `done`, `already_there`, `not_cacheable`, `filtered_out`, `no_original`,
    `no_body`, `not_http` and `damaged`. `versions` counts the earlier ones that went along, and
    `runs` the runs whose exchanges did.
    """

    def __init__(self, catalog: Catalog, chosen: Filter, on_damage: Callable[[str], None]) -> None:
        self._catalog, self._chosen, self._on_damage = catalog, chosen, on_damage
        self.tally: Counter[str] = Counter()
        self.versions, self.runs, self.has_unread_path = 0, 0, False
        self._keys: set[bytes] | None = set() if chosen.is_set else None  # Of the chosen pages.
        self._importer, self._began = RunImporter(Log(catalog.store)), time.time()

    async def copy_to(self, store: Store) -> None:
        if store.name in (self._catalog.store.name, "memory://"):
            raise SetupError(f"Can't copy to {store.name}. Give the URL of another lasting cache.")
        async with store:
            target = Storage(store, history=self._catalog.project.rules.history)
            has_versions = target.keeps_history and await self._catalog.storage.has_versions()
            async for pages in self._stored_pages():
                await self._add(target, pages)
                for page in pages if has_versions else ():
                    async for version in self._earlier(page):
                        self.versions += await target.add_capture(page.key, version)
            await target.finish_writing()
            importer = RunImporter(Log(store))
            async for record in self._runs(with_earlier=target.keeps_history):
                await importer.add(record)
            self.runs = len(importer.runs)

    async def export_to(self, path: Path, *, all_versions: bool = False) -> None:
        if not path.name.lower().endswith((".warc", ".warc.gz")):
            raise SetupError(f"{path} must end in .warc.gz or .warc")
        keys = self._catalog.project.keys
        try:
            with replacing(path) as file:
                warc, needed = WarcFile(file, path.name), NeededBodies()
                if not all_versions:
                    with suppress(CacheDamaged):  # It is reported with the runs.
                        await needed.add(Log(self._catalog.store), await self._recordings(False))
                async for pages in self._stored_pages():
                    for page in pages:
                        is_plain = keys.is_plain(Ref(page.key, page.entry.url))
                        key = None if is_plain else page.key
                        if not all_versions:
                            async for version in self._needed(page, needed):
                                warc.add_captures(version, key, [])
                                self.versions += 1
                            warc.add(page.entry, key, page.records)
                            continue
                        async for version in self._earlier(page):
                            warc.add_captures(version, key, [])
                            self.versions += 1
                        warc.add_captures(page.entry, key, page.records)
                    self.tally["done"] += len(pages)
                runs = set()
                async for record in self._runs(with_earlier=all_versions):
                    warc.add_run_record(record)
                    runs.add((record.part if isinstance(record, Chunk) else record).run)
                self.runs = len(runs)
                if not self.tally["done"] and path.exists():
                    raise SetupError(f"No page matches, so {path} is left as it is")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise SetupError(f"Can't write {path}: {error.strerror}") from None

    async def import_from(self, paths: Sequence[Path]) -> None:
        catalog = self._catalog
        try:
            for path in paths:
                path.stat()  # So that a mistyped one imports nothing.
            sources = [each for path in paths for each in with_archives(path)]
            with closing(Revisits()) as revisits:
                for path in sources:
                    try:
                        await self._import(path, revisits)
                    except SetupError as error:
                        if len(sources) == 1:
                            raise
                        self.has_unread_path = True
                        self._damaged(str(error))
                async for filled in revisits.filled(catalog):
                    if filled:
                        await self._put_in(filled)
                    else:
                        self.tally["no_original"] += 1
        except OSError as error:
            raise SetupError(f"Can't read {error.filename or path}: {error.strerror}") from None
        finally:
            await catalog.storage.finish_writing()
        if not self.tally:
            raise SetupError(f"{', '.join(map(str, paths))} holds no pages")

    async def _import(self, path: Path, revisits: Revisits) -> None:
        catalog, now = self._catalog, time.time()
        for page in read_path(catalog.project, path):
            if isinstance(page, Damaged):
                self._damaged(str(page))
            elif isinstance(page, Chunk | Part):
                if isinstance(page, Part):
                    page.imported = self._began
                if not self._chosen.is_set:
                    await self._importer.add(page)
                    self.runs = len(self._importer.runs)
            elif isinstance(page, Skipped):
                self.tally[page.reason] += 1
            elif not self._chosen.matches(page.entry, catalog.project.rules, now):
                self.tally["filtered_out"] += 1
            elif page.refers_to:
                revisits.postpone(page)
            else:
                revisits.note_original(page)
                await self._put_in(page)
            catalog.on_progress(self.tally.total())

    async def _put_in(self, page: Imported) -> None:
        """One that had been put in before its export still wins over the runs that come with it."""
        is_later = page.entry.put_in > 0
        page.entry.put_in = math.nextafter(self._began, math.inf) if is_later else self._began
        await self._add(self._catalog.storage, [page])

    async def _recordings(self, with_earlier: bool) -> list[Recording]:
        recordings = await Log(self._catalog.store).recordings()
        if (as_of := self._catalog.as_of) is not None:
            recordings = [recording for recording in recordings if recording.ended <= as_of]
        return recordings if with_earlier else last_runs(recordings)

    async def _needed(self, page: Imported, needed: NeededBodies) -> AsyncIterator[Entry]:
        """The earlier versions of the page that the exported runs got."""
        if names := needed.of(page.key) - {name_of(page.entry.body)[:NAME_SIZE]}:
            async for version in self._earlier(page):
                if name_of(version.body)[:NAME_SIZE] in names:
                    yield version

    async def _runs(self, *, with_earlier: bool) -> AsyncIterator[Chunk | Part]:
        """Call it once the pages have been read."""
        log = Log(self._catalog.store)
        try:
            recordings = await self._recordings(with_earlier)
        except CacheDamaged as error:
            self._damaged(str(error))
            return
        for recording in recordings:
            for part in recording.parts:
                try:
                    async for record in read_part(log, part, self._keys):
                        yield record
                except CacheDamaged as error:
                    self._damaged(f"the run of {part.spider} at {timestamp(part.started)}: {error}")

    async def _stored_pages(self) -> AsyncIterator[list[Imported]]:
        async for batch in self._catalog.entries(self._chosen):
            keys = [info.key for info, _ in batch]
            records: defaultdict[bytes, list[CallbackRecord]] = defaultdict(list)
            for record in await self._catalog.store.records(keys) if keys else ():
                records[record.key].append(record)
            pages = []
            for info, entry in batch:
                if isinstance(entry, CacheDamaged):
                    self._damaged(f"{info.url}: {entry}")
                else:
                    pages.append(Imported(info.key, entry, records[info.key]))
            if self._keys is not None:
                self._keys.update(page.key for page in pages)
            if pages:
                yield pages

    async def _earlier(self, page: Imported) -> AsyncIterator[Entry]:
        """The versions before `page`, oldest first."""
        timeline = await self._catalog.storage.timeline(Ref(page.key, page.entry.url))
        for info in oldest_first(timeline):
            if info.stored < page.entry.stored:
                try:
                    yield await timeline.read(info)
                except CacheDamaged as error:
                    self._damaged(f"{info.url}: its version of {timestamp(info.stored)}: {error}")

    async def _add(self, target: Storage, pages: list[Imported]) -> None:
        for page in pages:
            is_news = await target.add_capture(page.key, page.entry)
            self.tally["done" if is_news else "already_there"] += 1
        if records := [record for page in pages for record in page.records]:
            await target.store.add_records(records)

    def _damaged(self, message: str) -> None:
        self.tally["damaged"] += 1
        self._on_damage(message)
