"""The request's values of the headers that a response's `Vary` names (RFC 9111 §4.1)."""

import hashlib
from collections.abc import Collection

from scrapy import Request

from crawlproj.cache.entry import Entry
from crawlproj.cache.keys.traits import sent_cookies, split_cookie
from crawlproj.cache.keys.words import CSRF, looks_generated

_NOT_SECRET = frozenset({"accept", "accept-charset", "accept-language", "origin", "user-agent"})
_COOKIE = "cookie "


def values(request: Request, entry: Entry, key: bytes, ignored: Collection[str]) -> dict[str, str]:
    """What to store with `entry`, which answered `request`.

    Of the cookies only preferences count, such as `theme=dark`. An id, or a cookie that the answer
    renews, follows the visitor around, and the session has traits of its own.
    """
    listed = ",".join(entry.header_lines("Vary"))
    # Bodies are stored decoded, so Accept-Encoding makes no difference.
    names = {name.strip().lower() for name in listed.split(",")} - {"", "accept-encoding", *ignored}
    found = {name: _value(request, name, key) for name in sorted(names)}
    if "cookie" in found:
        found["cookie"], given = "", dict(map(split_cookie, entry.header_lines("Set-Cookie")))
        for name, value in _preferences(request, ignored).items():
            if given.get(name, value) == value:
                found[_COOKIE + name] = _hash(key, value.encode("latin-1"))
    return found


def matches(
    request: Request,
    entry: Entry,
    key: bytes,
    ignored: Collection[str],
    set_cookies: Collection[str],
) -> bool:
    """`set_cookies` names those that this run was given, so that one now missing has lapsed."""
    if other_headers(request, entry, key, ignored):
        return False
    if "cookie" not in entry.vary or "cookie" in ignored or entry.traits is None:
        return True
    then = {n.removeprefix(_COOKIE): v for n, v in entry.vary.items() if n.startswith(_COOKIE)}
    now, sent = _preferences(request, ignored), sent_cookies(request)
    renewed = {split_cookie(line)[0] for line in entry.header_lines("Set-Cookie")}
    for name, value in then.items():
        if name in sent:
            if _hash(key, sent[name].encode("latin-1")) != value and name.lower() not in ignored:
                return False
        elif name not in set_cookies:
            return False
    return now.keys() <= then.keys() | renewed


def other_headers(
    request: Request, entry: Entry, key: bytes, ignored: Collection[str]
) -> list[str]:
    """The headers, cookies aside, that `entry` varies on and `request` has other values of."""
    return [
        name
        for name, value in entry.vary.items()
        if name.partition(" ")[0] not in ("cookie", *ignored)
        and not CSRF.search(name)
        and _value(request, name, key) != value
    ]


def _preferences(request: Request, ignored: Collection[str]) -> dict[str, str]:
    cookies = sent_cookies(request).items()
    return {n: v for n, v in cookies if not looks_generated(v) and n.lower() not in ignored}


def _value(request: Request, name: str, key: bytes) -> str:
    value = b", ".join(request.headers.getlist(name))
    return value.decode("latin-1") if name in _NOT_SECRET or not value else _hash(key, value)


def _hash(key: bytes, value: bytes) -> str:
    return hashlib.sha256(key + value).hexdigest()
