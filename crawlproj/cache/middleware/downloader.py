"""The downloader middleware that serves and stores pages."""

import time
from typing import Self
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from crawlproj.cache import config, convert, policy
from crawlproj.cache.callback_records import record_of
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.keys import Keys, remember_cookies
from crawlproj.cache.middleware import redirects
from crawlproj.cache.middleware.cookies import LiveCookies
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lookup import InFlight, Lookup
from crawlproj.cache.middleware.startup import checked_store
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.storage import TooLarge
from crawlproj.cache.unpack import BrokenBody, OversizedBody
from crawlproj.utils.scrapy_internals import download_task, is_tool
from crawlproj.utils.settings import non_negative

_CONDITIONAL = ("If-None-Match", "If-Modified-Since")
# In meta, because the headers must be taken off any copy of the request too.
_OUR_HEADERS = "_cache_validators"


class NotInCache(IgnoreRequest):
    """An offline crawl asked for a page that is not stored."""


class PageTooLarge(IgnoreRequest):
    """The page unpacks past DOWNLOAD_MAXSIZE."""


class CacheMiddleware:
    """Stands where Scrapy's cache does: nearer the network than retries, redirects and cookies."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        self._crawler, self._stats = crawler, crawler.stats
        self._rules = config.read_rules(settings)
        self._scrapy_policy = ScrapyPolicy(settings)
        self._keys = Keys(crawler.request_fingerprinter, settings)
        self._max_size = settings.getint("DOWNLOAD_MAXSIZE")
        self._started = time.time()
        self._cookies = LiveCookies()
        self._lookups: WeakKeyDictionary[Request, Lookup] = WeakKeyDictionary()
        self._in_flight = InFlight()
        self.store = checked_store(settings)
        self._cache = FailSafeCache(self.store, self._rules, crawler.stats)
        crawler.signals.connect(self._open, signals.spider_opened)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def _open(self) -> None:
        await self._cache.open()

    async def _close(self) -> None:
        await self._cache.close()

    async def flush(self) -> None:
        await self._cache.flush()

    async def process_request(self, request: Request) -> Response | None:
        asked, repeat = time.time(), self._prepare(request)
        if not self._is_cacheable(request):
            if self._rules.offline and not request.url.startswith(("file:", "data:")):
                raise self._not_in_cache(request)
            return None
        lookup, entry = await self._look_up(request, repeat)
        decision = self._decide(request, lookup, entry, asked)
        return self._act(request, lookup, entry, decision)

    def _prepare(self, request: Request) -> bool:
        """Forget any earlier passage. Return whether a redirect has led back to this page."""
        _remove_our_headers(request)
        self._lookups.pop(request, None)
        if request.cookies:
            self._cookies.note_request(request)
            remember_cookies(request)
        return redirects.is_repeat(request)

    def _is_cacheable(self, request: Request) -> bool:
        bypasses = request.meta.get("dont_cache") or b"Range" in request.headers
        return not bypasses and self._scrapy_policy.wants_request(request)

    async def _look_up(self, request: Request, repeat: bool) -> tuple[Lookup, Entry | None]:
        lookup = self._lookups[request] = Lookup(self._keys.ref(request))
        await self._in_flight.wait(lookup)
        self._in_flight.claim(lookup, download_task())
        try:
            entry = await self._cache.read(lookup.ref, self._max_size_of(request))
        except TooLarge:
            raise PageTooLarge("the stored page is larger than DOWNLOAD_MAXSIZE") from None
        return lookup, None if entry and repeat and entry.status in redirects.STATUSES else entry

    def _act(
        self, request: Request, lookup: Lookup, entry: Entry | None, decision: policy.Decision
    ) -> Response | None:
        if entry and decision.action == "hit":
            self._stats.inc_value("httpcache/hit")
            self._in_flight.release(lookup)
            return self._serve(request, lookup, entry)
        if self._rules.offline:
            raise self._not_in_cache(request)
        lookup.old = entry if decision.fallback else None
        if entry and decision.action == "revalidate":
            _make_conditional(request, entry)
        return None

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        lookup = self._lookups.get(request)
        if lookup and lookup.in_cache:
            return response
        if lines := response.headers.getlist(b"Set-Cookie"):
            self._cookies.note_response(request, lines)
        conditional = _remove_our_headers(request)
        if loops := redirects.leads_back(request, response):
            redirects.allow_one_repeat(request)
        if lookup is None:
            return response
        self._count_download(lookup)
        try:
            return await self._downloaded(request, lookup, response, conditional, loops)
        finally:
            self._in_flight.release(lookup)

    async def _downloaded(
        self, request: Request, lookup: Lookup, response: Response, conditional: bool, loops: bool
    ) -> Response | Request:
        if old := lookup.old:
            if conditional and response.status == 304:
                return await self._renew(request, lookup, old, response)
            if policy.is_transient(response.status):
                return response
            if lookup.disputed and self._scrapy_policy.is_still_valid(old, response, request):
                self._stats.inc_value("httpcache/revalidate")
                return self._serve(request, lookup, old)
        self._stats.inc_value("httpcache/invalidate" if old else "httpcache/firsthand")
        try:
            if loops or not await self._store(request, lookup, response):
                self._stats.inc_value("httpcache/uncacheable")
        except BrokenBody as error:
            return self._refuse(request, response, error)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        _remove_our_headers(request)
        if (lookup := self._lookups.get(request)) and not isinstance(exception, NotInCache):
            self._count_download(lookup)
            self._in_flight.release(lookup)

    def fall_back(self, request: Request) -> Response | None:
        """The old copy, for a request that has failed for good."""
        lookup = self._lookups.get(request)
        if (
            not lookup
            or not lookup.old
            or not self._scrapy_policy.allows_stale(lookup.old, request)
        ):
            return None
        self._stats.inc_value("httpcache/stale")
        self._stats.inc_value("httpcache/errorrecovery")
        response = self._serve(request, lookup, lookup.old)
        response.flags.append("stale")
        return response

    def deliver(self, request: Request, response: Response) -> None:
        """Note that `response` goes to the spider."""
        lookup = self._lookups.get(request)
        if lookup and lookup.in_cache:
            lookup.old = None
            if lookup.stored_cookies:  # The jar has had its turn, so the spider may see them all.
                response.headers.setlist(b"Set-Cookie", lookup.stored_cookies)
            spider = self._crawler.spider
            if (
                spider
                and request.callback is not NO_CALLBACK
                and not is_tool(self._crawler.settings, request)
            ):
                record = record_of(lookup.ref.key, spider, request, response.status, self._started)
                self._cache.record(record)

    def evict(self, request: Request) -> None:
        lookup = self._lookups.get(request)
        self._delete(lookup.ref if lookup else self._keys.ref(request))
        self.evict_redirects(request)

    def evict_redirects(self, request: Request) -> None:
        """Delete the redirects that led to `request`, or a ban or login page would be replayed."""
        for url in request.meta.get("redirect_urls", ()):
            self._delete(self._keys.ref(request.replace(url=url)))

    def _delete(self, ref: Ref) -> None:
        if not self._rules.offline:  # Nothing could take its place.
            self._stats.inc_value("httpcache/evict")
            # A new request for the page waits until the old copy has gone.
            self._in_flight.claim(Lookup(ref), self._cache.delete(ref))

    def _decide(
        self, request: Request, lookup: Lookup, entry: Entry | None, asked: float
    ) -> policy.Decision:
        refresh_since = self._started if self._rules.refresh else None
        expiration = request.meta.get("cache_expiration_secs")
        if expiration is not None:
            expiration = non_negative(expiration, "The meta key cache_expiration_secs")
        decision = policy.decide(
            self._rules,
            entry,
            now=time.time(),
            vary=convert.vary_of(request, entry.vary, lookup.ref.key) if entry else {},
            expiration=expiration,
            refresh_since=asked if request.meta.get("cache_refresh") else refresh_since,
        )
        reviewed = self._scrapy_policy.review(decision, entry, request)
        lookup.disputed = reviewed != decision
        return reviewed

    def _serve(self, request: Request, lookup: Lookup, entry: Entry) -> Response:
        lookup.in_cache = True
        request.meta["cache_timestamp"] = entry.validated
        response = convert.to_response(entry, request)
        if lines := response.headers.getlist(b"Set-Cookie"):
            lookup.stored_cookies = lines
            response.headers.setlist(b"Set-Cookie", self._cookies.harmless(request, lines))
        return response

    async def _renew(
        self, request: Request, lookup: Lookup, old: Entry, reply: Response
    ) -> Response:
        self._stats.inc_value("httpcache/revalidate")
        entry = policy.renewed(old, convert.header_pairs(reply.headers), time.time())
        await self._cache.write(lookup.ref.key, entry)
        response = self._serve(request, lookup, entry)
        if live := reply.headers.getlist(b"Set-Cookie"):
            response.headers.setlist(b"Set-Cookie", live)
        return response

    async def _store(self, request: Request, lookup: Lookup, response: Response) -> bool:
        """Return whether the response is one that may be stored."""
        sets_cookie = b"Set-Cookie" in response.headers
        if "download_stopped" in response.flags or not policy.is_storable(
            request.method, response.status, sets_cookie
        ):
            return False
        key, max_size = lookup.ref.key, self._max_size_of(request)
        try:
            entry = convert.to_entry(self._keys, key, request, response, time.time(), max_size)
        except OversizedBody as error:
            raise PageTooLarge(str(error)) from None
        if policy.is_ban(self._rules, entry.body):
            self._stats.inc_value("httpcache/banned")
            response.flags.append("banned")
            return False
        if not self._scrapy_policy.wants_response(response, request):
            return False
        lookup.in_cache = await self._cache.write(key, entry)
        return True

    def _refuse(
        self, request: Request, response: Response, error: BrokenBody
    ) -> Response | Request:
        """Treat a broken body as the failed download that it is."""
        self._stats.inc_value("httpcache/broken")
        if "dataloss" in response.flags:
            return response  # The user has turned DOWNLOAD_FAIL_ON_DATALOSS off.
        retry, spider = None, self._crawler.spider
        may_retry = self._crawler.settings.getbool("RETRY_ENABLED")
        if spider and may_retry and not request.meta.get("dont_retry"):
            retry = get_retry_request(request, spider=spider, reason=error)
        if result := retry or self.fall_back(request):
            return result
        raise error

    def _count_download(self, lookup: Lookup) -> None:
        # Counted here and not at the look-up, which a request repeats if it is sent back to wait.
        if not lookup.answered and not lookup.old:
            self._stats.inc_value("httpcache/miss")
        lookup.answered = True

    def _not_in_cache(self, request: Request) -> NotInCache:
        self._stats.inc_value("httpcache/miss")
        self._stats.inc_value("httpcache/ignore")
        return NotInCache("the page is not in the cache, and HTTPCACHE_IGNORE_MISSING is on")

    def _max_size_of(self, request: Request) -> int:
        return int(request.meta.get("download_maxsize", self._max_size) or 0)


def _make_conditional(request: Request, entry: Entry) -> None:
    ours = policy.validators(entry)
    for name in _CONDITIONAL:
        # A 304 to the spider's own validator would say nothing about our copy.
        value = request.headers.get(name)
        if value is not None and value.decode("latin-1") != ours.get(name):
            return
    request.headers.update({name: value.encode("latin-1") for name, value in ours.items()})
    request.meta[_OUR_HEADERS] = True


def _remove_our_headers(request: Request) -> bool:
    if not request.meta.pop(_OUR_HEADERS, False):
        return False
    for name in _CONDITIONAL:
        request.headers.pop(name, None)
    return True


def evict(crawler: Crawler, response: Response) -> None:
    """Delete the page that a callback was given, so that the next request downloads it again."""
    middleware = crawler.get_downloader_middleware(CacheMiddleware)
    if middleware and response.request:
        middleware.evict(response.request)
