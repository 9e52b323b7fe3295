"""The downloader middleware that serves and stores pages."""

import asyncio
import time
from typing import Self
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from crawlproj.cache import config, convert, policy, redirects
from crawlproj.cache.advisor import Advisor
from crawlproj.cache.archive import TooLarge
from crawlproj.cache.cookies import LiveCookies
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.keys import Keys, remember_cookies
from crawlproj.cache.session import Session
from crawlproj.cache.startup import checked_store
from crawlproj.cache.takes import is_for_a_tool, take_of
from crawlproj.cache.unpack import BrokenBody, OversizedBody
from crawlproj.cache.visits import Claims, Visit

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
        self._advisor = Advisor(settings)
        self._keys = Keys(crawler.request_fingerprinter, settings)
        self._max_size = settings.getint("DOWNLOAD_MAXSIZE")
        self._started = time.time()
        self._cookies = LiveCookies()
        self._visits: WeakKeyDictionary[Request, Visit] = WeakKeyDictionary()
        self._claims = Claims()
        self.session = Session(checked_store(settings), self._rules, crawler.stats)
        crawler.signals.connect(self._open, signals.spider_opened)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def _open(self) -> None:
        await self.session.open()

    async def _close(self) -> None:
        await self.session.close()

    async def process_request(self, request: Request) -> Response | None:
        _remove_our_headers(request)
        self._visits.pop(request, None)
        repeat = redirects.is_repeat(request)
        if request.cookies:
            self._cookies.note_request(request)
            remember_cookies(request)
        if (
            request.meta.get("dont_cache")
            or b"Range" in request.headers
            or not self._advisor.wants_request(request)
        ):
            if self._rules.offline and not request.url.startswith(("file:", "data:")):
                raise self._not_in_cache(request)
            return None
        asked = time.time()
        visit = self._visits[request] = Visit(self._keys.ref(request))
        await self._claims.wait(visit)
        # A local store answers without a pause, so a hit there need not claim the page.
        if self.session.archive.store.remote:
            self._claims.claim(visit, asyncio.current_task())
        try:
            entry = await self.session.read(visit.ref, self._max_size_of(request))
        except TooLarge:
            raise PageTooLarge("the stored page is larger than DOWNLOAD_MAXSIZE") from None
        if entry and repeat and entry.status in redirects.STATUSES:
            entry = None
        decision = self._decide(request, visit, entry, asked)
        if entry and decision.action == "hit":
            self._stats.inc_value("httpcache/hit")
            self._claims.release(visit)
            return self._serve(request, visit, entry)
        if self._rules.offline:
            raise self._not_in_cache(request)
        self._claims.claim(visit, asyncio.current_task())
        visit.old = entry if decision.fallback else None
        if entry and decision.action == "revalidate":
            _make_conditional(request, entry)
        return None

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        visit = self._visits.get(request)
        if visit and visit.in_cache:
            return response
        if lines := response.headers.getlist(b"Set-Cookie"):
            self._cookies.note_response(request, lines)
        conditional = _remove_our_headers(request)
        if loops := redirects.leads_back(request, response):
            redirects.allow_one_repeat(request)
        if visit is None:
            return response
        self._count_download(visit)
        try:
            return await self._downloaded(request, visit, response, conditional, loops)
        finally:
            self._claims.release(visit)

    async def _downloaded(
        self, request: Request, visit: Visit, response: Response, conditional: bool, loops: bool
    ) -> Response | Request:
        if old := visit.old:
            if conditional and response.status == 304:
                return await self._renew(request, visit, old, response)
            if policy.is_transient(response.status):
                return response
            if visit.disputed and self._advisor.is_still_valid(old, response, request):
                self._stats.inc_value("httpcache/revalidate")
                return self._serve(request, visit, old)
        self._stats.inc_value("httpcache/invalidate" if old else "httpcache/firsthand")
        try:
            if loops or not await self._store(request, visit, response):
                self._stats.inc_value("httpcache/uncacheable")
        except BrokenBody as error:
            return self._refuse(request, response, error)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        _remove_our_headers(request)
        if (visit := self._visits.get(request)) and not isinstance(exception, NotInCache):
            self._count_download(visit)
            self._claims.release(visit)

    def fall_back(self, request: Request) -> Response | None:
        """The old copy, for a request that has failed for good."""
        visit = self._visits.get(request)
        if not visit or not visit.old or not self._advisor.allows_stale(visit.old, request):
            return None
        self._stats.inc_value("httpcache/stale")
        self._stats.inc_value("httpcache/errorrecovery")
        response = self._serve(request, visit, visit.old)
        response.flags.append("stale")
        return response

    def deliver(self, request: Request, response: Response) -> None:
        """Note that `response` goes to the spider."""
        visit = self._visits.get(request)
        if visit and visit.in_cache:
            visit.old = None
            if visit.stored_cookies:  # The jar has had its turn, so the spider may see them all.
                response.headers.setlist(b"Set-Cookie", visit.stored_cookies)
            spider = self._crawler.spider
            if spider and request.callback is not NO_CALLBACK and not is_for_a_tool(request):
                take = take_of(visit.ref.key, spider, request, response.status, self._started)
                self.session.record(take)

    def evict(self, request: Request) -> None:
        visit = self._visits.get(request)
        self._delete(visit.ref if visit else self._keys.ref(request))
        self.evict_redirects(request)

    def evict_redirects(self, request: Request) -> None:
        """Delete the redirects that led to `request`, or a ban or login page would be replayed."""
        for url in request.meta.get("redirect_urls", ()):
            self._delete(self._keys.ref(request.replace(url=url)))

    def _delete(self, ref: Ref) -> None:
        if not self._rules.offline:  # Nothing could take its place.
            self._stats.inc_value("httpcache/evict")
            # A new request for the page waits until the old copy has gone.
            self._claims.claim(Visit(ref), self.session.delete(ref))

    def _decide(
        self, request: Request, visit: Visit, entry: Entry | None, asked: float
    ) -> policy.Decision:
        refresh_since = self._started if self._rules.refresh else None
        expiration = request.meta.get("cache_expiration_secs")
        if expiration is not None:
            expiration = config.non_negative(expiration, "The meta key cache_expiration_secs")
        decision = policy.decide(
            self._rules,
            entry,
            now=time.time(),
            vary=convert.vary_of(request, entry.vary, visit.ref.key) if entry else {},
            expiration=expiration,
            refresh_since=asked if request.meta.get("cache_refresh") else refresh_since,
        )
        reviewed = self._advisor.review(decision, entry, request)
        visit.disputed = reviewed != decision
        return reviewed

    def _serve(self, request: Request, visit: Visit, entry: Entry) -> Response:
        visit.in_cache = True
        request.meta["cache_timestamp"] = entry.validated
        response = convert.to_response(entry, request)
        if lines := response.headers.getlist(b"Set-Cookie"):
            visit.stored_cookies = lines
            response.headers.setlist(b"Set-Cookie", self._cookies.harmless(request, lines))
        return response

    async def _renew(self, request: Request, visit: Visit, old: Entry, reply: Response) -> Response:
        self._stats.inc_value("httpcache/revalidate")
        entry = policy.renewed(old, convert.header_pairs(reply.headers), time.time())
        await self.session.write(visit.ref.key, entry)
        response = self._serve(request, visit, entry)
        if live := reply.headers.getlist(b"Set-Cookie"):
            response.headers.setlist(b"Set-Cookie", live)
        return response

    async def _store(self, request: Request, visit: Visit, response: Response) -> bool:
        """Return whether the response is one that may be stored."""
        sets_cookie = b"Set-Cookie" in response.headers
        if "download_stopped" in response.flags or not policy.is_storable(
            request.method, response.status, sets_cookie
        ):
            return False
        key, max_size = visit.ref.key, self._max_size_of(request)
        try:
            entry = convert.to_entry(self._keys, request, response, time.time(), max_size)
        except OversizedBody as error:
            raise PageTooLarge(str(error)) from None
        if policy.is_ban(self._rules, entry.body):
            self._stats.inc_value("httpcache/banned")
            response.flags.append("banned")
            return False
        if not self._advisor.wants_response(response, request):
            return False
        visit.in_cache = await self.session.write(key, entry)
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

    def _count_download(self, visit: Visit) -> None:
        # Counted here and not at the look-up, which a request repeats if it is sent back to wait.
        if not visit.answered and not visit.old:
            self._stats.inc_value("httpcache/miss")
        visit.answered = True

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
