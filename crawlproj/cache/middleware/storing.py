"""Stores whatever reaches the spider, with a note if only a replay may use it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from w3lib.url import safe_url_string

from crawlproj.cache import convert, policy, steps
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.finder import FAILURE, Found
from crawlproj.cache.judge import has_live_results
from crawlproj.cache.keys import Address, Keys, echoes, vary
from crawlproj.cache.keys.traits import LOGIN, set_cookies
from crawlproj.cache.keys.words import digest
from crawlproj.cache.middleware import redirects, repeats
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.forms import Forms
from crawlproj.cache.middleware.lookup import Lookup
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.unpack import BrokenBody, OversizedBody


class PageTooLarge(IgnoreRequest):
    """The page unpacks past DOWNLOAD_MAXSIZE."""


class Storer:
    def __init__(
        self,
        crawler: Crawler,
        cache: FailSafeCache,
        keys: Keys,
        rules: policy.Rules,
        scrapy_policy: ScrapyPolicy,
        forms: Forms,
        on_stored: Callable[[Request, Ref, Entry], None],
    ) -> None:
        self._on_stored = on_stored
        self._cache, self._keys, self._rules = cache, keys, rules
        self._scrapy_policy, self._forms, self._stats = scrapy_policy, forms, crawler.stats
        self._max_size = crawler.settings.getint("DOWNLOAD_MAXSIZE")
        self.may_have_failures = True  # If not, a download needs no look for one to end.

    def max_size_of(self, request: Request) -> int:
        return int(request.meta.get("download_maxsize", self._max_size) or 0)

    async def step_of(self, request: Request, response: Response, address: Address) -> str:
        """Name the step that the session takes, if any. The pages that led to it stay live."""
        leads_back = redirects.leads_back(request, response)
        kind = steps.kind_of(request, response, leads_back, LOGIN in address.traits)
        if kind in ("login", "action"):
            name, sources = self._forms.name_step(request, address, kind)
            for ref in sources if not self._rules.offline else ():
                await self._cache.amend(ref, no_reuse="source")
        elif kind == "preference":
            name = digest(steps.preferences(request, set_cookies(response)))
        else:
            name = address.name
        return f"{kind}:{name}" if kind else ""

    async def store(
        self, request: Request, lookup: Lookup, response: Response, step: str, lastmod: float
    ) -> bool:
        """Return whether it is kept as the page. Raise `BrokenBody` if it is no answer at all."""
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
        old = lookup.found.entry
        entry.step, entry.vary = step, self._vary(request, lookup, entry)
        entry.lastmod = lastmod or (old.lastmod if old else 0)
        is_batch = old and repeats.is_next_batch(request, old.no_reuse == "batches")
        entry.no_reuse = (
            steps.NO_REUSE.get(step.partition(":")[0])
            or ("source" if old and old.no_reuse == "source" else "")
            or ("batches" if is_batch else "")
            or ("browser" if has_live_results(request) else "")
            or ("policy" if verdict == "replay" else "")
        )
        await self.end_failure(lookup)
        lookup.in_cache = await self._cache.write(lookup.found.ref.key, entry, is_first=not old)
        if lookup.in_cache:
            self._on_stored(request, lookup.found.ref, entry)
        return True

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
        self.may_have_failures = True
        if await self._cache.write(ref.key, entry):
            lookup.found, lookup.in_cache = Found(ref, entry), True
            self._on_stored(request, ref, entry)

    async def end_failure(self, lookup: Lookup) -> None:
        """The site has given another answer, so any failure kept beside the page is over."""
        ref = lookup.address.variant(FAILURE)
        if self.may_have_failures and await self._cache.read(ref, 0):
            await self._cache.edit(ref, lambda e: replace(e, ended=e.ended or time.time()))

    async def renew(self, lookup: Lookup, old: Entry, reply: Response) -> Entry:
        entry = policy.renewed(old, convert.header_pairs(reply.headers), time.time())
        await self.end_failure(lookup)
        entry = echoes.hide(entry, lookup.address.ignored)
        await self._cache.write(lookup.found.ref.key, entry)
        return entry

    async def adopted(self, request: Request, lookup: Lookup, entry: Entry) -> Entry:
        """Give a page of version 1, or an imported one, the traits of the request that found it."""
        address, found = lookup.address, entry
        step = await self.step_of(request, convert.to_response(entry), address)
        no_reuse = entry.no_reuse or steps.NO_REUSE.get(step.partition(":")[0], "")
        entry = replace(entry, step=step, no_reuse=no_reuse)
        if not self._rules.offline:
            if entry.response_url == entry.url.partition("#")[0]:
                entry.url, entry.response_url = address.url, address.url.partition("#")[0]
            entry.traits, entry.vary = (
                address.traits,
                self._vary(request, lookup, entry) if entry.vary else {},
            )
            hidden = echoes.hide(entry, address.ignored)
            await self._cache.edit(lookup.found.ref, lambda now: hidden if now == found else now)
            return hidden
        return entry

    async def invalidate(self, request: Request, response: Response) -> None:
        """After a successful POST, PUT or DELETE, as RFC 9111 §4.4 asks."""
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
            return convert.to_entry(
                lookup.address, request, response, time.time(), self.max_size_of(request)
            )
        except OversizedBody as error:
            raise PageTooLarge(str(error)) from None

    def _vary(self, request: Request, lookup: Lookup, entry: Entry) -> dict[str, str]:
        return vary.values(request, entry, lookup.found.ref.key, self._keys.traits.ignored)
