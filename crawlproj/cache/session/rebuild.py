"""Has a callback build a request again, from a fresh copy of its page."""

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from crawlproj.cache.keys.fields import all_fields
from crawlproj.cache.keys.words import TOKEN, digest, looks_generated
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.session.stored_pages import StoredPage, StoredPages


class RequestGone(Exception):
    """A page that was downloaded again no longer leads to the request that it led to."""


def maker_of(request: Request, pages: StoredPages) -> StoredPage | None:
    """The stored page whose callback can build the request again. That is tried only once."""
    notes = notes_of(request)
    if notes.get("is_rebuilt") or request.meta.get("redirect_times"):
        return None
    page = pages.get(notes.get("maker", ""))
    return page if page and page.request.callback is not NO_CALLBACK else None


def page_request(request: Request, maker: StoredPage) -> Request:
    """The request for the page, whose callback then gives only the new `request`."""
    again = maker.request.replace(dont_filter=True, priority=request.priority + 1)
    wanted = [[request.method, *_describe(request)], *notes_of(request).get("wanted", ())]
    note(again, purpose="rebuild", wanted=wanted)
    if maker.fresh:
        note(again, fresh=maker.fresh.as_json())
    return again


async def only_wanted(output: AsyncIterator[Any], wanted: list[str]) -> AsyncIterator[Request]:
    """The rest of the callback's output, and all of its items, have been given already."""
    method, lasting, *fields = wanted
    by_shared_fields: dict[int, list[Request]] = {}
    async for request in output:
        if isinstance(request, Request) and (described := _describe(request))[0] == lasting:
            by_shared_fields.setdefault(len(set(fields) & set(described)), []).append(request)
    best = by_shared_fields[max(by_shared_fields)] if by_shared_fields else []
    if len({tuple(_describe(request)) for request in best}) != 1:
        raise RequestGone(
            f"the page was fetched again for a new token, and now leads to no {method} like the "
            "one before"
        )
    yield best[0]


def _describe(request: Request) -> list[str]:
    """A hash of what a new token leaves the same, and then one of each field."""
    fields = all_fields(request)
    lasting = [(n, v) for n, v in fields if not TOKEN.search(n) and not looks_generated(v)]
    path = request.url.partition("?")[0]
    return [digest(request.method, path, sorted(lasting)), *map(digest, fields)]
