"""Goes page by page through many runs in one process, and parses each version of a page once.

A run that needs more than that is left out, and the backfill replays it by itself.
"""

import asyncio
from collections.abc import Hashable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from scrapy.crawler import Crawler

from crawlproj.cache.errors import CacheError
from crawlproj.cache.exchanges.answers import Answers
from crawlproj.cache.exchanges.codec import decode_row
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Exchange, Recording
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.storage import Storage
from crawlproj.reparse import fitness, watching
from crawlproj.reparse.callbacks import Callbacks, Delivery
from crawlproj.reparse.fitness import NoShortcut
from crawlproj.reparse.links import Links
from crawlproj.reparse.options import options_of
from crawlproj.reparse.rows import Prepared, RunRows
from crawlproj.reparse.shortcut import stop_following
from crawlproj.run.items import ItemChecks
from crawlproj.run.outcome import outcome_of
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils import scrapy_internals
from crawlproj.utils.pipelines import is_ours

_ROOM = 100_000_000  # Bytes, for pages, and again for their rows.
_BYTES_OF_A_RESULT = 1000


class _Result(NamedTuple):
    """What a callback gave, and the headers that it read."""

    rows: list[Prepared]
    links: list[str]
    header_names: frozenset[str]
    headers: list[tuple[str, str]]

    def size(self) -> int:
        texts = [*self.links, *(row.text for row in self.rows)]
        return min(_BYTES_OF_A_RESULT + 4 * sum(map(len, texts)), _ROOM)


class ManyRuns:
    def __init__(self, crawler: Crawler, cache: CacheMiddleware, plan: str) -> None:
        from cachetools import LRUCache

        self._crawler, self._cache, self._plan = crawler, cache, plan
        self._outcome, self._options = outcome_of(crawler), options_of(crawler)
        self._log, self._layout = Log(cache.store), layout_of(crawler)
        self._results: LRUCache[Hashable, _Result] = LRUCache(_ROOM, _Result.size)
        self._unwatched: set[str] = set()  # Callbacks that read all the headers.

    async def run(self) -> None:
        with suppress(NoShortcut):
            self._prepare()
            await scrapy_internals.run_as_errback(self._crawler, self._run)

    def _prepare(self) -> None:
        crawler, watch = self._crawler, self._options.start_up
        fitness.check_setup(crawler, self._cache)
        script = self._cache.replay.script if self._cache.replay else None
        if not script or script.choice.newer != "none":
            raise NoShortcut("the first run has no exchanges")
        if not all(is_ours(type(each)) for each in scrapy_internals.item_pipelines(crawler)):
            raise NoShortcut("a pipeline may keep something from one item to the next")
        if not watch or watch.was_read:
            raise NoShortcut("the spider reads the clock as it starts")
        watch.stop()
        self._answers = Answers(Storage(self._cache.store), script.index, script.choice, _ROOM)
        self._checks = crawler.get_item_pipeline(ItemChecks)
        self._follows_rules = stop_following(crawler.spider)

    async def _run(self, _: object) -> None:
        assert self._options.rows_file
        recordings = await self._log.recordings(self._crawler.spidercls.name)
        by_id = {recording.first.run: recording for recording in recordings}
        self._outcome.take_reports()
        # Newest first, since an earlier version is stored against a later one.
        for run in reversed(self._options.runs):
            if run.number in self._options.many_runs and run.crawl in by_id:
                path = self._options.rows_file.with_name(f"{run.number}.shortcut")
                with suppress(NoShortcut, CacheError):
                    await self._take_run(by_id[run.crawl], path)
                    path.replace(path.with_suffix(""))
                self._outcome.take_reports()

    async def _take_run(self, recording: Recording, path: Path) -> None:
        fitness.check_run(self._crawler, recording, self._plan)
        if len(recording.parts) > 1:
            raise NoShortcut("its parts may have made the same request")
        part, summary = recording.first, Summary(self._crawler.spidercls.name, reason="finished")
        callbacks, links = Callbacks(self._crawler, part.depth_limit), Links()
        with closing(RunRows(path, self._layout, self._options.needs_figures)) as rows:
            async for chunk in self._log.chunks(part):
                exchanges = [decode_row(row, part) for row in chunk]
                fitness.check_exchanges(self._crawler, recording, exchanges)
                for exchange in exchanges:
                    if exchange.is_delivered:
                        links.add_page(exchange.url, is_start=exchange.call.is_start)
                        result = await self._result_of(exchange, callbacks)
                        links.add_links(result.links)
                        rows.add(*result.rows)
                        summary.counts["cached"] += 1
                        summary.counts["items"] += len(result.rows)
                await asyncio.sleep(0)
                if self._crawler.engine.needs_backout():
                    raise NoShortcut("the process is to stop")
            if any(links.other_links()) or (
                not self._follows_rules and any(links.unlinked_pages())
            ):
                raise NoShortcut("the parser's links are not those of the run")
            reports = self._outcome.take_reports()
            summary.warnings, summary.notes = reports.warnings, reports.notes
            rows.finish(summary)

    async def _result_of(self, exchange: Exchange, callbacks: Callbacks) -> _Result:
        headers = exchange.response["headers"]
        rest = [value for name, value in exchange.response.items() if name != "headers"]
        circumstances = exchange.call, exchange.outcome == "stale", exchange.retries, rest
        key = exchange.key, exchange.body_name, exchange.url, repr(circumstances)
        known = self._results.get(key)
        if known and _among(headers, known.header_names) == known.headers:
            return known
        result, is_lasting = await self._parse(exchange, callbacks)
        if is_lasting:
            self._results[key] = result
        return result

    async def _parse(self, exchange: Exchange, callbacks: Callbacks) -> tuple[_Result, bool]:
        """Also return whether another run's copy, with the same headers, would give the same."""
        [blob] = await self._cache.store.get([exchange.ref])
        if not (entry := await self._answers.read(exchange, blob)):
            raise NoShortcut("a version has been deleted")
        delivery, warnings = Delivery.of(exchange, entry), self._outcome.warnings.count
        is_watched = exchange.call.callback not in self._unwatched
        response = callbacks.response_for(delivery, watching.WatchedRequest)
        if is_watched:
            response.headers = watching.WatchedHeaders(response.headers)
        headers, clock = response.headers, watching.ClockWatch()
        parsed = await callbacks.parse(delivery, response)
        clock.stop()
        has_warned = warnings != self._outcome.warnings.count
        if parsed.close_reason or self._outcome.lost.count:
            raise NoShortcut("the page is lost")
        rows, read = list(map(self._prepared, parsed.items)), watching.keys_read(headers)
        if watching.EVERYTHING in read:  # `dict(headers)` gives other values for a subclass.
            self._unwatched.add(exchange.call.callback)
            if has_warned:
                raise NoShortcut("it would warn twice")
            return await self._parse(exchange, callbacks)
        names, meta = _header_names(read), watching.keys_read(response.meta)
        knows_time = clock.was_read or not meta.isdisjoint({"cache_timestamp", watching.EVERYTHING})
        result = _Result(rows, parsed.links, names, _among(entry.headers, names))
        return result, is_watched and not knows_time and not has_warned

    def _prepared(self, item: object) -> Prepared:
        try:
            placed = self._layout.place(item)
        except Exception:
            raise NoShortcut("the callback gave something that is no item") from None
        if not self._checks or self._checks.finds_fault(placed.row, placed.kind.key):
            raise NoShortcut("an item lacks a field")
        return Prepared.of(placed)


def _header_names(read: set[Hashable]) -> frozenset[str]:
    texts = (name.decode("latin-1") if isinstance(name, bytes) else str(name) for name in read)
    return frozenset(text.title() for text in texts)


def _among(headers: list[tuple[str, str]], names: frozenset[str]) -> list[tuple[str, str]]:
    return [pair for pair in headers if pair[0] in names]
