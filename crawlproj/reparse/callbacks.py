"""Calls a spider's callback with a stored page, and collects what it gives."""

import inspect
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from itemadapter import ItemAdapter, is_item
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from crawlproj.cache import config, convert, policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.exchanges.calls import HANDLED, call_of, callback_of, has_errback, own_data_of
from crawlproj.cache.exchanges.records import NAME_SIZE, Call, Exchange
from crawlproj.cache.keys import Keys
from crawlproj.reparse.links import Link
from crawlproj.run.losses import judge_answer
from crawlproj.run.outcome import outcome_of
from crawlproj.utils import clock
from crawlproj.utils.text import describe_bug

_ALREADY_SAFE = {"verbatim_url": True}  # Spares the URL a second cleaning.
NEEDS_A_REPLAY = "and that takes a replay: leave out --jobs or independent_pages"


class Delivery(NamedTuple):
    """A response that the run gave to the spider."""

    id: str  # The exchange's.
    entry: Entry
    call: Call
    time: float
    is_stale: bool
    retries: int
    is_unfiltered: bool

    @classmethod
    def of(cls, exchange: Exchange, entry: Entry, is_unfiltered: bool) -> Self:
        facts = exchange.call, exchange.time, exchange.outcome == "stale", exchange.retries
        return cls(exchange.id, entry, *facts, is_unfiltered)


Batch = list[Delivery]


@dataclass(slots=True)
class Parsed:
    id: str
    url: str
    time: float
    items: list[Any] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    close_reason: str = ""  # Its callback raised CloseSpider.


class Callbacks:
    def __init__(self, crawler: Crawler, keys: Keys, depth_limit: int) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._outcome = crawler, crawler.spider, outcome_of(crawler)
        self._keys, self._depth_limit = keys, depth_limit
        self._longest_url = crawler.settings.getint("URLLENGTH_LIMIT")
        self._rules = config.read_rules(crawler.settings)

    async def run(self, batch: Batch) -> list[Parsed]:
        """A page that fails is reported, and the rest go on."""
        results: list[Parsed] = []
        for delivery in batch:
            results.append(parsed := await self.parse(delivery, self.response_for(delivery)))
            if parsed.close_reason:
                break
        return results

    async def parse(self, delivery: Delivery, response: Response) -> Parsed:
        parsed = Parsed(delivery.id, delivery.entry.response_url, delivery.time)
        try:
            await self._call(delivery, response, parsed)
        except CloseSpider as stop:
            parsed.close_reason = stop.reason or "cancelled"
        except Exception as error:
            self._outcome.lose(delivery.entry.url, f"the parser failed: {describe_bug(error)}")
        return parsed

    def response_for(self, delivery: Delivery, cls: type[Request] = Request) -> Response:
        entry = delivery.entry
        callback, meta = callback_of(delivery.call, self._spider)
        assert callback
        meta["cache_timestamp"] = entry.validated
        if delivery.retries:
            meta["retry_times"] = delivery.retries
        request = cls(
            entry.url, callback, meta=meta | _ALREADY_SAFE, dont_filter=delivery.is_unfiltered
        )
        del request.meta["verbatim_url"]
        response = convert.to_response(entry)
        response.request = request
        if policy.is_ban(self._rules, entry.body):
            response.flags.append("banned")
        if delivery.is_stale:
            response.flags.append("stale")
        return response

    async def _call(self, delivery: Delivery, response: Response, parsed: Parsed) -> None:
        request = response.request
        assert request and request.callback
        if not judge_answer(self._crawler, request, response):
            return
        clock.set_for_task(delivery.time)
        output: Any = request.callback(response)
        if inspect.iscoroutine(output):
            output = await output
        if isinstance(output, AsyncIterator):
            yielded = []
            async for value in output:
                self._take(value, response, parsed)
                yielded += [(value, _fields(value))] if is_item(value) else []
            # While it waits, the pipelines of a crawl take an item as it is then.
            if any(_fields(item) != fields for item, fields in yielded):
                cause = "the parser changes an item that it has yielded"
                self._outcome.lose(response.url, f"{cause}, {NEEDS_A_REPLAY}")
        else:
            for value in arg_to_iter(output):
                self._take(value, response, parsed)

    def _take(self, value: Any, response: Response, parsed: Parsed) -> None:
        if not isinstance(value, Request):
            if value is not None:
                parsed.items.append(value)
        elif not self._is_past_a_limit(value, response):
            value.meta["depth"] = 0  # As the spider middlewares would mark it.
            call = call_of(value, self._spider)
            if data := own_data_of(call, value.method, has_traits=False):
                self._outcome.lose(value.url, f"its request now has {data}, {NEEDS_A_REPLAY}")
            else:
                takes_errors = has_errback(value, self._spider) or HANDLED in call.meta
                target = value.url, self._keys.fingerprint(value)[:NAME_SIZE]
                parsed.links.append(Link(*target, call, takes_errors, value.dont_filter))

    def _is_past_a_limit(self, link: Request, response: Response) -> bool:
        """Then one of Scrapy's spider middlewares would drop it."""
        is_too_deep = 0 < self._depth_limit <= response.meta.get("depth", 0)
        return is_too_deep or 0 < self._longest_url < len(link.url)


def _fields(item: object) -> dict[str, object]:
    return dict(ItemAdapter(item))
