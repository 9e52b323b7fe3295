"""What the cache notes about a request, under one meta key.

A redirect, a retry and every kind of queue keep the meta, so the notes hold only what JSON can.
Copies of a request share them, so they are replaced and never changed.
"""

from typing import Any, Literal, TypedDict, Unpack

from scrapy import Request

_KEY = "_cache"


class Notes(TypedDict, total=False):
    # Where the request comes from.
    parent: list[Any]  # A `Parent`. Once the request is answered, it names its own exchange.
    after: str  # The steps of the session that it follows from.
    hop: str  # A step that holds only for the target of a redirect.
    above: str  # The nearest stored page above it that involved a cookie.
    maker: str  # The stored page whose callback can build it again.
    form: list[str]  # The entry of the page above, if that is to be downloaded before an action.
    post: list[str]  # The entry of the POST that has led to it, if it may be a poll.
    trail: list[str]  # The last requests that were answered on the way to it.
    tokens: list[list[Any]]  # Each is a `Token`.
    is_inline: bool  # A callback downloads it by itself.

    # Why the cache has made it, if it has.
    purpose: Literal["catch up", "rebuild"]
    # For a rebuild: describes the request to build again, and then any that this one is to build.
    wanted: list[list[str]]
    cookies_then: dict[str, str]  # For a catch-up: those that the page was asked for with.
    fresh: list[str]  # The entry that the page to rebuild from has been downloaded as.
    is_rebuilt: bool
    is_postponed: bool

    # What has happened to it and to its redirects.
    number: int  # Which of the crawl's requests for the same page it is.
    entry: list[str]  # The key and the URL of its answer.
    redirects: list[list[str]]  # The entries of the redirects that led to it.
    has_come_back: bool  # A redirect has led back to a URL of the same chain.
    filter_again: bool  # It has `dont_filter` for one pass only.
    has_validators: bool
    own_headers: dict[str, str]  # Their values before the cache changed them for a download.
    changed: dict[str, list[str | None]]  # Traits as the middlewares left them, and as they were.
    cookies: str  # A hash of `cookies=`, which a redirect drops.
    cookies_v1: str | None  # The same, as format version 1 hashed it.


def notes_of(request: Request) -> Notes:
    notes: Notes = request.meta.get(_KEY) or Notes()
    return notes


def note(request: Request, **changes: Unpack[Notes]) -> None:
    request.meta[_KEY] = notes_of(request) | changes


def set_notes(request: Request, notes: Notes) -> None:
    request.meta[_KEY] = notes
