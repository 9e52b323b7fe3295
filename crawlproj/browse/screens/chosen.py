"""The page and the version that an address names."""

import math
from typing import NamedTuple

from crawlproj.browse.screens.requests import requests_of
from crawlproj.browse.visit import NotFound, Visit, link, stamp
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import parse_key
from crawlproj.cache.query.history import oldest_first
from crawlproj.cache.query.requests import Copy, copy_got
from crawlproj.cache.storage.timeline import Timeline
from crawlproj.run.evidence import copy_in_run, recorded_page
from crawlproj.run.record.runs import Run
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import redact

_TYPED = ("query", "language", "like")  # The selector's, which the other tabs pass on.
_TOO_EARLY = "The cache has no version as old as the one that was asked for. This is its oldest."


class Chosen(NamedTuple):
    catalog: Catalog
    copy: Copy
    infos: list[Info]  # Oldest first.
    run: Run | None  # If it is shown as that run got it.
    typed: dict[str, str]
    warning: str = ""

    @property
    def timeline(self) -> Timeline:
        return self.copy.timeline

    @property
    def info(self) -> Info:
        return self.copy.info

    @property
    def number(self) -> int:
        return self.infos.index(self.info) + 1

    @property
    def until(self) -> float:
        """When the next version was first seen."""
        return next((info.stored for info in self.infos[self.number :]), math.inf)

    @property
    def parameters(self) -> dict[str, object]:
        """They name the same copy after a prune, or nothing."""
        page, exchange = self.timeline.page, self.copy.exchange
        own: dict[str, object] = {"url": page.url, "entry": page.key.hex()}
        if not self.run:
            return own | {"at": stamp(self.info)}
        return own | {"run": self.run.number, "exchange": exchange.id if exchange else ""}

    async def read(self) -> Entry:
        return await self.copy.read()

    def other(self, info: Info) -> "Chosen":
        return self._replace(copy=Copy(self.timeline, info), run=None, warning="")

    def neighbour(self) -> Info:
        """The version before it or, for the oldest, the one after it."""
        return self.infos[self.number - 2 if self.number > 1 else min(1, len(self.infos) - 1)]

    def link(self, screen: str, **parameters: object) -> str:
        own = self.parameters
        if parameters.get("tab") == "compare" and not self.run and self.infos[1:]:
            own["old_at"] = stamp(self.neighbour())
        return link(screen, **(own | self.typed | parameters))


async def chosen_page(visit: Visit) -> Chosen:
    catalog, url = await visit.catalog(), visit.text("url").strip()
    if "://" not in url:
        raise SetupError(f"This view needs a page's whole URL, and its address has {url!r}.")
    if not (timeline := await recorded_page(catalog, url, visit.parsed("entry", parse_key))):
        raise NotFound(f"{redact(url)} is not in the cache at {catalog.store.name}.")
    if not (infos := oldest_first(timeline)):
        raise CacheDamaged(f"the only version of {redact(url)} can't be read")
    typed = {name: visit.text(name) for name in _TYPED}
    if run := visit.optional_run():
        if not (chosen := await in_run(visit, timeline, run, visit.text("exchange"))):
            raise NotFound(f"The cache no longer has {redact(url)} as run {run.number} got it.")
        return chosen._replace(typed=typed)
    info = named_version(visit, infos, "version", "at")
    if not info and (near := visit.parsed("near", float)):
        info = timeline.nearest(near)
    if not info:
        info = infos[-1] if (when := visit.as_of()) is None else timeline.at(when)
    copy = Copy(timeline, info or infos[0])
    return Chosen(catalog, copy, infos, None, typed, "" if info else _TOO_EARLY)


async def in_run(visit: Visit, timeline: Timeline, run: Run, exchange: str = "") -> Chosen | None:
    catalog = await visit.catalog()
    if exchange:
        found = await (await requests_of(visit, run)).named({exchange})
        copy = await copy_got(catalog, found[exchange]) if found else None
    else:
        copy = await copy_in_run(catalog, timeline, run)
    return Chosen(catalog, copy, oldest_first(copy.timeline), run, {}) if copy else None


def named_version(visit: Visit, infos: list[Info], by_number: str, by_time: str) -> Info | None:
    if (when := visit.parsed(by_time, float)) is not None:
        # An import may since have shown that the version is older.
        seen = [i for i in infos if float(stamp(i)) <= when <= max(i.validated, float(stamp(i)))]
        if not seen:
            raise NotFound("The version that this address names has been deleted.")
        return seen[-1]
    if (number := visit.number(by_number)) > len(infos):
        raise NotFound(f"There is no version {number}: the page has {len(infos)}.")
    return infos[number - 1] if number else None
