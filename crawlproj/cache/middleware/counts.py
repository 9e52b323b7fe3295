"""Counts what became of a live crawl's requests, in Scrapy's stats."""

import logging
import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache import policy
from crawlproj.cache.judge import own_expiration
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lookup import Lookup
from crawlproj.cache.session import actions, graphql, logins, steps
from crawlproj.utils.settings import HAS_SUMMARY
from crawlproj.utils.text import count

logger = logging.getLogger(__name__)

SENT_AGAIN = "httpcache/sent_again"  # After a slash, the same for each pattern that is suggested.
_MOST_PATTERNS = 10


def advice(posts: int, patterns: list[str]) -> str:
    said = f"{count(posts, 'POST was', 'POSTs were')} sent again, since an action always is."
    if not patterns:
        return said
    return (
        f"{said} Put those that change nothing on the server into settings.py: "
        f"HTTPCACHE_READ_ONLY_PATTERNS = {sorted(patterns)!r}"
    )


class Counts:
    def __init__(self, crawler: Crawler, cache: FailSafeCache, began_empty: bool) -> None:
        self._crawler, self._stats, self._cache = crawler, crawler.stats, cache
        self._began_empty, self._started = began_empty, time.time()
        self._patterns: set[str] = set()

    def add(self, *names: str) -> None:
        for name in names:
            self._stats.inc_value(f"httpcache/{name}")

    async def note_download(self, request: Request, lookup: Lookup, response: Response) -> None:
        is_transient = policy.is_transient(response.status)
        if not (lookup.old and is_transient):
            self.add("invalidate" if lookup.old else "firsthand")
        if is_transient or not (cause := await self._why_not_reused(request, lookup)):
            return
        is_action = lookup.step.kind in steps.ACTIONS
        self.add(f"not_reused/{'action' if is_action else cause}")
        if is_action and request.method == "POST":
            self._stats.inc_value(SENT_AGAIN)
            self._suggest(request, response)

    def note_unstored(self, response: Response) -> None:
        self.add("uncacheable")
        if "dataloss" in response.flags:  # The user has turned DOWNLOAD_FAIL_ON_DATALOSS off.
            self.add("broken")

    def log_advice(self) -> None:
        if self._patterns and not self._crawler.settings[HAS_SUMMARY]:
            logger.info("%s", advice(self._stats.get_value(SENT_AGAIN), list(self._patterns)))

    async def _why_not_reused(self, request: Request, lookup: Lookup) -> str:
        """Empty if the cache had no fresh copy of the page."""
        rules = self._cache.rules
        if rules.refresh or request.meta.get("cache_refresh"):
            return ""
        seconds, _ = policy.lifetime(rules, request.url, own_expiration(request))
        fresh_since = time.time() - seconds
        if entry := lookup.found.entry:
            return lookup.cause if entry.validated >= fresh_since else ""
        if self._began_empty:
            return lookup.cause
        others = await self._cache.starting_with(lookup.address.family)
        fresh = [info for info in others if info.validated >= fresh_since]
        if lookup.cause:
            return lookup.cause if fresh or not others else ""
        if not (earlier := [info for info in fresh if info.stored < self._started]):
            return ""
        return "variant" if any(policy.is_lasting(info.status) for info in earlier) else "failure"

    def _suggest(self, request: Request, response: Response) -> None:
        """Not for what is known to change something."""
        if response.status != 200 or logins.is_login(request) or graphql.operation_of(request):
            return
        pattern = actions.pattern_for(request.url)
        if pattern in self._patterns or len(self._patterns) < _MOST_PATTERNS:
            self._patterns.add(pattern)
            self._stats.inc_value(f"{SENT_AGAIN}/{pattern}")
