"""Finds pages for an offline crawl, whose requests may race otherwise than the live ones did."""

import asyncio
import time

from scrapy import Request

from crawlproj.cache import steps
from crawlproj.cache.entry import Info, Ref
from crawlproj.cache.finder import Finder, Found, is_one_off
from crawlproj.cache.keys import Address
from crawlproj.cache.keys.traits import AFTER, LOGIN
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.forms import SOURCE, Forms
from crawlproj.cache.middleware.redirects import pass_filter_once
from crawlproj.cache.middleware.sessions import Sessions

POSTPONED = "_cache_postponed"
_LAST = 1_000_000
_QUIET_SECS = 0.5


class Replay:
    def __init__(self, cache: FailSafeCache, sessions: Sessions, forms: Forms) -> None:
        self._cache, self._sessions, self._forms = cache, sessions, forms
        self._logins: dict[str, list[Info]] = {}  # By URL.
        self._one_offs: set[bytes] = set()
        self._batches_left: dict[bytes, int] = {}
        self._last_found = time.monotonic()

    async def find(self, finder: Finder, request: Request, address: Address, own: Found) -> Found:
        found = await finder.latest(own, address)
        while not found.entry:
            found = await finder.nearest(request, address, self._tolerates)
            if found.entry:
                self._sessions.follow(request, found.entry.traits or address.traits)
            elif POSTPONED in request.meta and time.monotonic() < self._last_found + _QUIET_SECS:
                await asyncio.sleep(_QUIET_SECS / 10)  # The login may be in its callback.
            else:
                return await self._same_login(finder, request, address) or found
        if found.entry.no_reuse == "source":
            found = await self._of_the_last_crawl(finder, request, address, found)
        assert found.entry
        self._last_found = time.monotonic()
        if any(is_one_off(value, value) for value in (found.entry.traits or {}).values()):
            self._one_offs.add(found.ref.key)
        return found

    async def next_batch(self, last: Found, again: bool) -> Found:
        """Give the answers of a page that was asked for in batches, in their order."""
        assert last.entry
        left = self._batches_left.get(last.ref.key, 0) - 1 if again else last.entry.repeats
        self._batches_left[last.ref.key] = left
        if left <= 0:
            return last
        entry = await self._cache.version_before(last.ref, last.entry, left)
        return Found(last.ref, entry, "batches")

    def postponed(self, request: Request, found: Found) -> Request | None:
        """Put a request last in the queue if it has overtaken the login that it came after."""
        if POSTPONED in request.meta or not found.differences or found.differences - {LOGIN, AFTER}:
            return None
        later = request.replace(priority=request.priority - _LAST)
        later.meta[POSTPONED] = True
        pass_filter_once(later)
        return later

    async def _same_login(self, finder: Finder, request: Request, address: Address) -> Found | None:
        """A stored form has only its last token, which may have gone with another login."""
        if SOURCE not in request.meta or not steps.has_password(request):
            return None
        if address.url not in self._logins:
            self._logins[address.url] = await self._cache.forms_at(address.url)
        name, _ = self._forms.name_step(request, address, "login")
        return await finder.same_step(self._logins[address.url], address, f"login:{name}")

    async def _of_the_last_crawl(
        self, finder: Finder, request: Request, address: Address, form: Found
    ) -> Found:
        """An earlier crawl's copy of a form holds a token that the last one never sent."""
        newest = await finder.nearest(request, address, self._tolerates, newest=True)
        if not newest.entry or newest.ref.key == form.ref.key:
            return form
        records = await finder.records([form.ref.key, newest.ref.key])
        last = max((record.run for record in records), default=0)
        if any(record.key == form.ref.key and record.run == last for record in records):
            return form
        self._sessions.follow(request, newest.entry.traits or address.traits)
        return newest

    def _tolerates(self, ref: Ref, trait: str, stored: str, mine: str) -> bool:
        if trait in (LOGIN, AFTER):
            return self._sessions.may_replay(trait, stored, mine)
        # A time or a random id never comes again. A cursor would, and so its page has been taken.
        return is_one_off(stored, mine) and ref.key not in self._one_offs
