"""Ties a login or a POST to the pages that it was built from, whose tokens may work only once."""

import json
import math
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from scrapy import Request
from scrapy.http import Response, TextResponse

from crawlproj.cache import steps
from crawlproj.cache.entry import Ref
from crawlproj.cache.keys import Address, fields, tokens
from crawlproj.cache.keys.fields import Field
from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.keys.traits import set_cookies
from crawlproj.cache.keys.words import CSRF, TOKEN, digest, looks_generated
from crawlproj.cache.middleware.redirects import pass_filter_once
from crawlproj.cache.middleware.repeats import AGAIN

SOURCE, REBUILD, REBUILT = "_cache_source", "_cache_rebuild", "_cache_rebuilt"
_RECENT_PAGES = 16
_LARGEST_RECENT_PAGE = 1_000_000
_SOURCE_BYTES = 50_000_000
_CLIENT_MADE = ("nonce", "timestamp", "otp", "totp")


class FormGone(Exception):
    """A page that was fetched again no longer leads to the request that it led to."""


class Page:
    """A page that the spider was given."""

    def __init__(self, request: Request, response: Response, ref: Ref | None) -> None:
        self.request, self.response, self.ref = request, response, ref

    @property
    def name(self) -> str:
        """Where the spider went for it. The address that a redirect gave may hold a one-off."""
        return str(self.request.meta.get("redirect_urls", [self.request.url])[0])

    def label_of(self, name: str, value: str) -> str:
        """Say where the page supplies a field's value, if it does."""
        cookies = b";".join(self.response.headers.getlist(b"Set-Cookie"))
        if not value or not value.isascii():
            return ""
        in_text = value.encode() in self.response.body or value.encode() in cookies
        if TOKEN.search(name):
            in_headers = any(value.encode() == line for line in self.response.headers.values())
            return "token" if in_text or in_headers or value in self._supplied else ""
        return self._supplied.get(value, "") if in_text else ""

    @cached_property
    def _supplied(self) -> dict[str, str]:
        """The values that leave a form no choice, with their places."""
        values = defaultdict(set)
        for place, value in self._values():
            values[place].add(value)
        return {found.pop(): place for place, found in values.items() if len(found) == 1}

    def _values(self) -> Iterator[Field]:
        response = self.response
        for name, value in set_cookies(response):
            yield f"cookie {name}", value
        if not isinstance(response, TextResponse):
            return
        if response.selector.type == "json":
            with suppress(ValueError, AttributeError):
                yield from ((f"json {n}", str(v)) for n, v in json.loads(response.text).items())
            return
        for element in response.xpath("//input[@name][@value] | //meta[@name][@content]"):
            known = element.attrib
            yield f"input {known['name']}", known.get("value") or known.get("content", "")


class Forms:
    def __init__(self) -> None:
        from cachetools import LRUCache

        self._recent: deque[Page] = deque(maxlen=_RECENT_PAGES)
        self._sources: LRUCache[str, Page] = LRUCache(_SOURCE_BYTES, _size)

    def note_page(self, page: Page) -> None:
        if len(page.response.body) <= _LARGEST_RECENT_PAGE:
            self._recent.append(page)

    def remember(self, page: Page) -> list[str]:
        """Return the value of `meta[SOURCE]` for the requests that are built from `page`."""
        name = uuid.uuid4().hex
        self._sources[name] = page
        # The key and the URL find the page in another process too.
        return [name, *((page.ref.key.hex(), page.ref.url) if page.ref else ())]

    def name_step(self, request: Request, address: Address, kind: str) -> tuple[str, set[Ref]]:
        """Name a login or an action without its tokens, and list the pages that supplied them."""
        parent = self._parent(request)
        sources = {ref} if kind == "login" and (ref := source_of(request)) else set()
        headers = [
            (n, (request.headers.get(n) or b"").decode("latin-1"))
            for n in map(bytes.decode, request.headers)
            if n.lower() in address.traits or CSRF.search(n)
        ]
        parts: list[Field] = []
        for name, value in [*steps.all_fields(request), *headers]:
            if (login := address.traits.get(name.lower(), "")).startswith(tokens.MARK):
                parts.append((name, login))
                continue
            is_token = bool(TOKEN.search(name))
            others = reversed(self._recent) if is_token or looks_generated(value) else ()
            for page in (parent, *others):
                if page and (label := page.label_of(name, value)):
                    if page.ref and (is_token or looks_generated(value)):
                        sources.add(page.ref)
                    value = label if is_token else f"{label} of {page.name}"
                    break
            lower = name.lower()
            if not CSRF.search(name) and lower not in address.ignored and lower not in _CLIENT_MADE:
                parts.append((name, value))
        opaque = request.body if not fields.read_body(request).fields else b""
        rest = {n: v for n, v in address.traits.items() if n.startswith("meta:") or n == "cookie"}
        return digest(
            request.method,
            address.url.partition("?")[0],
            sorted(parts, key=lambda part: part[0]),
            opaque,
            sorted(rest.items()),
        ), sources

    def rebuild(self, request: Request, stored_before: float = math.inf) -> Request | None:
        """A request for the stored page that `request` was built from, to build it anew."""
        page = self._parent(request)
        if not page or REBUILT in request.meta or "cached" not in page.response.flags:
            return None
        if page.request.meta.get("cache_timestamp", 0) >= stored_before:
            return None
        if "stale" in page.response.flags or page.request.method not in SAFE_METHODS:
            return None
        meta = page.request.meta | {AGAIN: True, REBUILD: [request.method, *_likeness(request)]}
        return page.request.replace(meta=meta, dont_filter=True, priority=request.priority + 1)

    def _parent(self, request: Request) -> Page | None:
        is_form = SOURCE in request.meta and request.method not in SAFE_METHODS
        return self._sources.get(request.meta[SOURCE][0]) if is_form else None


def source_of(request: Request) -> Ref | None:
    """The stored page whose callback made `request`."""
    # A redirect has made a GET of it, so the site has taken the form.
    _, *place = request.meta.get(SOURCE, [""]) if request.method not in SAFE_METHODS else [""]
    return Ref(bytes.fromhex(place[0]), place[1]) if place else None


def rebuilt(output: list[Request], wanted: list[str]) -> Request:
    """Of the requests that a page's callback has made again, the one that `wanted` describes."""
    method, path, *parts = wanted
    like = [r for r in output if r.method == method and _likeness(r)[0] == path]
    like = like or [request for request in output if request.method == method]
    if not like:
        raise FormGone(f"the page was fetched again for a new token, and now leads to no {method}")
    request = max(like, key=lambda each: len(set(parts).intersection(_likeness(each))))
    pass_filter_once(request)
    return request


def _likeness(request: Request) -> list[str]:
    return [digest(request.url.partition("?")[0]), *map(digest, steps.all_fields(request))]


def _size(page: Page) -> int:
    """A parsed page takes many times its body."""
    return min(10 * len(page.response.body) + 50_000, _SOURCE_BYTES)
