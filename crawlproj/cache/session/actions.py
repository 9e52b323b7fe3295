"""Tells the requests that change a session from the rest, as pure functions."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote_plus, urlsplit

from scrapy import Request

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.keys import fields
from crawlproj.cache.keys.traits import cookie_pairs, sent_cookies, split_cookie
from crawlproj.cache.keys.words import CREDENTIAL, digest, looks_generated
from crawlproj.cache.session import graphql, logins
from crawlproj.cache.session.steps import Kind

READING = ("GET", "HEAD")
_KEY_FIELD = re.compile(r"api_?key|access_?token", re.IGNORECASE)
_CHOICE = re.compile(r"[a-z]{2,}([_-][a-z]+)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")


class Ending(NamedTuple):
    """How the server answered."""

    status: int = 200
    cookies: Sequence[tuple[str, str]] = ()  # Those that it set.
    location: str = ""

    @classmethod
    def of(cls, status: int, headers: Iterable[tuple[str, str]]) -> "Ending":
        cookies, location = [], ""
        for name, value in headers:
            if name == "Set-Cookie":
                cookies.append(split_cookie(value))
            elif name == "Location" and status in policy.REDIRECTS:
                location = value
        return cls(status, cookies, location)


_PLAIN = Ending()


def declared_read_only(request: Request, patterns: Iterable[re.Pattern[str]]) -> bool | None:
    """What the user has said of the request, if anything."""
    if (said := request.meta.get("cache_read_only")) is not None:
        return bool(said)
    return True if any(pattern.search(request.url) for pattern in patterns) else None


def is_action(
    request: Request,
    ending: Ending = _PLAIN,
    *,
    read_only: bool | None = None,
    is_logged_in: bool = False,
) -> bool:
    """With no `ending`, whether it is one however it is answered."""
    if read_only is not None:
        return not read_only
    if operation := graphql.operation_of(request):
        return operation == "mutation"
    if request.method in READING:
        return logins.is_login(request) or (is_logged_in and logins.is_logout(request.url))
    is_plain = request.method == "POST" and ending.status == 200
    return not is_plain or involves_cookies(request, ending) or _has_credentials(request)


def involves_cookies(request: Request, ending: Ending = _PLAIN) -> bool:
    return bool(ending.cookies) or b"Cookie" in request.headers


def kind_of(
    request: Request,
    ending: Ending,
    *,
    read_only: bool | None = None,
    is_logged_in: bool = False,
    leads_back: bool = False,
) -> Kind:
    """The kind of step that the session takes with this answer, if any."""
    if policy.is_transient(ending.status):
        return ""
    if is_action(request, ending, read_only=read_only, is_logged_in=is_logged_in):
        return "session" if involves_cookies(request, ending) else "action"
    if ending.status >= 400 or request.method not in READING:
        return ""
    may_choose = ending.location and not leads_back and not read_only
    if may_choose and _words(request.url) - _words(ending.location):
        if ending.status in policy.TEMPORARY_REDIRECTS:
            return "choice" if ending.cookies or _has_server_cookies(request) else ""
        return "hop" if ending.cookies else ""
    return "preference" if preferences(request, ending.cookies) else ""


def name_ending(ending: Ending, body: bytes) -> str:
    """The same for two answers that differ only in ids and times, and not for a yes and a no."""
    target = [word for word in _WORD.findall(ending.location) if not looks_generated(word)]
    shape = None
    with suppress(ValueError, RecursionError):
        shape = _shape(json.loads(body))
    cookies = sorted({name for name, value in ending.cookies if value})
    return digest(ending.status, target, cookies, shape)


def preferences(request: Request, cookies: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The cookies that repeat a part of the URL, as after /lang/de or ?currency=EUR."""
    if not (cookies := list(cookies)):
        return {}
    words = _words(request.url)
    asked = {value.lower() for _, value in fields.query_fields(request.url)}

    def is_chosen(name: str, value: str) -> bool:
        is_word = _CHOICE.fullmatch(value) and not looks_generated(value)
        in_url = bool(_all_words(value)) and _all_words(value) <= words
        return in_url and bool(name.lower() in words or value.lower() in asked or is_word)

    return {name: value for name, value in cookies if is_chosen(name, value)}


def is_stored_action(request: Request, entry: Entry, read_only: bool | None) -> bool:
    """Whether the request must be sent, though `entry` is its answer."""
    if read_only is None and entry.no_reuse in ("action", "login"):
        return graphql.operation_of(request) != "query"
    is_read = request.method in READING
    ending = _PLAIN if is_read else Ending.of(entry.status, entry.headers)
    return is_action(request, ending, read_only=read_only)


def pattern_for(url: str) -> str:
    """For HTTPCACHE_READ_ONLY_PATTERNS. It also matches the same path with other ids."""
    parts = urlsplit(url)
    segments = [
        "[^/]+" if _is_id(segment) else re.escape(segment) for segment in parts.path.split("/")
    ]
    host = re.escape(parts.netloc.rpartition("@")[2]) if parts.path in ("", "/") else ""
    return host + "/".join(segments) + (r"\?" if parts.query else "$")


def _is_id(segment: str) -> bool:
    return segment.isdigit() or (looks_generated(segment) and any(map(str.isdigit, segment)))


def _has_credentials(request: Request) -> bool:
    headers = (name.decode("latin-1") for name in request.headers)
    return (
        any(CREDENTIAL.search(name) and not name.startswith("Proxy-") for name in headers)
        or any(_KEY_FIELD.search(name) for name, _ in fields.all_fields(request))
        or logins.is_login(request)
    )


def _has_server_cookies(request: Request) -> bool:
    """A plain word in `cookies=` is the spider's own, and names no session on the server."""
    given = {str(name) for name, value in cookie_pairs(request) if not looks_generated(str(value))}
    return bool(sent_cookies(request).keys() - given)


def _shape(data: Any) -> object:
    """An object's names, with its true, false and null."""
    if isinstance(data, dict):
        return sorted((name, repr(_shape(value))) for name, value in data.items())
    return data if data is None or isinstance(data, bool) else ""


def _words(url: str) -> set[str]:
    return _all_words(re.sub(r"^(\w+:)?//[^/?#]*|#.*", "", url))


def _all_words(text: str) -> set[str]:
    return set(_WORD.findall(unquote_plus(text).lower()))
