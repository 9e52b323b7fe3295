"""Calls a spider's callback with a stored page, and collects what it gives."""

import inspect
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from crawlproj.cache import config, convert, policy
from crawlproj.cache.callback_records import callback_of, own_data, record_of
from crawlproj.cache.entry import CallbackRecord, Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage.pages import Pages
from crawlproj.cache.stores.memory import MemoryStore
from crawlproj.run.losses import describe_bug, judge_answer
from crawlproj.run.outcome import outcome_of

_ALREADY_SAFE = {"verbatim_url": True}  # Spares the URL a second cleaning.
NEEDS_A_REPLAY = "and that takes a replay: leave out --jobs or independent_pages"


class Batch(NamedTuple):
    """Still compressed, which makes it cheap to send to another process."""

    pages: list[tuple[Ref, bytes | None, CallbackRecord]]
    dictionaries: dict[bytes, bytes | None]


@dataclass(slots=True)
class Parsed:
    url: str
    items: list[Any] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    close_reason: str = ""  # Its callback raised CloseSpider.


class Callbacks:
    def __init__(self, crawler: Crawler, depth_limit: int) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._outcome = crawler, crawler.spider, outcome_of(crawler)
        self._depth_limit, self._storage = depth_limit, Pages(MemoryStore())
        self._rules = config.read_rules(crawler.settings)

    async def run(self, batch: Batch) -> list[Parsed]:
        """A page that fails is reported, and the rest go on."""
        results: list[Parsed] = []
        for entry, record in await self._decode(batch):
            results.append(parsed := Parsed(entry.response_url))
            try:
                await self._call(entry, record, parsed)
            except CloseSpider as stop:
                parsed.close_reason = stop.reason or "cancelled"
                break
            except Exception as error:
                self._outcome.lose(entry.url, f"the parser failed: {describe_bug(error)}")
        return results

    async def _decode(self, batch: Batch) -> list[tuple[Entry, CallbackRecord]]:
        for name, data in batch.dictionaries.items():
            if data is not None:
                await self._storage.store.put_dictionary(name, data, 0)
        pages = []
        for ref, blob, record in batch.pages:
            try:
                if blob is None:
                    self._outcome.lose(ref.url, "the page has just been deleted from the cache")
                else:
                    pages.append((await self._storage.decode(ref, blob), record))
            except CacheDamaged as error:
                self._outcome.lose(ref.url, f"the stored page is damaged ({error})")
        return pages

    async def _call(self, entry: Entry, record: CallbackRecord, parsed: Parsed) -> None:
        callback, meta = callback_of(record, self._spider)
        assert callback
        meta["cache_timestamp"] = entry.validated
        request = Request(entry.url, callback, meta=meta | _ALREADY_SAFE)
        del request.meta["verbatim_url"]
        response = convert.to_response(entry)
        response.request = request
        if policy.is_ban(self._rules, entry.body):
            response.flags.append("banned")
        if not judge_answer(self._crawler, request, response):
            return
        output: Any = callback(response)
        if inspect.iscoroutine(output):
            output = await output
        if isinstance(output, AsyncIterator):
            async for value in output:
                self._take(value, response, parsed)
        else:
            for value in arg_to_iter(output):
                self._take(value, response, parsed)

    def _take(self, value: Any, response: Response, parsed: Parsed) -> None:
        if not isinstance(value, Request):
            parsed.items += [value] * (value is not None)
        elif not 0 < self._depth_limit <= response.meta.get("depth", 0):
            value.meta["depth"] = 0  # As the spider middlewares would mark it.
            data = own_data(record_of(b"", self._spider, value, 200, 0))
            if data := data or f"the method {value.method}" * (value.method != "GET"):
                self._outcome.lose(value.url, f"its request now has {data}, {NEEDS_A_REPLAY}")
            else:
                parsed.links.append(value.url)
