"""The downloader middleware that serves and stores pages."""

import logging
import math
import time
from functools import partial
from typing import Self
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response

from crawlproj.cache import config, convert, legacy, policy, steps
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.exchanges.records import Outcome, Parent
from crawlproj.cache.finder import Finder, Found, why_missing
from crawlproj.cache.judge import Judge
from crawlproj.cache.keys import Address, Keys, echoes
from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.middleware import conditional, forms, parents, redirects
from crawlproj.cache.middleware.cookies import LiveCookies
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lastmods import Lastmods
from crawlproj.cache.middleware.lookup import InFlight, Lookup
from crawlproj.cache.middleware.races import Races
from crawlproj.cache.middleware.recording import ExchangeRecorder
from crawlproj.cache.middleware.repeats import Repeats
from crawlproj.cache.middleware.replay import Passage, Replay, load_script
from crawlproj.cache.middleware.scopes import Scopes
from crawlproj.cache.middleware.sessions import Sessions
from crawlproj.cache.middleware.startup import checked_store
from crawlproj.cache.middleware.storing import PageTooLarge, Storer
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.storage import Storage, TooLarge
from crawlproj.cache.unpack import BrokenBody
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.scrapy_internals import download_task, is_from_scrapy_itself, is_tool
from crawlproj.utils.settings import HAS_SUMMARY
from crawlproj.utils.text import count, printable, redact
from crawlproj.utils.times import timestamp

logger = logging.getLogger(__name__)


class NotInCache(IgnoreRequest):
    """An offline crawl asked for a page that is not stored."""


class CacheMiddleware:
    """Stands where Scrapy's cache does: nearer the network than retries, redirects and cookies."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        self._crawler, self._stats, self._started = crawler, crawler.stats, time.time()
        self._rules = rules = config.read_rules(settings)
        self._scrapy_policy = ScrapyPolicy(settings)
        self.keys = Keys(crawler.request_fingerprinter, settings)
        self.store, self._began_empty = checked_store(settings)
        script = load_script(settings, crawler.spider, self.keys) if rules.offline else None
        storage = Storage(
            self.store,
            history=rules.history,
            as_of=script.choice.as_of if script else rules.as_of,
            prefers_put_in=bool(script and script.choice.newer == "put in"),
        )
        self._cache = FailSafeCache(storage, rules, crawler.stats)
        self._lookups: WeakKeyDictionary[Request, Lookup] = WeakKeyDictionary()
        self.scopes = Scopes()
        self.unanswered_forms = 0  # Offline misses of POSTs and the like.
        self._in_flight, self._cookies, self._repeats = (
            InFlight(),
            LiveCookies(),
            Repeats(self.scopes),
        )
        self._sessions, self._forms = Sessions(self.scopes, state_of(crawler)), forms.Forms()
        self.replay: Replay | None = None
        self.recorder: ExchangeRecorder | None = None
        if rules.offline:
            search = legacy.Search(self._cache, self._forms, self._repeats)
            self.replay = Replay(script, crawler.spider, self._cache, self._forms, search)
        elif crawler.spider:
            self.recorder = ExchangeRecorder(crawler, crawler.spider, self._cache)
        if script and script.choice.fits:  # Signals hold their listeners weakly.
            self._races = Races(crawler, self.keys, script.index)
        self._judge = Judge(rules, self._scrapy_policy, self._cache.evidence, crawler)
        self._lastmods = Lastmods(self._cache, self.keys, self._started)
        on_stored = partial(self._note_response, "downloaded")
        self._storer = Storer(
            crawler, self._cache, self.keys, rules, self._scrapy_policy, self._forms, on_stored
        )
        self._storer.may_have_failures = not self._began_empty
        crawler.signals.connect(self._cache.open, signals.spider_opened)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Response | Request | None:
        asked = time.time()
        self._prepare(request)
        if request.meta.get("dont_cache") or not self._scrapy_policy.wants_request(request):
            return self._bypass(request)
        finder = self._finder(request)
        try:
            if self.replay:
                return await self._replayed(self.replay, request, finder)
            lookup = await self._look_up(request, finder)
            decision = await self._decide(request, lookup, finder, asked)
        except TooLarge:
            raise PageTooLarge("the stored page is larger than DOWNLOAD_MAXSIZE") from None
        return await self._act(request, lookup, decision)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        lookup = self._lookups.get(request)
        if redirects.leads_back(request, response):
            redirects.allow_one_repeat(request)
        if lookup and lookup.in_cache:
            return response
        self._note_outcome(request, "unstored")  # Until it is stored.
        if lines := response.headers.getlist(b"Set-Cookie"):
            self._cookies.note_response(request, lines)
        was_conditional = self._end_download(request, lookup)
        try:
            if lookup and (
                stored := await self._confirmed(request, lookup, response, was_conditional)
            ):
                return stored
            return await self._downloaded(request, lookup, response)
        finally:
            if lookup:
                self._in_flight.release(lookup)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if self.recorder:
            self.recorder.note_error(request, exception)
        if not self.replay:
            self._end_download(request, lookup := self._lookups.get(request))
            if lookup:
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
        lookup.failure = None
        self._note_response("stale", request, lookup.found.ref, lookup.old)
        response = self._serve(request, lookup, lookup.old)
        response.flags.append("stale")
        return response

    async def retry_form(self, request: Request) -> Request | None:
        """After a refusal: have the page that `request` was built from fetched again."""
        if self._rules.offline or not (source := forms.source_of(request)):
            return None
        await self._cache.amend(source, no_reuse="refused")
        return self._rebuild(request)

    async def deliver(self, request: Request, response: Response) -> None:
        """Note that `response` goes to the spider."""
        lookup = self._lookups.get(request)
        if lookup and lookup.failure:
            await self._storer.store_failure(request, lookup)
        if lookup and "stale" in response.flags and not self.replay:
            await self._storer.end_failure(lookup)
        if lookup and lookup.in_cache:
            lookup.old, lookup.found = None, Found(lookup.found.ref)
            if lookup.stored_cookies:  # The jar has had its turn, so the spider may see them all.
                response.headers.setlist(b"Set-Cookie", lookup.stored_cookies)
        if self.recorder:
            self.recorder.note_delivery(request)
        if self._rules.incremental and not self._rules.offline:
            await self._lastmods.note(response)
        self._forms.note_page(self._page(request, response))

    def page_of(self, request: Request) -> tuple[bytes, str, bytes | None] | None:
        """A name for the page that lasts from run to run, its stored URL, and any entry's key."""
        if not (lookup := self._lookups.get(request)):
            return None
        key = lookup.found.ref.key if lookup.in_cache else None
        return bytes.fromhex(lookup.address.name), lookup.address.url, key

    def time_of(self, request: Request) -> float | None:
        """In a replay, when the run got the response."""
        lookup = self._lookups.get(request)
        return lookup.time if lookup else None

    def remember_source(self, response: Response) -> list[str]:
        assert response.request
        return self._forms.remember(self._page(response.request, response))

    def evict(self, request: Request) -> None:
        if (lookup := self._lookups.get(request)) and not self._rules.offline:
            self._stats.inc_value("httpcache/evict")
            # A new request for the page waits until the old copy is marked.
            marking = self._cache.amend(lookup.found.ref, no_reuse="failure")
            self._in_flight.claim(Lookup(lookup.address, lookup.found), marking)
        self.evict_redirects(request)

    def evict_redirects(self, request: Request) -> None:
        """Have the redirects that led to `request` asked for again, since they led nowhere good."""
        self.evict_hops(redirects.hops(request))

    def evict_hops(self, hops: list[Ref]) -> None:
        for ref in hops if not self._rules.offline else ():
            self._stats.inc_value("httpcache/evict")
            self._cache.amend(ref, no_reuse="redirect")

    async def flush(self) -> None:
        if self.recorder:
            await self.recorder.flush()

    def _prepare(self, request: Request) -> None:
        """Forget any earlier passage of the request, and note what it brings."""
        conditional.remove_validators(request)
        redirects.restore_filter(request)
        self._lookups.pop(request, None)
        self.keys.traits.note_changes(request)
        if request.cookies:
            self._cookies.note_request(request)
            self.keys.remember_cookies(request)

    def _bypass(self, request: Request) -> Request | None:
        if request.url.startswith(("file:", "data:")):
            return None
        if self._rules.offline:
            raise self._not_in_cache(request, "dont_cache or HTTPCACHE_POLICY keeps it out")
        if self.recorder:
            self.recorder.begin(request, self._address(request), self._parent(request))
        return self._fresh_form(request)

    def _finder(self, request: Request) -> Finder:
        read = partial(self._cache.read, max_size=self._storer.max_size_of(request))
        cache, offline = self._cache, self._rules.offline
        return Finder(
            self.keys, read, cache.starting_with, cache.records, offline, cache.storage.as_of
        )

    def _address(self, request: Request) -> Address:
        return self.keys.address(request, self._sessions.traits(request))

    def _parent(self, request: Request) -> Parent:
        if parent := parents.parent_of(request):
            return parent
        scope = self.scopes.of(request)
        return Parent(scope.parent if scope else "")

    async def _look_up(self, request: Request, finder: Finder) -> Lookup:
        address = self._address(request)
        lookup = self._lookups[request] = Lookup(address, Found(address.ref))
        if self.recorder:
            self.recorder.begin(request, address, self._parent(request))
        await self._in_flight.wait(lookup)
        self._in_flight.claim(lookup, download_task())
        lookup.found = await finder.own(request, address, self._cookie_names(request))
        await self._adopt(request, lookup)
        return lookup

    def _cookie_names(self, request: Request) -> set[str]:
        return self._cookies.names(request) if self._cookies.has_any else set()

    async def _adopt(self, request: Request, lookup: Lookup) -> None:
        if (entry := lookup.found.entry) and entry.traits is None:
            adopted = await self._storer.adopted(request, lookup, entry)
            lookup.found = Found(lookup.found.ref, adopted)

    async def _replayed(
        self, replay: Replay, request: Request, finder: Finder
    ) -> Response | Request:
        address, max_size = self._address(request), self._storer.max_size_of(request)
        passage = Passage(
            request, address, self._parent(request), self._cookie_names(request), max_size
        )
        if isinstance(answer := await replay.find(finder, passage), Request):
            return answer
        lookup = self._lookups[request] = Lookup(address, answer.found, time=answer.time)
        await self._adopt(request, lookup)
        if not (entry := lookup.found.entry):
            raise self._not_in_cache(request, why_missing(lookup.found))
        self._stats.inc_value("httpcache/hit")
        response = self._serve(
            request, lookup, entry, was_downloaded=answer.outcome == "downloaded"
        )
        if answer.outcome == "stale":
            response.flags.append("stale")
        return response

    async def _decide(
        self, request: Request, lookup: Lookup, finder: Finder, asked: float
    ) -> policy.Decision:
        decision, lookup.disputed = await self._judge.decide(
            finder,
            request,
            lookup.found,
            asked=asked,
            session=self._sessions.traits(request),
            again=self._repeats.is_again(request, lookup.address.name),
        )
        lookup.cause = decision.cause or lookup.found.cause
        return decision

    async def _act(
        self, request: Request, lookup: Lookup, decision: policy.Decision
    ) -> Response | Request | None:
        entry = lookup.found.entry
        if entry and decision.action == "hit":
            self._stats.inc_value("httpcache/hit")
            self._in_flight.release(lookup)
            self._note_response("cached", request, lookup.found.ref, entry)
            return self._serve(request, lookup, entry)
        lookup.old = entry if decision.fallback else None
        if entry and decision.action == "revalidate":
            conditional.add_validators(request, entry)
        self.keys.traits.note_changes(request)
        return self._fresh_form(request)

    def _fresh_form(self, request: Request) -> Request | None:
        """Don't spend a login on a token from the cache."""
        is_doubtful = forms.SOURCE in request.meta and steps.needs_a_fresh_form(request)
        return self._rebuild(request, stored_before=self._started) if is_doubtful else None

    def _rebuild(self, request: Request, stored_before: float = math.inf) -> Request | None:
        if form := self._forms.rebuild(request, stored_before):
            self._note_outcome(request, "rebuilt")
        return form

    def _note_outcome(self, request: Request, outcome: Outcome) -> None:
        if self.recorder:
            self.recorder.note_outcome(request, outcome)

    def _note_response(self, outcome: Outcome, request: Request, ref: Ref, entry: Entry) -> None:
        if self.recorder:
            self.recorder.note_response(request, outcome, ref, entry)

    def _end_download(self, request: Request, lookup: Lookup | None) -> bool:
        """Return whether we had made the request conditional."""
        was_conditional = conditional.remove_validators(request)
        self.keys.traits.note_changes(request)
        # Counted here and not at the look-up, which a request repeats if it is sent back to wait.
        if lookup and not lookup.answered:
            lookup.answered = True
            if not lookup.old:
                self._stats.inc_value("httpcache/miss")
        return was_conditional

    async def _confirmed(
        self, request: Request, lookup: Lookup, reply: Response, was_conditional: bool
    ) -> Response | None:
        """The old copy, if the site's reply says that it still holds."""
        if not (old := lookup.old) or policy.is_transient(reply.status):
            return None
        if was_conditional and reply.status == 304:
            old = await self._storer.renew(lookup, old, reply)
        elif not lookup.disputed or not self._scrapy_policy.is_still_valid(old, reply, request):
            return None
        self._stats.inc_value("httpcache/revalidate")
        self._note_response("cached", request, lookup.found.ref, old)
        response = self._serve(request, lookup, old)
        if live := reply.headers.getlist(b"Set-Cookie"):
            response.headers.setlist(b"Set-Cookie", live)
        return response

    async def _downloaded(
        self, request: Request, lookup: Lookup | None, response: Response
    ) -> Response | Request:
        address = lookup.address if lookup else self.keys.address(request)
        step = await self._storer.step_of(request, response, address)
        if (
            self._scrapy_policy.follows_headers
            and request.method not in SAFE_METHODS
            and response.status < 400
        ):
            await self._storer.invalidate(request, response)
        if lookup:
            try:
                await self._store(request, lookup, response, step)
            except BrokenBody as error:
                return self._refuse(request, error)
        if step:
            self._take_step(request, response, step)
        return response

    def _take_step(self, request: Request, response: Response, step: str) -> None:
        self._sessions.take_step(request, step)
        if step.startswith("login"):
            self.keys.traits.tokens.note_login(request, response, step)

    async def _store(self, request: Request, lookup: Lookup, response: Response, step: str) -> None:
        if not policy.is_transient(response.status):
            await self._count_reuse(lookup)
        if not (lookup.old and policy.is_transient(response.status)):
            self._stats.inc_value("httpcache/invalidate" if lookup.old else "httpcache/firsthand")
        lastmod = self._lastmods.take(lookup.address.url)
        if await self._storer.store(request, lookup, response, step, lastmod):
            self._note_answer(request, lookup, response.status)
        else:
            self._stats.inc_value("httpcache/uncacheable")
            if "dataloss" in response.flags:  # The user has turned DOWNLOAD_FAIL_ON_DATALOSS off.
                self._stats.inc_value("httpcache/broken")

    async def _count_reuse(self, lookup: Lookup) -> None:
        cause = lookup.cause
        if not cause and not lookup.found.entry and not self._began_empty:
            others = await self._cache.starting_with(lookup.address.family)
            if earlier := [info for info in others if info.stored < self._started]:
                cause = (
                    "variant" if any(policy.is_lasting(i.status) for i in earlier) else "failure"
                )
        if cause:
            self._stats.inc_value(f"httpcache/not_reused/{cause}")

    def _serve(
        self, request: Request, lookup: Lookup, entry: Entry, *, was_downloaded: bool = False
    ) -> Response:
        lookup.in_cache = True
        request.meta["cache_timestamp"] = entry.validated
        response = convert.to_response(echoes.restore(entry, lookup.address.ignored), request)
        if lines := response.headers.getlist(b"Set-Cookie"):
            lookup.stored_cookies = lines
            if not was_downloaded and not entry.step.startswith(("login", "action")):
                response.headers.setlist(b"Set-Cookie", self._cookies.harmless(request, lines))
        if self._rules.offline and policy.is_ban(self._rules, entry.body):
            response.flags.append("banned")
        if entry.step:
            self._take_step(request, response, entry.step)
        self._note_answer(request, lookup, entry.status)
        return response

    def _note_answer(self, request: Request, lookup: Lookup, status: int) -> None:
        self._repeats.note_answer(request, lookup.address.name)
        if status in policy.REDIRECTS:
            redirects.note_hop(request, lookup.found.ref)

    def _refuse(self, request: Request, error: BrokenBody) -> Response | Request:
        """Treat a broken body as the failed download that it is."""
        self._stats.inc_value("httpcache/broken")
        retry, spider = None, self._crawler.spider
        may_retry = self._crawler.settings.getbool("RETRY_ENABLED")
        if spider and may_retry and not request.meta.get("dont_retry"):
            retry = get_retry_request(request, spider=spider, reason=error)
        if result := retry or self.fall_back(request):
            return result
        raise error

    def _page(self, request: Request, response: Response) -> forms.Page:
        lookup = self._lookups.get(request)
        return forms.Page(
            request, response, lookup.found.ref if lookup and lookup.in_cache else None
        )

    async def _close(self, reason: str) -> None:
        settings, missed = self._crawler.settings, self._stats.get_value("httpcache/ignore")
        # Scrapy drops them without a word, and only a run's summary would name them.
        if missed and not settings[HAS_SUMMARY]:
            logger.warning("The cache had no answer to %s offline.", count(missed, "request"))
        if self.recorder:
            await self.recorder.close(reason)
        await self._cache.close()

    def _not_in_cache(self, request: Request, why: str) -> NotInCache:
        page = "the page" if request.method == "GET" else f"the answer to this {request.method}"
        if is_tool(self._crawler.settings) and not is_from_scrapy_itself(request):
            logger.warning("%s is not in the cache: %s", printable(redact(request.url)), why)
        self._stats.inc_value("httpcache/miss")
        self._stats.inc_value("httpcache/ignore")
        self.unanswered_forms += request.method != "GET"
        if (as_of := self._cache.storage.as_of) is not None:
            return NotInCache(
                f"{page} is not in the cache as of {timestamp(as_of)}: "
                + why.replace("never fetched", "not fetched by then, or that version is not kept")
            )
        return NotInCache(f"{page} is not in the cache, and HTTPCACHE_IGNORE_MISSING is on: {why}")


def evict(crawler: Crawler, response: Response) -> None:
    """Have the page that a callback was given downloaded again, when it is next asked for."""
    middleware = crawler.get_downloader_middleware(CacheMiddleware)
    if middleware and response.request:
        middleware.evict(response.request)
