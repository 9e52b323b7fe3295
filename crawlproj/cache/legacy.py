"""Replays the crawls of format versions 1 and 2, which recorded no exchanges.

Those releases noted only which callback took each page. So a replay has to search for the copy of
the nearest session, and wait for a login that a request may have overtaken. The same search serves
an offline crawl that no recorded run fits.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from scrapy import Request

from crawlproj.cache import steps
from crawlproj.cache.entry import CallbackRecord, Entry, Info
from crawlproj.cache.exchanges import calls
from crawlproj.cache.exchanges.records import Call
from crawlproj.cache.finder import Finder, Found
from crawlproj.cache.keys import Address
from crawlproj.cache.keys.traits import AFTER, LOGIN, ONE_OFF, Traits
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.forms import SOURCE, Forms
from crawlproj.cache.middleware.redirects import pass_filter_once
from crawlproj.cache.middleware.repeats import Repeats
from crawlproj.cache.middleware.sessions import AFTER_KEY, HOP_KEY
from crawlproj.cache.stores.base import Store, batches

POSTPONED = "_cache_postponed"
_LAST = 1_000_000
_QUIET_SECS = 0.5
# Version 2 ended a crawl with a record under this name, whose callback is the spider's plan.
_FINISHED = " (finished)"


def spider_of(record: CallbackRecord) -> str:
    return record.spider.removesuffix(_FINISHED)


def plan_in(record: CallbackRecord) -> str:
    """Empty for the record of a page."""
    return record.callback if record.spider.endswith(_FINISHED) else ""


async def taken_pages(
    store: Store, is_wanted: Callable[[Info], bool]
) -> AsyncIterator[tuple[Info, CallbackRecord]]:
    async for batch in batches(info async for info in store.scan() if is_wanted(info)):
        infos = {info.key: info for info in batch}
        for record in await store.records(list(infos)):
            yield infos[record.key], record


def call_of(record: CallbackRecord) -> Call:
    meta: dict[str, Any] = {}
    own_data = ""
    for need in filter(None, record.needs.split("\n")):
        name, has_value, value = need.partition("=")
        with suppress(ValueError):
            if need == "start=":
                meta["is_start_request"] = True
            elif has_value and name == "handles":
                meta.setdefault(calls.HANDLED, []).extend([int(value)] if value else [])
            elif has_value and name in calls.KEPT_META:
                meta[name] = json.loads(value)
            elif not has_value and not own_data and not calls.is_our_meta(need):
                is_meta = need not in (calls.CB_KWARGS, calls.ERRBACK, calls.INLINE)
                own_data = f"meta[{need!r}]" if is_meta else need
    return Call(record.callback, meta, own_data)


class Search:
    """Finds pages for a crawl whose requests may race otherwise than the live ones did."""

    def __init__(self, cache: FailSafeCache, forms: Forms, repeats: Repeats) -> None:
        self._cache, self._forms, self._repeats = cache, forms, repeats
        self._reached: set[str] = set()  # The logins and steps that have been replayed.
        self._logins: dict[str, list[Info]] = {}  # By URL.
        self._one_offs: set[bytes] = set()
        self._batches_left: dict[bytes, int] = {}
        self._last_found = time.monotonic()

    def note(self, address: Address, entry: Entry | None) -> None:
        self._reached.update(steps.marks_of(address.traits.get(AFTER, "")))
        if entry:
            self._last_found = time.monotonic()
        if entry and entry.step:
            kind, _, name = entry.step.partition(":")
            self._reached.update([steps.mark(entry.step), *([name] if kind == "login" else ())])

    async def find(
        self, finder: Finder, request: Request, address: Address, found: Found
    ) -> Found | Request:
        """`found` is what the request's key gives. A request is returned to be asked later."""
        self.note(address, None)
        self._reached.add(address.traits.get(LOGIN, ""))
        while not found.entry:
            found = await self._nearest(finder, request, address)
            if found.entry:
                _follow(request, found.entry.traits or address.traits)
            elif POSTPONED in request.meta and time.monotonic() < self._last_found + _QUIET_SECS:
                await asyncio.sleep(_QUIET_SECS / 10)  # The login may be in its callback.
            else:
                login = await self._same_login(finder, request, address)
                return login or _postponed(request, found) or found
        if found.entry.no_reuse == "source":
            found = await self._of_the_last_crawl(finder, request, address, found)
        assert found.entry
        if any(value.startswith(ONE_OFF) for value in (found.entry.traits or {}).values()):
            self._one_offs.add(found.ref.key)
        if found.entry.repeats:
            return await self._next_batch(found, self._repeats.is_again(request, address.name))
        return found

    async def _nearest(
        self, finder: Finder, request: Request, address: Address, *, newest: bool = False
    ) -> Found:
        """The nearest copy whose differences are all tolerated, or what stands in the way."""
        refused, mine = Found(address.ref), address.traits
        for prefix in (address.kin, address.family):
            usable = []
            for variant in await finder.variants(request, address, prefix):
                assert variant.entry
                stored = finder.keys.traits.without_ignored(variant.entry.traits or {})
                blocking = frozenset(
                    name
                    for name in variant.differences
                    if not self._tolerates(variant, name, stored.get(name, ""), mine.get(name, ""))
                )
                if not blocking:
                    rank = () if newest else _distance(stored, mine)
                    usable.append(((*rank, -variant.entry.validated), variant))
                elif not refused.cause or len(blocking) < len(refused.differences):
                    refused = Found(address.ref, None, "variant", blocking)
            if usable:
                return min(usable, key=lambda candidate: candidate[0])[1]
        return refused

    def _tolerates(self, variant: Found, trait: str, stored: str, mine: str) -> bool:
        """A user's page goes only to a crawl that has replayed that user's login."""
        if trait == LOGIN:
            return not stored or stored in self._reached
        if trait == AFTER:
            missing = set(steps.marks_of(stored)) - self._reached
            return not any(map(steps.is_personal, missing)) and not (missing and mine)
        # A time or a random id never comes again. A cursor would, and so its page has been taken.
        are_one_offs = stored.startswith(ONE_OFF) and mine.startswith(ONE_OFF)
        return are_one_offs and variant.ref.key not in self._one_offs

    async def _same_login(self, finder: Finder, request: Request, address: Address) -> Found | None:
        """A stored form has only its last token, which may have gone with another login."""
        if SOURCE not in request.meta or not steps.has_password(request):
            return None

        async def scan() -> list[Info]:
            infos = self._cache.storage.store.scan()
            return [
                info async for info in infos if info.url == address.url and info.method != "GET"
            ]

        if address.url not in self._logins:
            self._logins[address.url] = await self._cache.collect(scan)
        name, _ = self._forms.name_step(request, address, "login")
        for info in finder.newest_first(self._logins[address.url]):
            entry = await finder.read(info.ref)
            if entry and entry.step == f"login:{name}" and entry.traits == address.traits:
                return Found(info.ref, entry)
        return None

    async def _of_the_last_crawl(
        self, finder: Finder, request: Request, address: Address, form: Found
    ) -> Found:
        """An earlier crawl's copy of a form holds a token that the last one never sent."""
        newest = await self._nearest(finder, request, address, newest=True)
        if not newest.entry or newest.ref.key == form.ref.key:
            return form
        records = await finder.records([form.ref.key, newest.ref.key])
        last = max((record.run for record in records), default=0)
        if any(record.key == form.ref.key and record.run == last for record in records):
            return form
        _follow(request, newest.entry.traits or address.traits)
        return newest

    async def _next_batch(self, last: Found, is_again: bool) -> Found:
        """The answers of a URL that was asked for in batches are its versions, in their order."""
        assert last.entry
        stored, repeats = last.entry.stored, last.entry.repeats
        left = self._batches_left.get(last.ref.key, 0) - 1 if is_again else repeats
        self._batches_left[last.ref.key] = left
        if left <= 0:
            return last

        async def read() -> list[Entry]:
            timeline = await self._cache.storage.timeline(last.ref)
            before = [info for info in timeline.earlier if info.stored < stored]
            return [await timeline.read(info) for info in before[left - 1 : left]]

        wanted = [e for e in await self._cache.collect(read) if e.repeats == repeats - left]
        return Found(last.ref, wanted[0]) if wanted else Found(last.ref, cause="deleted")


def _postponed(request: Request, found: Found) -> Request | None:
    """Put a request last in the queue if it has overtaken the login that it came after."""
    if POSTPONED in request.meta or not found.differences or found.differences - {LOGIN, AFTER}:
        return None
    later = request.replace(priority=request.priority - _LAST)
    later.meta[POSTPONED] = True
    pass_filter_once(later)
    return later


def _follow(request: Request, stored: Traits) -> None:
    """A replay has reached a page by another way than the crawl did. Go on as the crawl did."""
    if HOP_KEY not in request.meta:
        request.meta[AFTER_KEY] = stored.get(AFTER, "")


def _distance(stored: Traits, mine: Traits) -> tuple[int, ...]:
    """How unlike two sessions are, with the weightiest difference first.

    A later step can undo an earlier one, so their order counts. A choice is known to change pages,
    while an action only may.
    """
    then, now = (
        list(dict.fromkeys(reversed(steps.marks_of(traits.get(AFTER, "")))))
        for traits in (stored, mine)
    )
    is_reordered = [each for each in then if each in now] != [each for each in now if each in then]
    unshared = set(then) ^ set(now)
    choices = [each for each in unshared if not steps.is_personal(each)]
    return stored.get(LOGIN) != mine.get(LOGIN), is_reordered, len(choices), len(unshared)
