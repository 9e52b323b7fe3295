"""The downloader middleware. It hands each request to the live cache, or to a replay."""

import logging
import math
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from crawlproj.cache import config, legacy
from crawlproj.cache.entry import Ref
from crawlproj.cache.finder import Found
from crawlproj.cache.keys import Keys
from crawlproj.cache.middleware import conditional, redirects
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.live import Live
from crawlproj.cache.middleware.lookup import Lookup
from crawlproj.cache.middleware.recording import ExchangeRecorder
from crawlproj.cache.middleware.replay import Replay, load_script
from crawlproj.cache.middleware.startup import checked_store
from crawlproj.cache.middleware.storing import PageTooLarge
from crawlproj.cache.notes import notes_of
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.session.downloads import restore_headers
from crawlproj.cache.session.session import Session
from crawlproj.cache.storage import Storage, TooLarge
from crawlproj.utils.settings import HAS_SUMMARY
from crawlproj.utils.text import count

logger = logging.getLogger(__name__)


class CacheMiddleware:
    """Stands where Scrapy's cache does: nearer the network than retries, redirects and cookies."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        self._crawler, rules = crawler, config.read_rules(settings)
        self._policy, self._max_size = ScrapyPolicy(settings), settings.getint("DOWNLOAD_MAXSIZE")
        self.keys = Keys(crawler.request_fingerprinter, settings)
        self.store, is_empty = checked_store(settings)
        script = load_script(settings, crawler.spider, self.keys) if rules.offline else None
        as_of, put_in_since = rules.as_of, math.inf
        if script:
            as_of = script.choice.as_of
            if script.choice.newer == "put in":
                put_in_since = script.choice.put_in_since
        storage = Storage(self.store, history=rules.history, as_of=as_of, put_in_since=put_in_since)
        self._cache = cache = FailSafeCache(storage, rules, crawler.stats, self.keys)
        self.session = Session(crawler, self.keys, rules, partial(cache.read, max_size=0))
        self._lookups: WeakKeyDictionary[Request, Lookup] = WeakKeyDictionary()
        self.replay = Replay(crawler, cache, self.session, script) if rules.offline else None
        self.live = (
            None if self.replay else Live(crawler, cache, self.session, self._policy, is_empty)
        )
        crawler.signals.connect(cache.open, signals.spider_opened)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @property
    def recorder(self) -> ExchangeRecorder | None:
        return self.live.recorder if self.live else None

    def note_arrival(self, request: Request) -> None:
        """Before any other middleware. Forget any earlier passage of the request."""
        legacy.upgrade_meta(request)
        self._lookups.pop(request, None)
        restore_headers(request)
        self.session.lineage.note_unyielded(request, is_inline=True)
        self.keys.traits.note_arrival(request)
        if self.live:
            self.live.recorder.note_arrival(request)

    async def process_request(self, request: Request) -> Response | Request | None:
        conditional.remove_validators(request)
        redirects.restore_filter(request)
        self.keys.traits.note_changes(request)
        is_kept = not request.meta.get("dont_cache") and self._policy.wants_request(request)
        if not is_kept and request.url.startswith(("file:", "data:")):
            return None
        asked, stored = self.session.addresses(request)
        max_size = int(request.meta.get("download_maxsize", self._max_size) or 0)
        lookup = Lookup(asked, stored, Found(stored.ref), notes_of(request), max_size, is_kept)
        self._lookups[request] = lookup
        source = self.live or self.replay
        assert source
        try:
            return await source.answer(request, lookup)
        except TooLarge:
            raise PageTooLarge("the stored page is larger than DOWNLOAD_MAXSIZE") from None

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        if redirects.leads_back(request, response):
            redirects.allow_one_repeat(request)
        lookup = self._lookups.get(request)
        if not self.live or not lookup or lookup.in_cache:
            return response
        return await self.live.take_download(request, lookup, response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if self.live:
            self.live.take_error(request, self._lookups.get(request), exception)

    async def last_word(self, request: Request, response: Response) -> Response | Request:
        """After the last retry and redirect, when the response is about to go to the spider."""
        lookup = self._lookups.get(request)
        if self.live:
            result = await self.live.last_word(request, lookup, response)
            if isinstance(result, Request):
                return result
            response = result
        if lookup and lookup.in_cache:
            lookup.old, lookup.found = None, Found(lookup.found.ref)  # Let the bodies go.
            if lookup.stored_cookies:  # The jar has had its turn, so the spider may see them all.
                response.headers.setlist(b"Set-Cookie", lookup.stored_cookies)
        if lookup and lookup.notes.get("is_inline") and "purpose" not in lookup.notes:
            self.session.suppliers.note(lookup.delivered(request, response))
        return response

    def fall_back(self, request: Request) -> Response | None:
        """The old copy, for a request that has failed for good."""
        lookup = self._lookups.get(request)
        return self.live.fall_back(request, lookup) if self.live and lookup else None

    def begin_callback(self, request: Request, response: Response) -> float | None:
        """In a replay, return when the run got the response."""
        lookup, page = self._lookups.get(request), None
        if lookup:
            page = lookup.delivered(request, response)
            self.session.suppliers.note(page)
        self.session.lineage.begin_call(request, page)
        return self.time_of(request)

    def page_of(self, request: Request) -> tuple[bytes, str, bytes | None] | None:
        """A name for the page that lasts from run to run, its stored URL, and any entry's key."""
        if not (lookup := self._lookups.get(request)) or not lookup.is_kept:
            return None
        key = lookup.found.ref.key if lookup.in_cache else None
        return bytes.fromhex(lookup.address.name), lookup.address.url, key

    def time_of(self, request: Request) -> float | None:
        """In a replay, when the run got the response."""
        lookup = self._lookups.get(request)
        return lookup.time if lookup else None

    def evict(self, request: Request) -> None:
        if self.live:
            self.live.evict(request, self._lookups.get(request))

    def evict_redirects(self, hops: list[Ref]) -> None:
        if self.live:
            self.live.evict_redirects(hops)

    async def flush(self) -> None:
        if self.live:
            await self.live.recorder.flush()

    async def _close(self, reason: str) -> None:
        missed = self._crawler.stats.get_value("httpcache/ignore")
        # Scrapy drops them without a word, and only a run's summary would name them.
        if missed and not self._crawler.settings[HAS_SUMMARY]:
            logger.warning("The cache had no answer to %s offline.", count(missed, "request"))
        if self.live:
            await self.live.close(reason)
        await self._cache.close()


def evict(crawler: Crawler, response: Response) -> None:
    """Have the page that a callback was given downloaded again, when it is next asked for."""
    middleware = crawler.get_downloader_middleware(CacheMiddleware)
    if middleware and response.request:
        middleware.evict(response.request)
