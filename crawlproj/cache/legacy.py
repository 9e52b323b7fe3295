"""Replays the crawls of format versions 1 and 2, which recorded no exchanges.

Those releases noted only which callback took each page. So a replay has to search for the copy of
the nearest session, and wait for a login that a request may have overtaken. The same search serves
an offline crawl that no recorded run fits.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from scrapy import Request
from scrapy.http import Response, TextResponse

from crawlproj.cache.entry import CallbackRecord, Entry, Info
from crawlproj.cache.exchanges import calls
from crawlproj.cache.exchanges.records import Call
from crawlproj.cache.finder import Finder, Found
from crawlproj.cache.keys import Address, fields
from crawlproj.cache.keys.traits import (
    ACTIONS,
    AFTER,
    LOGIN,
    ONE_OFF,
    SESSION,
    Traits,
    split_cookie,
)
from crawlproj.cache.keys.words import CSRF, TOKEN, digest, looks_generated
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.redirects import pass_filter_once
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.session import logins, repeats, steps
from crawlproj.cache.session.session import Session
from crawlproj.cache.session.suppliers import Delivered
from crawlproj.cache.stores.base import Store, batches

# The meta keys of the requests that those releases have left in a queue, with today's notes.
_OLD_META = {
    "_cache_after": "after",
    "_cache_hop": "hop",
    "_cache_changed": "changed",
    "_cache_given_cookies": "cookies",
    "_cache_cookies": "cookies_v1",
    "_cache_validators": "has_validators",
    "_cache_filter_again": "filter_again",
}
_CLIENT_MADE = ("nonce", "timestamp", "otp", "totp")
_LAST = 1_000_000
_QUIET_SECS = 0.5
# Version 2 ended a crawl with a record under this name, whose callback is the spider's plan.
_FINISHED = " (finished)"


def upgrade_meta(request: Request) -> None:
    for key in _OLD_META.keys() & request.meta.keys():
        note(request, **{_OLD_META[key]: request.meta.pop(key)})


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

    def __init__(self, cache: FailSafeCache, session: Session) -> None:
        self._cache, self._recent = cache, session.suppliers.recent
        self._issued: dict[str, str] = {}  # What each login answered, by the trait for its tokens.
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
            step = steps.Step.parse(entry.step)
            self._reached.add(step.mark)
            if step.kind == "login":
                self._reached.add(step.name)
                self._issued["!" + digest(entry.step)] = f"{entry.headers} {entry.body!r}"

    async def find(
        self, finder: Finder, request: Request, address: Address, found: Found
    ) -> Found | Request:
        """`found` is what the request's key gives. A request is returned to be asked later."""
        self.note(address, None)
        self._reached.add(address.traits.get(LOGIN, ""))
        if not found.entry:  # Those releases left no token out of a key.
            found = await finder.latest(await finder.own(request, address), address)
        while not found.entry:
            found = await self._nearest(finder, request, address)
            if found.entry:
                _follow(request, found.entry.traits or address.traits)
            elif _is_postponed(request) and time.monotonic() < self._last_found + _QUIET_SECS:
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
            return await self._next_batch(
                found, repeats.name_of(address) in notes_of(request).get("trail", ())
            )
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
                    and not self._has_issued(request, name, stored.get(name, ""))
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
        if trait == ACTIONS:
            return not stored
        if trait == AFTER:
            missing = set(steps.marks_of(stored)) - self._reached
            return not any(map(steps.is_personal, missing)) and not (missing and mine)
        # A time or a random id never comes again. A cursor would, and so its page has been taken.
        are_one_offs = stored.startswith(ONE_OFF) and mine.startswith(ONE_OFF)
        return are_one_offs and variant.ref.key not in self._one_offs

    def _has_issued(self, request: Request, header: str, stored: str) -> bool:
        """Whether the header holds a token of the login that stands for it in the stored key."""
        token = (request.headers.get(header) or b"").decode("latin-1").rpartition(" ")[2]
        return bool(token) and token in self._issued.get(stored, "")

    async def _same_login(self, finder: Finder, request: Request, address: Address) -> Found | None:
        """A stored form has only its last token, which may have gone with another login."""
        if request.method == "GET" or not logins.is_login(request):
            return None

        async def scan() -> list[Info]:
            infos = self._cache.storage.store.scan()
            return [
                info async for info in infos if info.url == address.url and info.method != "GET"
            ]

        if address.url not in self._logins:
            self._logins[address.url] = await self._cache.collect(scan)
        name = _login_name(request, address, list(self._recent))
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
    if _is_postponed(request) or not found.differences or found.differences - set(SESSION):
        return None
    later = request.replace(priority=request.priority - _LAST)
    note(later, is_postponed=True)
    return pass_filter_once(later)


def _is_postponed(request: Request) -> bool:
    return notes_of(request).get("is_postponed", False)


def _login_name(request: Request, address: Address, recent: list[Delivered]) -> str:
    """As version 2 named a login: with the places of the values that a page had supplied."""
    maker = notes_of(request).get("maker")
    parents = [page for page in recent if page.stored_page and page.stored_page.id == maker]
    headers = [
        (name, (request.headers.get(name) or b"").decode("latin-1"))
        for name in map(bytes.decode, request.headers)
        if name.lower() in address.traits or CSRF.search(name)
    ]
    parts = []
    for name, value in [*fields.all_fields(request), *headers]:
        if CSRF.search(name) or name.lower() in (*address.ignored, *_CLIENT_MADE):
            continue
        others = recent[::-1] if TOKEN.search(name) or looks_generated(value) else []
        labels = (_label(page, name, value) for page in (*parents, *others))
        parts.append((name, next(filter(None, labels), value)))
    opaque = b"" if fields.read_body(request).fields else request.body
    rest = {n: v for n, v in address.traits.items() if n.startswith("meta:") or n == "cookie"}
    path, parts = address.url.partition("?")[0], sorted(parts, key=lambda part: part[0])
    return digest(request.method, path, parts, opaque, sorted(rest.items()))


def _label(page: Delivered, name: str, value: str) -> str:
    if not value or not value.isascii():
        return ""
    response, places = page.response, _places(page.response)
    cookies = b";".join(response.headers.getlist(b"Set-Cookie"))
    in_text = value.encode() in response.body or value.encode() in cookies
    if TOKEN.search(name):
        return "token" if in_text or value in places else ""
    url = page.request.meta.get("redirect_urls", [page.request.url])[0]
    return f"{places[value]} of {url}" if in_text and value in places else ""


def _places(response: Response) -> dict[str, str]:
    """The values that leave a form no choice, with their places."""
    values = defaultdict(set)
    for line in response.headers.getlist(b"Set-Cookie"):
        name, value = split_cookie(line.decode("latin-1"))
        values[f"cookie {name}"].add(value)
    if isinstance(response, TextResponse) and response.selector.type == "json":
        with suppress(ValueError, AttributeError):
            for name, field in json.loads(response.text).items():
                values[f"json {name}"].add(str(field))
    elif isinstance(response, TextResponse):
        for element in response.xpath("//input[@name][@value] | //meta[@name][@content]"):
            known = element.attrib
            values[f"input {known['name']}"].add(known.get("value") or known.get("content", ""))
    return {found.pop(): place for place, found in values.items() if len(found) == 1}


def _follow(request: Request, stored: Traits) -> None:
    """A replay has reached a page by another way than the crawl did. Go on as the crawl did."""
    if "hop" not in notes_of(request):
        note(request, after=stored.get(AFTER, ""))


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
