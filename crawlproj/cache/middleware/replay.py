"""Answers the requests of an offline crawl: from a run's exchanges, or else by key."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings

from crawlproj.cache import legacy, policy
from crawlproj.cache.entry import Ref
from crawlproj.cache.exchanges import failures
from crawlproj.cache.exchanges.answers import Answers
from crawlproj.cache.exchanges.calls import callback_name
from crawlproj.cache.exchanges.choice import Choice, choose
from crawlproj.cache.exchanges.index import Index
from crawlproj.cache.exchanges.log import Log, read_log
from crawlproj.cache.exchanges.plan import hashed_attributes
from crawlproj.cache.exchanges.records import Exchange, Parent
from crawlproj.cache.finder import Finder, Found, why_missing
from crawlproj.cache.keys import Keys
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lookup import Lookup
from crawlproj.cache.middleware.races import Races
from crawlproj.cache.middleware.storing import with_step
from crawlproj.cache.notes import note
from crawlproj.cache.session import rebuild
from crawlproj.cache.session.session import Session
from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_robots_txt, is_tool
from crawlproj.utils.settings import ANY_SECRETS, CHOSEN_ENTRY, GIVEN
from crawlproj.utils.text import printable, redact
from crawlproj.utils.times import timestamp

logger = logging.getLogger(__name__)

_UNRECORDED = "?"  # Stands for the exchange of a request that the run never made.


class NotInCache(IgnoreRequest):
    """An offline crawl asked for a page that is not stored."""


@dataclass(frozen=True)
class Script:
    """The run that a replay follows."""

    choice: Choice
    index: Index


class Answer(NamedTuple):
    found: Found
    is_stale: bool = False


def load_script(settings: BaseSettings, spider: Spider | None, keys: Keys) -> Script | None:
    """It blocks, once, since only a constructor can fail a crawl."""
    if not spider or is_tool(settings):
        return None

    async def load(log: Log) -> Script | None:
        recordings = await log.recordings(spider.name)
        choice = choose(recordings, settings, settings[GIVEN], hashed_attributes(spider))
        if not choice:
            return None
        return Script(choice, await Index.of(log, choice.recording, keys.traits.without_ignored))

    return read_log(settings, load)


class Replay:
    def __init__(
        self, crawler: Crawler, cache: FailSafeCache, session: Session, script: Script | None
    ) -> None:
        self._crawler, self._cache, self._session, self.script = crawler, cache, session, script
        self.answers = Answers(cache.storage, script.index, script.choice) if script else None
        self.unanswered_forms = 0  # Misses of POSTs and the like.
        self._chosen = crawler.settings[CHOSEN_ENTRY]
        fits = bool(script and script.choice.fits)
        self._is_on_course = fits  # Whether the session has gone as the run's did.
        self._search = None if fits else legacy.Search(cache, session)
        if script and fits:  # Signals hold their listeners weakly.
            self._races = Races(crawler, cache.keys, script.index)

    async def answer(self, request: Request, lookup: Lookup) -> Response | Request:
        """Raise `NotInCache`, or the exception that the run's request ended in."""
        if not lookup.is_kept:
            raise self._not_in_cache(request, "dont_cache or HTTPCACHE_POLICY keeps it out")
        answer = await self._find(request, lookup)
        if isinstance(answer, Request):
            return answer
        lookup.found, entry = answer.found, answer.found.entry
        if entry and entry.traits is None:
            entry = with_step(request, lookup, self._session)
        if self._search:
            self._search.note(lookup.asked, entry)
        if not entry:
            raise self._not_in_cache(request, why_missing(lookup.found))
        self._crawler.stats.inc_value("httpcache/hit")
        response = lookup.serve(request, entry, self._session)
        if policy.is_ban(self._cache.rules, entry.body):
            response.flags.append("banned")
        if answer.is_stale:
            response.flags.append("stale")
        return response

    async def _find(self, request: Request, lookup: Lookup) -> Answer | Request:
        finder = self._cache.finder(lookup.max_size)
        if self._chosen and not is_robots_txt(request):
            ref, self._chosen = Ref.parse(self._chosen), None
            return Answer(Found(ref, await finder.read(ref)))
        if exchange := self._take(request, lookup):
            return await self._as_recorded(finder, request, lookup, exchange)
        found = await finder.latest(await self._own(finder, request, lookup), lookup.address)
        if not found.entry and (exchange := self._take(request, lookup, any_one_offs=True)):
            return await self._as_recorded(finder, request, lookup, exchange)
        return await self._by_key(finder, request, lookup, found)

    def _take(
        self, request: Request, lookup: Lookup, *, any_one_offs: bool = False
    ) -> Exchange | None:
        if not self.script or not self._crawler.spider:
            return None
        index = self.script.index
        exchange = index.take(
            lookup.asked,
            Parent.of(request),
            callback_name(request, self._crawler.spider),
            is_on_course=self._is_on_course,
            any_one_offs=any_one_offs,
        )
        if not exchange and any_one_offs and request.method == "GET":
            exchange = index.take_timed(lookup.asked.url, lookup.asked.traits, Parent.of(request))
        if not exchange and any_one_offs and self._crawler.settings[ANY_SECRETS]:
            exchange = index.take_by_url(request.method, lookup.asked.url, Parent.of(request))
        while exchange and exchange.outcome == "retried":  # Only the last try reached the spider.
            exchange = index.take_retry(exchange)
        return exchange

    async def _own(self, finder: Finder, request: Request, lookup: Lookup) -> Found:
        return await finder.own(request, lookup.address, self._session.cookie_names(request))

    async def _as_recorded(
        self, finder: Finder, request: Request, lookup: Lookup, exchange: Exchange
    ) -> Answer | Request:
        assert self.script and self.answers
        note(request, parent=[exchange.id, 0])
        if exchange.outcome == "rebuilt" and (
            maker := rebuild.maker_of(request, self._session.pages)
        ):
            return rebuild.page_request(request, maker)
        if not exchange.has_page:
            own = await self._own(finder, request, lookup)
            if own.entry and self.answers.replaces_failure(own.entry, exchange):
                return Answer(own)
        if exchange.retries > request.meta.get("retry_times", 0):
            request.meta["retry_times"] = exchange.retries
        if exchange.outcome == "failed":
            raise failures.exception_for(exchange.error)
        if not exchange.key:
            return Answer(Found(lookup.address.ref, cause="unstored"))
        read = partial(self.answers.read, exchange, max_size=lookup.max_size)
        if not (entry := await self._cache.read_with(exchange.ref, read)):
            return Answer(Found(exchange.ref, cause="deleted"))
        is_the_runs = entry.stored == entry.validated == exchange.validated
        lookup.time = exchange.time if is_the_runs or entry.put_in else entry.validated
        if is_the_runs and exchange.url != lookup.address.url:  # It was sent with a new token.
            entry.url = lookup.address.url
        return Answer(Found(exchange.ref, entry), is_the_runs and exchange.outcome == "stale")

    async def _by_key(
        self, finder: Finder, request: Request, lookup: Lookup, found: Found
    ) -> Answer | Request:
        if self._search:
            result = await self._search.find(finder, request, lookup.asked, found)
            if isinstance(result, Request):
                return result
            found = result
        elif not found.entry:  # A copy that differs only in what is ignored, or else the cause.
            found = await finder.other_variant(request, lookup.address, lambda trait: False)
        note(request, parent=[_UNRECORDED, 0])
        found = self._beside_the_run(request, found)
        if found.entry.step if found.entry else self._session.is_action(request):
            self._is_on_course = False
        return Answer(found)

    def _beside_the_run(self, request: Request, found: Found) -> Found:
        """A run that stopped early is not filled up with the pages of earlier days."""
        choice = self.script.choice if self.script else None
        if not found.entry or not choice or choice.newer == "any" or is_from_scrapy_itself(request):
            return found
        if found.entry.run and choice.recording.first.run.startswith(found.entry.run):
            return found  # A kill has lost its exchange.
        if choice.newer == "none" and not choice.recording.is_finished:
            return Found(found.ref, cause="stopped")
        self._crawler.stats.inc_value("httpcache/unrecorded")
        return found

    def _not_in_cache(self, request: Request, why: str) -> NotInCache:
        page = "the page" if request.method == "GET" else f"the answer to this {request.method}"
        if is_tool(self._crawler.settings) and not is_from_scrapy_itself(request):
            logger.warning("%s is not in the cache: %s", printable(redact(request.url)), why)
        self._crawler.stats.inc_value("httpcache/miss")
        self._crawler.stats.inc_value("httpcache/ignore")
        self.unanswered_forms += request.method != "GET"
        if (as_of := self._cache.storage.as_of) is not None:
            return NotInCache(
                f"{page} is not in the cache as of {timestamp(as_of)}: "
                + why.replace("never fetched", "not fetched by then, or that version is not kept")
            )
        return NotInCache(f"{page} is not in the cache, and HTTPCACHE_IGNORE_MISSING is on: {why}")
