"""Calls a spider's callback with a stored page, and collects the items."""

import inspect
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from crawlproj.cache import config, convert, policy
from crawlproj.cache.callback_records import CB_KWARGS, callback_of
from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage.pages import Pages
from crawlproj.cache.stores.memory import MemoryStore
from crawlproj.reparse.pages import Batch
from crawlproj.reparse.watched import StoredRequest, WatchedMeta
from crawlproj.run.losses import describe_bug, is_handled
from crawlproj.run.outcome import outcome_of
from crawlproj.utils.scrapy_internals import call_through_middlewares

_ALREADY_SAFE = {"verbatim_url": True}  # Spares the URL a second cleaning.
OFFLINE_CRAWL = "scrapy crawl {} -s HTTPCACHE_IGNORE_MISSING=True"


class Parsed(NamedTuple):
    url: str
    items: list[Any]
    close_reason: str = ""  # Its callback raised CloseSpider.


class Callbacks:
    def __init__(self, crawler: Crawler, through_middlewares: bool) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._outcome = crawler, crawler.spider, outcome_of(crawler)
        self._through_middlewares = through_middlewares
        self._storage = Pages(MemoryStore())
        self._rules = config.read_rules(crawler.settings)

    async def run(self, batch: Batch) -> list[Parsed]:
        """Each page's items. A page that fails is reported, and the rest go on."""
        results: list[Parsed] = []
        for entry, records in await self._decode(batch):
            if policy.is_ban(self._rules, entry.body):
                self._outcome.lose(entry.url, "the page matches HTTPCACHE_BAN_PATTERNS")
                continue
            parsed = Parsed(entry.response_url, [])
            try:
                for record in records:
                    await self._call(entry, record, parsed.items)
            except CloseSpider as stop:
                return [*results, parsed._replace(close_reason=stop.reason or "cancelled")]
            results.append(parsed)
        return results

    async def _decode(self, batch: Batch) -> list[tuple[Entry, list[CallbackRecord]]]:
        for name, data in batch.dictionaries.items():
            if data is not None:
                await self._storage.store.put_dictionary(name, data, 0)
        pages = []
        for ref, blob, records in batch.pages:
            try:
                pages.append((await self._storage.decode(ref, blob), records))
            except CacheDamaged as error:
                self._outcome.lose(ref.url, f"the stored page is damaged ({error})")
        return pages

    async def _call(self, entry: Entry, record: CallbackRecord, items: list[Any]) -> None:
        callback, meta = callback_of(record, self._spider)
        needs = frozenset(record.needs.split("\n")) - {""}
        if callback is None:
            return self._needs_a_crawl(entry, f"the spider no longer has {record.callback!r}")
        if CB_KWARGS in needs:
            return self._needs_a_crawl(entry, "its callback needs cb_kwargs")
        request = StoredRequest(entry.url, callback, entry.method, meta=_ALREADY_SAFE)
        watched = request.watched = WatchedMeta(meta, cache_timestamp=entry.validated)
        request.had_body = bool(entry.request_body_hash)
        watched.lacking = frozenset(need for need in needs if "=" not in need)
        if not 200 <= entry.status < 300 and not is_handled(self._crawler, request, entry.status):
            return None
        response = convert.to_response(entry)
        response.request = request
        found: list[Any] = []
        try:
            await self._collect(response, request, found)
        except CloseSpider:
            items += _items_in(found)
            raise
        except Exception as error:
            if not watched.missed:
                self._outcome.lose(entry.url, f"the parser failed: {describe_bug(error)}")
        if watched.missed:
            return self._needs_a_crawl(entry, f"its callback needs {watched.missed}")
        items += _items_in(found)
        return None

    async def _collect(self, response: Response, request: Request, found: list[Any]) -> None:
        assert request.callback
        if self._through_middlewares:
            output: Any = call_through_middlewares(self._crawler, request, response)
        else:
            output = request.callback(response)
        if inspect.iscoroutine(output):
            output = await output
        if inspect.isgenerator(output):
            found.extend(output)
        elif isinstance(output, AsyncIterator):
            async for value in output:
                found.append(value)
        else:
            found.extend(arg_to_iter(output))

    def _needs_a_crawl(self, entry: Entry, cause: str) -> None:
        self._outcome.lose(entry.url, cause)
        self._outcome.note(
            "offline",
            "An offline crawl gives callbacks their meta and cb_kwargs, and sends nothing: "
            + OFFLINE_CRAWL.format(self._spider.name),
        )


def _items_in(output: list[Any]) -> list[Any]:
    return [value for value in output if value is not None and not isinstance(value, Request)]
