"""Decides whether a live crawl may use the copy that was found."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from w3lib.url import safe_url_string

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.estimate import Evidence
from crawlproj.cache.finder import Finder, Found
from crawlproj.cache.keys.traits import Traits
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.session import actions
from crawlproj.cache.sitemaps import is_sitemap
from crawlproj.utils.scrapy_internals import is_expired_media, is_start_request
from crawlproj.utils.settings import in_seconds

_LIVE_PAGE_META = ("playwright_include_page", "playwright_page", "playwright_page_event_handlers")
_MOST_HOPS = 10


class Judge:
    def __init__(
        self,
        rules: policy.Rules,
        scrapy_policy: ScrapyPolicy,
        read_evidence: Callable[[Ref, Entry], Awaitable[Evidence]],
        crawler: Crawler | None = None,
    ) -> None:
        self._rules, self._scrapy_policy, self._crawler = rules, scrapy_policy, crawler
        self._read_evidence, self._started = read_evidence, time.time()

    async def decide(
        self,
        finder: Finder,
        request: Request,
        found: Found,
        *,
        asked: float,
        session: Traits,
        again: bool = False,
    ) -> tuple[policy.Decision, bool]:
        """Return the decision, and whether HTTPCACHE_POLICY alone called the copy stale."""
        if (entry := found.entry) and not self._rules.offline:
            read_only = actions.declared_read_only(request, self._rules.read_only)
            if actions.is_stored_action(request, entry, read_only):
                return policy.not_reused("action"), False
            found = found._replace(entry=as_read_only(entry, is_declared=bool(read_only)))
        decision = await self._by_all_rules(request, found, asked, again)
        if not entry or decision.action != "hit" or self._rules.offline:
            return decision, False
        if entry.status in policy.TEMPORARY_REDIRECTS and not await self._ends_well(
            finder, request, entry, asked, session
        ):
            return policy.not_reused("redirect")._replace(fallback=True), False
        if self._crawler and is_expired_media(self._crawler, request, entry.validated):
            return policy.expired(entry, "FILES_EXPIRES")._replace(cause="media"), False
        reviewed = self._scrapy_policy.review(decision, entry, request)
        return reviewed, reviewed != decision

    async def _by_all_rules(
        self, request: Request, found: Found, asked: float, again: bool
    ) -> policy.Decision:
        decision, rules = self._by_rules(request, entry := found.entry, asked, again), self._rules
        if not (rules.incremental and entry) or decision.action != "hit" or rules.offline:
            return decision
        is_entry_point = (
            is_start_request(request) or is_sitemap(entry.body) or _is_failed_sitemap(entry)
        )
        if sooner := policy.decide_incrementally(
            entry, is_entry_point=is_entry_point, started=self._started
        ):
            return sooner
        if decision.rule != policy.USUAL_EXPIRY or entry.validated >= self._started:
            return decision
        evidence = await self._read_evidence(found.ref, entry)
        return policy.decide_by_estimate(decision, entry, evidence, time.time())

    def _by_rules(
        self, request: Request, entry: Entry | None, asked: float, again: bool
    ) -> policy.Decision:
        meta = request.meta
        refresh_since = self._started if self._rules.refresh else None
        return policy.decide(
            self._rules,
            entry,
            now=time.time(),
            expiration=own_expiration(request),
            refresh_since=asked if meta.get("cache_refresh") else refresh_since,
            again=again,
            wants_live_page=any(map(meta.get, _LIVE_PAGE_META)),
        )

    async def _ends_well(
        self, finder: Finder, request: Request, entry: Entry, asked: float, session: Traits
    ) -> bool:
        """Whether the whole chain is in the cache. If not, a signed link may have lapsed."""
        for _ in range(_MOST_HOPS):
            if not (following := _next_request(request, entry)):
                return False
            request = following
            finder.keys.traits.note_arrival(request)
            found = await finder.own(request, finder.keys.address(request, session))
            target, decision = found.entry, await self._by_all_rules(request, found, asked, False)
            if not target or self._scrapy_policy.review(decision, target, request).action != "hit":
                return False
            # Middlewares set the next request's headers anew, and may choose another variant.
            if any(not name.startswith("cookie") for name in target.vary):
                return False
            if (entry := target).status not in policy.REDIRECTS:
                return entry.status < 300
        return False


def as_read_only(entry: Entry, *, is_declared: bool) -> Entry:
    """The answer to a request that is no action, though it may have been stored as one."""
    causes = ("action", "login", "choice", "again") if is_declared else ("action", "login")
    return replace(entry, no_reuse="", step="") if entry.no_reuse in causes else entry


def _is_failed_sitemap(entry: Entry) -> bool:
    is_named_so = re.search(r"\.xml(\.gz)?($|\?)", entry.url)
    return bool(is_named_so) and (entry.status >= 400 or entry.kind == "html")


def own_expiration(request: Request) -> float | None:
    age = request.meta.get("cache_expiration_secs")
    return None if age is None else in_seconds(age, "The meta key cache_expiration_secs")


def has_live_results(request: Request) -> bool:
    """Whether a browser's page methods gave the spider something, such as a screenshot."""
    methods = request.meta.get("playwright_page_methods") or ()
    methods = methods.values() if isinstance(methods, dict) else methods
    results = (getattr(method, "result", None) for method in methods)
    return any(isinstance(result, str | bytes | int | float | list | dict) for result in results)


def _next_request(request: Request, entry: Entry) -> Request | None:
    """The request that Scrapy would make of a stored redirect, as far as its key goes."""
    try:
        url = urljoin(
            request.url, safe_url_string((entry.header("Location") or "").encode("latin-1"))
        )
        following = request.replace(url=url, cookies=None)
    except ValueError:
        return None
    if urlsplit(url)[:2] != urlsplit(request.url)[:2]:
        following.headers.pop(b"Authorization", None)
    return following
