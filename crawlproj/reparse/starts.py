"""Finds where a spider's last crawl began, for a reparse that the spider itself can't start."""

import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple, Self

from crawlproj.cache import legacy
from crawlproj.cache.entry import Info, is_variant
from crawlproj.cache.exchanges.calls import own_data_of
from crawlproj.cache.exchanges.codec import decode_row
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Call, Recording
from crawlproj.cache.policy import is_lasting
from crawlproj.cache.stores.base import Store
from crawlproj.utils.sites import site_of

# Format version 1 does not say which pages were start pages, so all of them count.
_LAST = """
    SELECT url, call FROM pages
    WHERE (is_start, run) = (SELECT is_start, run FROM pages ORDER BY 1 DESC, 2 DESC LIMIT 1)
    ORDER BY has_callback, time"""


class StartPage(NamedTuple):
    url: str
    call: Call


class StartPages:
    """They are listed in a temporary file, which keeps memory flat."""

    def __init__(self, sites: set[str] | None) -> None:
        self._sites = sites
        self.plans: set[str] = set()  # Those of the spider's finished crawls.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE pages (url, call, is_start, has_callback, run, time)")

    @classmethod
    async def of(cls, store: Store, spider: str, sites: set[str] | None, until: float) -> Self:
        self, log = cls(sites), Log(store)
        recordings = await log.recordings(spider)
        self.plans.update(each.first.plan for each in recordings if each.is_finished)
        for recording in reversed(recordings):
            if recording.ended <= until and await self._add_run(log, recording):
                return self
        async for info, record in legacy.taken_pages(store, self._is_wanted):
            if legacy.spider_of(record) != spider:
                continue
            if plan := legacy.plan_in(record):
                self.plans.add(plan)
            elif record.run <= until:
                has_traits = is_variant(info.key) and is_lasting(info.status)
                self._add(info, legacy.call_of(record), has_traits, record.run)
        return self

    def __iter__(self) -> Iterator[StartPage]:
        return (StartPage(url, Call(*json.loads(call))) for url, call in self._db.execute(_LAST))

    async def _add_run(self, log: Log, recording: Recording) -> bool:
        """Return whether it has a start page on the sites."""
        for part in recording.parts:
            async for rows in log.chunks(part):
                for exchange in (decode_row(row, part) for row in rows):
                    is_start = exchange.is_delivered and exchange.key and exchange.call.is_start
                    if is_start and self._is_wanted(exchange.info):
                        self._add(exchange.info, exchange.call, bool(exchange.traits), 0)
        return self._db.total_changes > 0

    def _is_wanted(self, info: Info) -> bool:
        return not self._sites or site_of(info.url) in self._sites

    def _add(self, info: Info, call: Call, has_traits: bool, run: float) -> None:
        call = call._replace(own_data=own_data_of(call, info.method, has_traits))
        values = info.url, json.dumps(call), call.is_start, bool(call.callback), run, info.validated
        self._db.execute("INSERT INTO pages VALUES (?, ?, ?, ?, ?, ?)", values)


async def sites_of(store: Store, spider: str) -> dict[str, str]:
    """The sites that `spider` has pages of, each with one of its URLs."""
    sites: dict[str, str] = {}
    async with store:
        for recording in await Log(store).recordings(spider):
            for part in recording.parts:
                sites |= part.sites
        async for info, record in legacy.taken_pages(store, lambda i: site_of(i.url) not in sites):
            if record.spider == spider:
                sites[site_of(info.url)] = info.url
    return sites
