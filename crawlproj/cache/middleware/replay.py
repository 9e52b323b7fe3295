"""Answers the requests of an offline crawl: from a run's exchanges, or else by key."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from scrapy import Request, Spider
from scrapy.settings import BaseSettings

from crawlproj.cache import legacy
from crawlproj.cache.entry import Entry
from crawlproj.cache.exchanges import failures
from crawlproj.cache.exchanges.answers import Answers
from crawlproj.cache.exchanges.calls import callback_name
from crawlproj.cache.exchanges.choice import Choice, choose
from crawlproj.cache.exchanges.index import Index
from crawlproj.cache.exchanges.log import Log, read_log
from crawlproj.cache.exchanges.plan import hashed_attributes
from crawlproj.cache.exchanges.records import Exchange, Outcome, Parent
from crawlproj.cache.finder import Finder, Found
from crawlproj.cache.keys import Address, Keys
from crawlproj.cache.middleware import parents
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.forms import Forms
from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_tool
from crawlproj.utils.settings import GIVEN


@dataclass(frozen=True)
class Script:
    """The run that a replay follows."""

    choice: Choice
    index: Index


class Passage(NamedTuple):
    """A request, as it reaches the cache."""

    request: Request
    address: Address
    parent: Parent
    cookie_names: set[str]  # Those that its jar has been given.
    max_size: int


class Answer(NamedTuple):
    found: Found
    outcome: Outcome = "cached"
    time: float | None = None  # When the run got it, if the spider's clock is to show that.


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
        self,
        script: Script | None,
        spider: Spider | None,
        cache: FailSafeCache,
        forms: Forms,
        search: legacy.Search,
    ) -> None:
        self.script, self._spider, self._cache, self._forms = script, spider, cache, forms
        self.answers = Answers(cache.storage, script.index, script.choice.newer) if script else None
        fits = bool(script and script.choice.fits)
        self._is_on_course = fits  # Whether the session has gone as the run's did.
        self._search = None if fits else search

    async def find(self, finder: Finder, passage: Passage) -> Answer | Request:
        """Raise the exception that the run's request ended in, if it did."""
        answer = await self._find(finder, passage)
        if self._search and isinstance(answer, Answer):
            self._search.note(passage.address, answer.found.entry)
        return answer

    async def _find(self, finder: Finder, passage: Passage) -> Answer | Request:
        if exchange := self._take(passage):
            return await self._as_recorded(finder, passage, exchange)
        own = await finder.own(passage.request, passage.address, passage.cookie_names)
        found = await finder.latest(own, passage.address)
        if not found.entry and (exchange := self._take(passage, any_one_offs=True)):
            return await self._as_recorded(finder, passage, exchange)
        return await self._by_key(finder, passage, found)

    def _take(self, passage: Passage, *, any_one_offs: bool = False) -> Exchange | None:
        if not self.script or not self._spider:
            return None
        index = self.script.index
        exchange = index.take(
            passage.address.fingerprint,
            passage.address.traits,
            passage.parent,
            callback_name(passage.request, self._spider),
            is_on_course=self._is_on_course,
            any_one_offs=any_one_offs,
        )
        while exchange and exchange.outcome == "retried":  # Only the last try reached the spider.
            exchange = index.take_retry(exchange)
        return exchange

    async def _as_recorded(
        self, finder: Finder, passage: Passage, exchange: Exchange
    ) -> Answer | Request:
        assert self.script and self.answers
        request, address = passage.request, passage.address
        parents.set_parent(request, Parent(exchange.id))
        if exchange.outcome == "rebuilt" and (form := self._forms.rebuild(request)):
            return form
        if not exchange.has_page:
            own = await finder.own(request, address, passage.cookie_names)
            if own.entry and self.answers.replaces_failure(own.entry, exchange):
                return Answer(own)
        if exchange.retries > request.meta.get("retry_times", 0):
            request.meta["retry_times"] = exchange.retries
        if exchange.outcome == "failed":
            raise failures.exception_for(exchange.error)
        if not exchange.key:
            return Answer(Found(address.ref, cause="unstored"))
        read = partial(self.answers.read, exchange, max_size=passage.max_size)
        if not (entry := await self._cache.read_with(exchange.ref, read)):
            return Answer(Found(exchange.ref, cause="deleted"))
        time = None if self.script.choice.newer == "any" else exchange.time
        is_the_runs = entry.stored == entry.validated == exchange.validated
        return Answer(
            Found(exchange.ref, entry), exchange.outcome if is_the_runs else "cached", time
        )

    async def _by_key(self, finder: Finder, passage: Passage, found: Found) -> Answer | Request:
        request, address = passage.request, passage.address
        if self._search:
            result = await self._search.find(finder, request, address, found)
            if isinstance(result, Request):
                return result
            found = result
        elif not found.entry:  # A copy that differs only in what is ignored, or else the cause.
            found = await finder.other_variant(request, address, lambda trait: False)
        parents.set_parent(request, parents.UNRECORDED)
        if _may_change_session(request, found.entry):
            self._is_on_course = False
        return Answer(found)


def _may_change_session(request: Request, entry: Entry | None) -> bool:
    return bool(entry.step) if entry else not is_from_scrapy_itself(request)
