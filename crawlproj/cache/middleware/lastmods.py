"""Expires the stored pages that a sitemap says have changed."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import policy, sitemaps
from crawlproj.cache.entry import Entry
from crawlproj.cache.estimate import DAY
from crawlproj.cache.keys import Keys
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.utils.sites import on_host_of, site_of

_TOGETHER = 50
_MOST_HOPS = 3
_MOST_REMEMBERED = 100_000


class Lastmods:
    """The mark is made in the cache, so it holds for every worker, and for the next run."""

    def __init__(self, cache: FailSafeCache, keys: Keys, started: float) -> None:
        self._cache, self._keys, self._started = cache, keys, started
        self._coming: dict[str, float] = {}  # Times after today, for pages that may be new.

    def take(self, url: str) -> float:
        """The `lastmod` that a download of the page answers, if that has to be remembered."""
        return self._coming.pop(url, 0)

    async def note(self, response: Response) -> None:
        if not sitemaps.is_sitemap(response.body):
            return
        dated = (each for each in sitemaps.read_sitemap(response.body) if each.lastmod)
        with suppress(ValueError):  # The spider reports that, if it minds.
            while batch := list(islice(dated, _TOGETHER)):
                await asyncio.gather(*(self._expire(response.url, e.url, e.lastmod) for e in batch))

    async def _expire(self, base: str, link: str, lastmod: float, hops: int = _MOST_HOPS) -> None:
        try:
            address = self._keys.address(Request(url := urljoin(base, link)))
        except ValueError:
            return
        if hops == _MOST_HOPS and site_of(base) != site_of(url):  # Our spiders may ask for it here.
            await self._expire(base, on_host_of(base, url), lastmod)
        if lastmod > time.time() + DAY and len(self._coming) < _MOST_REMEMBERED:
            self._coming[address.url] = lastmod
        for ref in await self._cache.refs_of(address):
            if not (entry := await self._cache.read(ref, 0)):
                continue
            # Another worker, or an earlier link, may have fetched it in this very run.
            if entry.validated < self._started and is_outdated(entry, lastmod, time.time()):
                await self._cache.edit(ref, lambda e: replace(e, outdated=True, lastmod=lastmod))
            if hops and entry.status in policy.REDIRECTS:
                await self._expire(url, entry.header("Location") or "", lastmod, hops - 1)


def is_outdated(entry: Entry, lastmod: float, now: float) -> bool:
    """A time that is over a day ahead can't be true, and counts once for now."""
    return lastmod > entry.validated and (lastmod != entry.lastmod or lastmod <= now + DAY)
