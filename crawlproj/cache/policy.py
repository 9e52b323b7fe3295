"""The cache's decisions, as pure functions. The time is passed in."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from crawlproj.cache.entry import Entry
from crawlproj.cache.estimate import Evidence, expiry

USUAL_EXPIRY = "HTTPCACHE_EXPIRATION_SECS"
ROBOTS_LIFETIME = 24 * 3600  # RFC 9309 §2.4
# Workers' clocks differ a little. Beyond this, a time in the future shows a clock that was wrong.
CLOCK_SKEW_SECS = 30
REDIRECTS = frozenset({301, 302, 303, 307, 308})
TEMPORARY_REDIRECTS = frozenset({302, 303, 307})
_TRANSIENT = frozenset({408, 429})
# The rest of 4xx depend on who asks and how. 202 is "not yet", and 304 is no page.
_LASTING = frozenset(range(200, 400)) - {202, 304} | {404, 410, 451}
_ABOUT_THE_BODY = re.compile(r"Content-(?!Security-Policy).*|Transfer-Encoding|(Repr-)?Digest")

# Why a live crawl downloads a page that the cache has and that has not expired.
CAUSES = {
    "login": "a login",
    "action": "an action, which is always sent",
    "choice": "a redirect that puts a choice into the session",
    "source": "a page that led to an action, or supplied a token",
    "session": "a page whose session or token a later download needed",
    "race": "downloaded while an action was under way",
    "refused": "a page whose form was refused",
    "again": "asked for again after its answer",
    "batches": "a page that gives its rows in batches, one for each request",
    "browser": "a request for a live browser page",
    "redirect": "a redirect that leads to no good stored page",
    "variant": "stored for another header, proxy, user or session",
    "vary": "stored for another value of a header that Vary names",
    "echo": "a page that repeats an ignored parameter, which this request lacks",
    "failure": "an error or a ban page",
    "doubted": "a page that the last run's checks doubted",
    "invalidated": "changed since by a POST, PUT or DELETE",
    "private": "imported from a browser, which may have been logged in",
    "policy": "not reusable under HTTPCACHE_POLICY",
    "media": "a file past FILES_EXPIRES or IMAGES_EXPIRES",
}


@dataclass(frozen=True, kw_only=True)
class Rules:
    expiration: float = 0
    patterns: tuple[tuple[re.Pattern[str], float], ...] = ()
    retention: float = 0
    history: bool = True
    history_secs: float = 0
    as_of: float | None = None
    max_bytes: int = 0
    bans: tuple[re.Pattern[bytes], ...] = ()
    read_only: tuple[re.Pattern[str], ...] = ()
    offline: bool = False
    refresh: bool = False
    incremental: bool = False


class Decision(NamedTuple):
    action: Literal["hit", "revalidate", "miss"]
    rule: str
    # Whether the stored copy may stand in if the download fails.
    fallback: bool = False
    cause: str = ""  # A key of CAUSES.
    evidence: Evidence | None = None  # If an estimate has decided.


def lifetime(rules: Rules, url: str, override: float | None = None) -> tuple[float, str]:
    """How long a copy of `url` is fresh, and the rule that says so."""
    seconds, rule = rules.expiration, USUAL_EXPIRY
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
    is_fresh = -CLOCK_SKEW_SECS <= now - validated <= lifetime(rules, url)[0]
    return not is_fresh or is_past_retention(rules, validated, now)


def is_past_retention(rules: Rules, validated: float, now: float) -> bool:
    return 0 < rules.retention < now - validated


def is_past_history(rules: Rules, last_seen: float, now: float) -> bool:
    is_old = 0 < rules.history_secs < now - last_seen
    return is_old or not rules.history or is_past_retention(rules, last_seen, now)


def decide(
    rules: Rules,
    entry: Entry | None,
    *,
    now: float,
    expiration: float | None = None,
    refresh_since: float | None = None,
    again: bool = False,
    wants_live_page: bool = False,
) -> Decision:
    """What to do with a request that `entry` would answer.

    With `refresh_since`, only a copy that was fetched after that time will do. `again` says
    that the spider has had an answer, and wants another.
    """
    if entry is None:
        return Decision("miss", "the page is not stored")
    if rules.offline:
        return Decision("hit", "HTTPCACHE_IGNORE_MISSING")
    if is_ban(rules, entry.body):
        return Decision("miss", "HTTPCACHE_BAN_PATTERNS", cause="failure")
    if entry.no_reuse or not is_lasting(entry.status):
        return not_reused(entry.no_reuse or "failure")
    if wants_live_page:
        return not_reused("browser")
    if is_past_retention(rules, entry.validated, now):
        return Decision("miss", "HTTPCACHE_RETENTION_SECS")
    if refresh_since is not None and not refresh_since <= entry.validated <= now:
        rule = "HTTPCACHE_REFRESH" if rules.refresh else "the meta key cache_refresh"
        return Decision("miss", rule, fallback=True)
    if entry.validated > now + CLOCK_SKEW_SECS:
        return expired(entry, "the copy's time, which is in the future")
    seconds, rule = lifetime(rules, entry.url, expiration)
    if "*" in entry.vary:  # RFC 9111 §4.1
        return expired(entry, "the response's Vary: *")
    if now - entry.validated > seconds:
        return expired(entry, rule)
    return not_reused("again") if again else Decision("hit", rule)


def decide_incrementally(entry: Entry, *, is_entry_point: bool, started: float) -> Decision | None:
    """For a copy that has not expired. None leaves it to the page's expiry."""
    if entry.outdated:
        return expired(entry, "a sitemap's lastmod, which is newer than the copy")
    if is_entry_point and entry.validated < started:
        return expired(entry, "HTTPCACHE_INCREMENTAL, for a start page or a sitemap")
    return None


def decide_by_estimate(usual: Decision, entry: Entry, evidence: Evidence, now: float) -> Decision:
    rule = "HTTPCACHE_INCREMENTAL's estimate from the page's history"
    is_fresh = now - entry.validated <= expiry(evidence)
    decision = usual._replace(rule=rule) if is_fresh else expired(entry, rule)
    return decision._replace(evidence=evidence)


def not_reused(cause: str) -> Decision:
    return Decision("miss", f"it is {CAUSES.get(cause, cause)}", cause=cause)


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
    fresh = [(name, value) for name, value in headers if not _ABOUT_THE_BODY.fullmatch(name)]
    outdated = {"Age", "Date", *(name for name, _ in fresh)}
    kept = [(name, value) for name, value in entry.headers if name not in outdated]
    return replace(entry, headers=kept + fresh, validated=now, outdated=False)


def is_transient(status: int) -> bool:
    return status >= 500 or status in _TRANSIENT


def is_a_page(status: int) -> bool:
    """Whether an answer that no crawl of ours was given is worth taking in."""
    return status >= 200 and not is_transient(status) and status not in (206, 304, 401, 403, 407)


def is_lasting(status: int) -> bool:
    """Whether the status says something about the page, and not about this one try."""
    return status in _LASTING


def is_ban(rules: Rules, body: bytes) -> bool:
    return bool(rules.bans) and any(pattern.search(body) for pattern in rules.bans)
