"""The cache's decisions, as pure functions. The time is passed in."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from crawlproj.cache.entry import Entry

ROBOTS_LIFETIME = 24 * 3600  # RFC 9309 §2.4
_TRANSIENT = frozenset({408, 429})
# 206 and 304 are parts of a page, and the rest depend on who asks.
_NEVER_STORED = frozenset({206, 304, 401, 403, 407})
_NOT_SECRET = frozenset({"accept", "accept-charset", "accept-language", "origin", "user-agent"})
_ABOUT_THE_BODY = frozenset({"Content-Length", "Content-Encoding", "Transfer-Encoding"})

HeaderValues = Callable[[str], list[bytes]]


@dataclass(frozen=True, kw_only=True)
class Rules:
    expiration: float = 0
    patterns: tuple[tuple[re.Pattern[str], float], ...] = ()
    retention: float = 0
    max_bytes: int = 0
    bans: tuple[re.Pattern[bytes], ...] = ()
    offline: bool = False
    refresh: bool = False


class Decision(NamedTuple):
    action: Literal["hit", "revalidate", "miss"]
    rule: str
    # Whether the stored copy may stand in if the download fails.
    fallback: bool = False


def lifetime(rules: Rules, url: str, override: float | None = None) -> tuple[float, str]:
    """How long a copy of `url` is fresh, and the rule that says so."""
    seconds, rule = rules.expiration, "HTTPCACHE_EXPIRATION_SECS"
    if override is not None:
        seconds, rule = override, "the meta key cache_expiration_secs"
    else:
        for pattern, pattern_seconds in rules.patterns:
            if pattern.search(url):
                seconds = pattern_seconds
                rule = f"HTTPCACHE_EXPIRATION_PATTERNS[{pattern.pattern!r}]"
                break
    seconds = seconds or math.inf
    if seconds > ROBOTS_LIFETIME and "/robots.txt" in url and urlsplit(url).path == "/robots.txt":
        return ROBOTS_LIFETIME, "the 24-hour limit for robots.txt"
    return seconds, rule


def is_expired(rules: Rules, url: str, validated: float, now: float) -> bool:
    return now - validated > lifetime(rules, url)[0] or is_past_retention(rules, validated, now)


def is_past_retention(rules: Rules, validated: float, now: float) -> bool:
    return 0 < rules.retention < now - validated


def decide(
    rules: Rules,
    entry: Entry | None,
    *,
    now: float,
    vary: dict[str, str],
    expiration: float | None = None,
    refresh_since: float | None = None,
) -> Decision:
    """What to do with a request whose key finds `entry`.

    `vary` holds the request's values of the headers that the entry varies on. With
    `refresh_since`, only a copy that was fetched after that time will do.
    """
    if entry is None:
        return Decision("miss", "the page is not stored")
    if vary != entry.vary:
        return Decision("miss", "the request differs in a header that Vary names")
    if is_ban(rules, entry.body):
        return Decision("miss", "HTTPCACHE_BAN_PATTERNS")
    if rules.offline:
        return Decision("hit", "HTTPCACHE_IGNORE_MISSING")
    if is_past_retention(rules, entry.validated, now):
        return Decision("miss", "HTTPCACHE_RETENTION_SECS")
    if refresh_since is not None and entry.validated < refresh_since:
        rule = "HTTPCACHE_REFRESH" if rules.refresh else "the meta key cache_refresh"
        return Decision("miss", rule, fallback=True)
    seconds, rule = lifetime(rules, entry.url, expiration)
    if "*" in entry.vary:  # RFC 9111 §4.1
        return expired(entry, "the response's Vary: *")
    return Decision("hit", rule) if now - entry.validated <= seconds else expired(entry, rule)


def expired(entry: Entry, rule: str) -> Decision:
    return Decision("revalidate" if validators(entry) else "miss", rule, fallback=True)


def validators(entry: Entry) -> dict[str, str]:
    """The headers that make a request conditional (RFC 9111 §4.3.1)."""
    if entry.method not in ("GET", "HEAD") or entry.status != 200:
        return {}
    pairs = (("If-None-Match", "Etag"), ("If-Modified-Since", "Last-Modified"))
    return {asking: value for asking, stored in pairs if (value := entry.header(stored))}


def renewed(entry: Entry, headers: list[tuple[str, str]], now: float) -> Entry:
    """The entry after a 304 with these headers (RFC 9111 §4.3.4)."""
    fresh = [(name, value) for name, value in headers if name not in _ABOUT_THE_BODY]
    outdated = {"Age", "Date", *(name for name, _ in fresh)}
    kept = [(name, value) for name, value in entry.headers if name not in outdated]
    return replace(entry, headers=kept + fresh, validated=now)


def is_transient(status: int) -> bool:
    return status >= 500 or status in _TRANSIENT


def is_storable(method: str, status: int, sets_cookie: bool) -> bool:
    if status < 200 or is_transient(status) or status in _NEVER_STORED:
        return False
    return method in ("GET", "HEAD") or not sets_cookie  # A login must reach the server.


def is_ban(rules: Rules, body: bytes) -> bool:
    return bool(rules.bans) and any(pattern.search(body) for pattern in rules.bans)


def vary_names(headers: Iterable[tuple[str, str]]) -> list[str]:
    listed = ",".join(value for name, value in headers if name == "Vary")
    # Bodies are stored decoded, so Accept-Encoding makes no difference.
    return sorted({name.strip().lower() for name in listed.split(",")} - {"", "accept-encoding"})


def vary_values(names: Iterable[str], request_header: HeaderValues, salt: bytes) -> dict[str, str]:
    """The request's values for `names`, hashed unless the header is known to hold no secret."""
    values = {}
    for name in names:
        value = b", ".join(request_header(name))
        if name in _NOT_SECRET or not value:
            values[name] = value.decode("latin-1")
        else:
            values[name] = hashlib.sha256(salt + value).hexdigest()
    return values
