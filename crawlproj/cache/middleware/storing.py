"""Stores whatever reaches the spider, with a note if only a replay may use it."""

import time
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from cachetools import LRUCache
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from w3lib.url import safe_url_string

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.finder import FAILURE, Found
from crawlproj.cache.judge import has_live_results
from crawlproj.cache.keys import echoes, vary
from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.middleware import redirects
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lastmods import Lastmods
from crawlproj.cache.middleware.lookup import Lookup
from crawlproj.cache.middleware.recording import ExchangeRecorder
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.session import steps
from crawlproj.cache.session.session import Session
from crawlproj.cache.unpack import BrokenBody, OversizedBody

_RUN_SIZE = 8
_MARKED_SOURCES = 1000


class PageTooLarge(IgnoreRequest):
    """The page unpacks past DOWNLOAD_MAXSIZE."""


class Storer:
    def __init__(
        self,
        crawler: Crawler,
        cache: FailSafeCache,
        scrapy_policy: ScrapyPolicy,
        recorder: ExchangeRecorder,
        began_empty: bool,
    ) -> None:
        self._cache, self._keys, self._rules = cache, cache.keys, cache.rules
        self._scrapy_policy, self._recorder, self._stats = scrapy_policy, recorder, crawler.stats
        self._lastmods = Lastmods(cache, cache.keys, time.time())
        self._may_have_failures = not began_empty  # If not, a download needs no look for one.
        self._marked: LRUCache[bytes, bool] = LRUCache(_MARKED_SOURCES)

    @property
    def run(self) -> str:
        """What the entries that this run downloads are signed with."""
        return (self._recorder.part.run or self._recorder.part.id)[:_RUN_SIZE]

    async def store(
        self, request: Request, lookup: Lookup, response: Response, *, has_raced: bool
    ) -> bool:
        """Return whether it is kept as the page. Raise `BrokenBody` if it is no answer at all.

        `has_raced` says that an action of its cookie jar was under way at the same time.
        """
        is_part = response.status == 206 and b"Range" not in request.headers
        if (
            not policy.is_lasting(response.status)
            or is_part
            or set(response.flags) & set(convert.PARTIAL_FLAGS)
        ):
            lookup.failure = response.copy()  # A later middleware removes Content-Encoding.
            if not policy.is_transient(response.status):  # A middleware may act on it, as on a 401.
                await self.store_failure(request, lookup)
            return False
        entry = self._entry(request, lookup, response)
        if policy.is_ban(self._rules, entry.body):
            self._stats.inc_value("httpcache/banned")
            response.flags.append("banned")
            lookup.failure = response.copy()
            if response.status in policy.REDIRECTS:  # It is followed, and so never delivered.
                await self.store_failure(request, lookup)
            return False
        if (verdict := self._scrapy_policy.verdict(response, request)) == "drop":
            return False
        old, ref = lookup.found.entry, lookup.found.ref
        entry.vary = self._vary(request, lookup, entry)
        entry.lastmod = self._lastmods.take(lookup.address.url) or (old.lastmod if old else 0)
        # A retry takes the place of a bad answer. Of a poll's answers, the last alone won't do.
        is_polled = lookup.is_poll and not request.meta.get("retry_times")
        causes = {
            "again": is_polled,
            "race": has_raced,
            "browser": has_live_results(request),
            "policy": verdict == "replay",
        }
        entry.no_reuse = steps.NO_REUSE.get(lookup.step.kind) or next(
            filter(causes.get, causes), ""
        )
        await self.end_failure(lookup)
        self._marked.pop(ref.key, None)
        lookup.in_cache = await self._cache.write(ref.key, entry, is_first=not old)
        if lookup.in_cache:
            self._recorder.note_response(request, "downloaded", ref, entry)
        return True

    async def note_delivery(self, request: Request, lookup: Lookup, response: Response) -> None:
        if lookup.failure:
            await self.store_failure(request, lookup)
        if "stale" in response.flags:
            await self.end_failure(lookup)
        if self._rules.incremental:
            await self._lastmods.note(response)

    async def mark_source(self, ref: Ref) -> None:
        """Have the next crawl download the page at once, so that its callback gets a live token."""
        if ref.key not in self._marked:
            self._marked[ref.key] = True
            await self._cache.edit(ref, lambda e: replace(e, no_reuse=e.no_reuse or "source"))

    async def store_failure(self, request: Request, lookup: Lookup) -> None:
        """Keep it beside the good copy, which a live crawl goes on using."""
        response, lookup.failure = lookup.failure, None
        if not response or self._scrapy_policy.verdict(response, request) == "drop":
            return
        try:
            entry = replace(self._entry(request, lookup, response), no_reuse="failure")
        except (BrokenBody, PageTooLarge):
            return
        ref = lookup.address.variant(FAILURE)
        entry.anonymous = False  # An error page makes a poor dictionary.
        self._may_have_failures = True
        if await self._cache.write(ref.key, entry):
            lookup.found, lookup.in_cache = Found(ref, entry), True
            self._recorder.note_response(request, "downloaded", ref, entry)

    async def end_failure(self, lookup: Lookup) -> None:
        """The site has given another answer, so any failure kept beside the page is over."""
        ref = lookup.address.variant(FAILURE)
        if self._may_have_failures and await self._cache.read(ref, 0):
            await self._cache.edit(ref, lambda e: replace(e, ended=e.ended or time.time()))

    async def renew(self, lookup: Lookup, old: Entry, reply: Response) -> Entry:
        entry = policy.renewed(old, convert.header_pairs(reply.headers), time.time())
        await self.end_failure(lookup)
        entry = replace(echoes.hide(entry, lookup.address.ignored), run=self.run)
        if lookup.is_poll:
            entry.no_reuse = "again"
        await self._cache.write(lookup.found.ref.key, entry)
        return entry

    async def adopt(self, request: Request, lookup: Lookup, session: Session) -> None:
        """Give a page of version 1, or an imported one, the traits of the request that found it."""
        address, found = lookup.address, lookup.found.entry
        assert found
        entry = with_step(request, lookup, session)
        if entry.response_url == entry.url.partition("#")[0]:
            entry.url, entry.response_url = address.url, address.url.partition("#")[0]
        entry.traits = address.traits
        entry.vary = self._vary(request, lookup, entry) if entry.vary else {}
        hidden = echoes.hide(entry, address.ignored)
        await self._cache.edit(lookup.found.ref, lambda now: hidden if now == found else now)
        lookup.found = Found(lookup.found.ref, hidden)

    async def invalidate(self, request: Request, response: Response) -> None:
        """After a successful POST, PUT or DELETE, as RFC 9111 §4.4 asks, if headers decide."""
        is_change = request.method not in SAFE_METHODS and response.status < 400
        if not is_change or not self._scrapy_policy.follows_headers:
            return
        named = (response.headers.get(name) for name in (b"Location", b"Content-Location"))
        urls = {request.url}
        with suppress(ValueError):
            urls |= {urljoin(request.url, safe_url_string(url)) for url in named if url}
        for url in (url for url in urls if urlsplit(url)[:2] == urlsplit(request.url)[:2]):
            address = self._keys.address(request.replace(url=url, method="GET", body=b""))
            for ref in await self._cache.refs_of(address):
                await self._cache.amend(ref, no_reuse="invalidated")

    def _entry(self, request: Request, lookup: Lookup, response: Response) -> Entry:
        try:
            entry = convert.to_entry(
                lookup.address, request, response, time.time(), lookup.max_size
            )
        except OversizedBody as error:
            raise PageTooLarge(str(error)) from None
        entry.step, entry.run = str(lookup.step), self.run
        return entry

    def _vary(self, request: Request, lookup: Lookup, entry: Entry) -> dict[str, str]:
        return vary.values(request, entry, lookup.found.ref.key, self._keys.traits.ignored)


def with_step(request: Request, lookup: Lookup, session: Session) -> Entry:
    """A copy of the entry that was found, which does not say whether it changed the session."""
    entry = lookup.found.entry
    assert entry
    response = convert.to_response(entry)
    leads_back = redirects.leads_back(request, response)
    step = session.step_of(request, lookup.address, response, leads_back=leads_back)
    no_reuse = entry.no_reuse or steps.NO_REUSE.get(step.kind, "")
    return replace(entry, step=str(step), no_reuse=no_reuse)
