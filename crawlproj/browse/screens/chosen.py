"""The page and the version that an address names."""

from typing import NamedTuple

from crawlproj.browse.visit import NotFound, Visit, link
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import parse_key
from crawlproj.cache.query.history import oldest_first, timeline_of
from crawlproj.cache.query.page import url_before_scrubbing
from crawlproj.cache.query.question import Question
from crawlproj.cache.storage.timeline import Timeline
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN
from crawlproj.utils.text import redact


class Chosen(NamedTuple):
    catalog: Catalog
    timeline: Timeline
    infos: list[Info]  # Oldest first.
    number: int  # From 1.
    is_too_early: bool  # Whether the page has no version as old as the one that was asked for.

    @property
    def info(self) -> Info:
        return self.infos[self.number - 1]

    async def read(self, number: int = 0) -> Entry:
        return await self.timeline.read(self.infos[self.checked(number or self.number) - 1])

    def checked(self, number: int) -> int:
        if number > len(self.infos):
            raise NotFound(f"There is no version {number}: the page has {len(self.infos)}.")
        return number

    def link(self, screen: str, **parameters: object) -> str:
        page = self.timeline.page
        own = {"url": page.url, "entry": page.key, "version": self.number}
        return link(screen, **(own | parameters))


async def chosen_page(visit: Visit) -> Chosen:
    catalog, url = await visit.catalog(), visit.text("url").strip()
    if "://" not in url:
        raise SetupError(f"This view needs a page's whole URL, and its address has {url!r}.")
    key = visit.parsed("entry", parse_key)
    if HIDDEN in url:  # The record of runs leaves a URL's secrets out.
        url = await url_before_scrubbing(catalog, url, key)
    timeline = await timeline_of(catalog, Question(url, key=key))
    if not timeline:
        raise NotFound(f"{redact(url)} is not in the cache at {catalog.store.name}.")
    if not (infos := oldest_first(timeline)):
        raise CacheDamaged(f"the only version of {redact(url)} can't be read")
    then = infos[-1] if (when := visit.as_of()) is None else timeline.at(when)
    number = visit.number("version", infos.index(then) + 1 if then else 1)
    chosen = Chosen(catalog, timeline, infos, number, is_too_early=not then)
    chosen.checked(number)
    return chosen
