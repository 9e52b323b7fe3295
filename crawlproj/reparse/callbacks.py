"""Calls a spider's callback with a stored page, and collects the items."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from crawlproj.cache import convert
from crawlproj.cache.archive import Archive
from crawlproj.cache.entry import Entry, Take
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.stores.memory import MemoryStore
from crawlproj.cache.takes import CB_KWARGS, COMMON_META, callback_of
from crawlproj.outcome import outcome_of
from crawlproj.reparse.pages import Batch
from crawlproj.report.losses import describe_bug, is_handled

_ALREADY_SAFE = {"verbatim_url": True}  # Spares the URL a second cleaning.
OFFLINE_CRAWL = "scrapy crawl {} -s HTTPCACHE_IGNORE_MISSING=True"


class Parsed(NamedTuple):
    url: str
    items: list[Any]


class WatchedMeta(dict[str, Any]):
    """Notes a look at a key that only the crawl's request had, which would give wrong rows."""

    lacking: frozenset[str] = frozenset()
    missed = ""

    def _note(self, key: object) -> None:
        if (key in self.lacking or key in COMMON_META) and not super().__contains__(key):
            self.missed = self.missed or str(key)

    def __missing__(self, key: str) -> Any:
        self._note(key)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        self._note(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:  # Copying it reads every key.
        for key in sorted(self.lacking):
            self._note(key)
        return super().__iter__()

    def copy(self) -> dict[str, Any]:
        return {key: self[key] for key in self}

    def items(self) -> Any:
        return self.copy().items()


class StoredRequest(Request):
    watched: WatchedMeta | None = None

    @property
    def meta(self) -> dict[str, Any]:
        return super().meta if self.watched is None else self.watched


class Callbacks:
    def __init__(self, crawler: Crawler, through_middlewares: bool) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._outcome = crawler, crawler.spider, outcome_of(crawler)
        self._through_middlewares = through_middlewares
        self._archive = Archive(MemoryStore())

    async def run(self, batch: Batch) -> list[Parsed]:
        """Each page's items. A page that fails is reported, and the rest go on."""
        results = []
        for entry, takes in await self._decode(batch):
            results.append(parsed := Parsed(entry.response_url, []))
            for take in takes:
                await self._call(entry, take, parsed.items)
        return results

    async def _decode(self, batch: Batch) -> list[tuple[Entry, list[Take]]]:
        self._archive.store = MemoryStore()
        for name, data in batch.dictionaries.items():
            if data is not None:
                await self._archive.store.put_dictionary(name, data, 0)
        pages = []
        for ref, blob, takes in batch.pages:
            try:
                pages.append((await self._archive.decode(ref, blob), takes))
            except CacheDamaged as error:
                self._outcome.lose(ref.url, f"the stored page is damaged ({error})")
        return pages

    async def _call(self, entry: Entry, take: Take, items: list[Any]) -> None:
        callback, meta = callback_of(take, self._spider)
        needs = frozenset(take.needs.split("\n")) - {""}
        if callback is None:
            return self._needs_a_crawl(entry, f"the spider no longer has {take.callback!r}")
        if CB_KWARGS in needs:
            return self._needs_a_crawl(entry, "its callback needs cb_kwargs")
        request = StoredRequest(entry.url, callback, entry.method, meta=_ALREADY_SAFE)
        watched = request.watched = WatchedMeta(meta, cache_timestamp=entry.validated)
        watched.lacking = frozenset(need for need in needs if "=" not in need)
        if not 200 <= entry.status < 300 and not is_handled(self._crawler, request, entry.status):
            return None
        response = convert.to_response(entry)
        response.request = request
        found: list[Any] = []
        try:
            await self._collect(response, request, found)
        except CloseSpider:
            raise
        except Exception as error:
            if not watched.missed:
                self._outcome.lose(entry.url, f"the parser failed: {describe_bug(error)}")
        if watched.missed:
            return self._needs_a_crawl(entry, f"its callback needs meta[{watched.missed!r}]")
        items += [value for value in found if value is not None and not isinstance(value, Request)]
        return None

    async def _collect(self, response: Response, request: Request, found: list[Any]) -> None:
        assert request.callback
        if self._through_middlewares:
            scraper = self._crawler.engine.scraper
            output: Any = scraper.spidermw.scrape_response_async(
                scraper.call_spider_async, response, request
            )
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
        self._outcome.notes["offline"] = (
            "An offline crawl gives callbacks their meta and cb_kwargs, and sends nothing: "
            + OFFLINE_CRAWL.format(self._spider.name)
        )
