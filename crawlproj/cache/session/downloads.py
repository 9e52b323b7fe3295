"""Keeps a download from riding on a stored session."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from cachetools import LRUCache
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache import convert
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.keys import fields
from crawlproj.cache.keys.traits import sent_cookies
from crawlproj.cache.keys.words import looks_generated
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.session import places, rebuild, tokens
from crawlproj.cache.session.actions import READING
from crawlproj.cache.session.jars import Jars
from crawlproj.cache.session.stored_pages import CatchUpFailed, StoredPage, StoredPages
from crawlproj.cache.session.tokens import Token
from crawlproj.utils.scrapy_internals import is_robots_txt

_RENEWED_TOKENS = 1000


class Detour(NamedTuple):
    """A request to make in place of the download."""

    request: Request
    # again:   the same one, for the jar's new cookies.
    # renewed: the same one with new tokens.
    # rebuilt: that for its page, whose callback will build it again.
    kind: Literal["again", "renewed", "rebuilt"]


class Downloads:
    def __init__(
        self,
        crawler: Crawler,
        pages: StoredPages,
        jars: Jars,
        read: Callable[[Ref], Awaitable[Entry | None]],
    ) -> None:
        self._pages, self._jars, self._read = pages, jars, read
        self._has_jar = crawler.settings.getbool("COOKIES_ENABLED")
        self._values: LRUCache[tuple[str, str], str | None] = LRUCache(_RENEWED_TOKENS)

    def pages_behind(self, request: Request) -> list[StoredPage]:
        """Those that its cookies and tokens come from, and that are yet to be downloaded."""
        if notes_of(request).get("purpose") == "catch up":  # They have come in order.
            return []
        pages = self._pages.needed_by(request)
        if (jar := self._jars.if_any(request)) and not is_robots_txt(request):
            pages += [each.page for each in jar.stored_among(request).values() if each.page]
        return [page for page in pages if not page.is_caught_up]

    async def prepare(self, request: Request, behind: list[StoredPage]) -> Detour | None:
        """`behind` is what `pages_behind` gave when the request got its cookies."""
        if behind:
            await self._pages.catch_up(behind)
            return Detour(request.copy(), "again")
        maker, lapsed = rebuild.maker_of(request, self._pages), []
        for token in tokens.tokens_of(request):
            if (new := await self._value_now(token)) == token.text:
                continue
            if new and token.has_sign:
                lapsed.append((token, new))
            elif maker and token.page == maker.id and request.method not in READING:
                return Detour(rebuild.page_request(request, maker), "rebuilt")
        renewed = request
        for token, new in lapsed:
            if token.part != "header":
                renewed = _with_token(renewed, token, new)
        if renewed is not request:
            return Detour(renewed, "renewed")
        for token, new in lapsed:
            if token.part == "header" and (header := request.headers.get(token.name)):
                _override(request, token.name, header.decode("latin-1").replace(token.text, new))
        self._mend_cookies(request)
        return None

    async def after_refusal(self, request: Request) -> Request | None:
        """The request for the stored page that it was built from, if that may be the cause."""
        if not (maker := rebuild.maker_of(request, self._pages)):
            return None
        if request.method in READING and not await self._has_lapsed_link(request, maker):
            return None
        return rebuild.page_request(request, maker)

    async def _has_lapsed_link(self, request: Request, maker: StoredPage) -> bool:
        if not (ids := [v for _, v in fields.query_fields(request.url) if looks_generated(v)]):
            return False
        try:
            await self._pages.catch_up([maker])
        except CatchUpFailed:
            return False
        fresh = await self._fresh_copy(maker)
        return fresh is not None and not all(places.has_value(fresh, value) for value in ids)

    async def _value_now(self, token: Token) -> str | None:
        """What the fresh copy of its page has in its place. None if the place has gone."""
        page = self._pages.get(token.page)
        if not page or not page.is_caught_up:  # A middleware adds it to that page's download too.
            return token.text
        if (token.page, token.text) not in self._values:
            fresh = await self._fresh_copy(page)
            is_same = not fresh or places.has_value(fresh, token.text)
            now = places.value_at(fresh, places.Place(*token.place)) if fresh else None
            self._values[token.page, token.text] = token.text if is_same else now
        return self._values[token.page, token.text]

    async def _fresh_copy(self, page: StoredPage) -> Response | None:
        entry = await self._read(page.fresh) if page.fresh else None
        return convert.to_response(entry) if entry else None

    def _mend_cookies(self, request: Request) -> None:
        """Send those that a crawl with no cache would have.

        That leaves out the stored ones that the server has not set again and, for a catch-up,
        those that the spider has given since.
        """
        jar = self._jars.if_any(request)
        if not jar or not self._has_jar or request.meta.get("dont_merge_cookies"):
            return
        stored, then = jar.stored_among(request), notes_of(request).get("cookies_then")
        if stored or (then is not None and jar.given):
            kept = {n: v for n, v in sent_cookies(request).items() if n not in stored}
            if then is not None:
                kept = {name: value for name, value in kept.items() if name not in jar.given}
                kept |= {name: value for name, value in then.items() if name in jar.given}
            _override(request, "Cookie", "; ".join(f"{n}={v}" for n, v in kept.items()))


def restore_headers(request: Request) -> None:
    """So that a retry or a redirect is a copy of the request that the spider made."""
    if own := notes_of(request).get("own_headers"):
        for name, value in own.items():
            _set_header(request, name, value)
        note(request, own_headers={})


def _override(request: Request, name: str, value: str) -> None:
    own = (request.headers.get(name) or b"").decode("latin-1")
    note(request, own_headers={name: own} | notes_of(request).get("own_headers", {}))
    _set_header(request, name, value)


def _set_header(request: Request, name: str, value: str) -> None:
    request.headers.pop(name, None)
    if value:
        request.headers[name] = value.encode("latin-1")


def _with_token(request: Request, token: Token, new: str) -> Request:
    copy = tokens.with_token(request, token, new)
    others = [each for each in tokens.tokens_of(request) if each != token]
    note(copy, tokens=[list(each) for each in (*others, token._replace(text=new, page=""))])
    return copy
