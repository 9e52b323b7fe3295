"""What a run asked for, how it got there, and what it got."""

import math
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple, Self

from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.exchanges.codec import body_name_of, decode_row, ids_of, key_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import NAME_SIZE, Exchange, Part, Recording
from crawlproj.cache.keys.traits import lasting_traits
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.storage.codec import name_of
from crawlproj.cache.storage.timeline import Timeline
from crawlproj.utils.secrets import scrubbed


class Copy(NamedTuple):
    """One version of a page and, if it is known, the exchange in which a run got it."""

    timeline: Timeline
    info: Info
    exchange: Exchange | None = None

    async def read(self) -> Entry:
        """With the headers that the run got."""
        entry = await self.timeline.read(self.info)
        return self.exchange.entry(entry.body) if self.exchange else entry


class Requests:
    """The exchanges of one run, in the order in which they ended."""

    def __init__(self, catalog: Catalog, recording: Recording) -> None:
        self._catalog, self._log, self.recording = catalog, Log(catalog.store), recording

    @classmethod
    async def of_run(cls, catalog: Catalog, spider: str, run: str) -> Self | None:
        """None if the run is from before exchanges were recorded, or they have been pruned."""
        recordings = await Log(catalog.store).recordings(spider)
        return next((cls(catalog, each) for each in recordings if each.first.run == run), None)

    @classmethod
    async def last_with(
        cls, catalog: Catalog, key: bytes, version: Entry, until: float = math.inf
    ) -> tuple[Self, Exchange] | None:
        """The last run that got this version, which was replaced at `until`."""
        name = name_of(version.body)[:NAME_SIZE]
        for recording in reversed(await Log(catalog.store).recordings()):
            is_then = recording.first.started <= until and recording.ended >= version.stored
            if is_then and any(part.may_have(version.url) for part in recording.parts):
                requests = cls(catalog, recording)
                async for part, row in requests._rows():
                    if key_of(row) == key and body_name_of(row) == name:
                        return requests, decode_row(row, part)
        return None

    @property
    def total(self) -> int:
        return sum(part.exchanges for part in self.recording.parts)

    async def __aiter__(self) -> AsyncIterator[Exchange]:
        async for part, row in self._rows():
            yield decode_row(row, part)

    async def named(self, ids: Collection[str]) -> dict[str, Exchange]:
        found: dict[str, Exchange] = {}
        async for part, row in self._rows():
            if len(found) == len(ids):
                break
            if (own := ids_of(row, part)[0]) in ids:
                found[own] = decode_row(row, part)
        return found

    async def way_to(self, exchange_id: str) -> list[Exchange]:
        """From a start request to this one. It is empty if the run has no such exchange."""
        parents = dict([ids_of(row, part) async for part, row in self._rows()])
        way = []
        while exchange_id in parents:
            way.append(exchange_id)
            exchange_id = parents.pop(exchange_id)
        found = await self.named(set(way))
        return [found[each] for each in reversed(way) if each in found]

    async def children_of(self, exchange_id: str) -> AsyncIterator[Exchange]:
        async for part, row in self._rows():
            if ids_of(row, part)[1] == exchange_id:
                yield decode_row(row, part)

    async def for_urls(self, urls: Collection[str]) -> dict[str, Exchange]:
        """The last exchange of each. The URLs have no secrets, as in the record of runs."""
        return {url: each async for each in self if (url := scrubbed(each.url)) in urls}

    async def for_page(self, timeline: Timeline) -> Exchange | None:
        """The last one that got this entry or, failing that, the same page in another session."""
        key, traits = timeline.page.key, timeline.current.traits if timeline.current else None
        exact = alike = None
        async for part, row in self._rows():
            if key_of(row) == key:
                exact = decode_row(row, part)
            elif key_of(row).startswith(key[:NAME_SIZE]):
                exchange = decode_row(row, part)
                if lasting_traits(exchange.traits) == lasting_traits(traits):
                    alike = exchange
        return exact or alike

    async def _rows(self) -> AsyncIterator[tuple[Part, bytes]]:
        done = 0
        for part in self.recording.parts:
            async for rows in self._log.chunks(part):
                for row in rows:
                    yield part, row
                done += len(rows)
                self._catalog.on_progress(done)


async def copy_got(catalog: Catalog, exchange: Exchange) -> Copy | None:
    """None if it got no response, or that version has been deleted."""
    if not exchange.key:
        return None
    timeline = await catalog.storage.timeline(exchange.ref)
    info = timeline.nearest(exchange.validated, exchange.body_name)
    return Copy(timeline, info, exchange) if info else None
