"""Goes page by page through many runs in one process, and parses each version of a page once.

A run that needs more than that is left out, and the backfill replays it by itself.
"""

import asyncio
import sqlite3
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache.errors import CacheError
from crawlproj.cache.exchanges.answers import Answers
from crawlproj.cache.exchanges.codec import decode_row, key_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Exchange, Recording
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.storage import Storage
from crawlproj.reparse import fitness, watching
from crawlproj.reparse.callbacks import Callbacks, Delivery, Parsed
from crawlproj.reparse.fitness import NoShortcut
from crawlproj.reparse.links import Link, Links, stop_following
from crawlproj.reparse.options import options_of
from crawlproj.reparse.rows import Prepared, RunRows
from crawlproj.reparse.shortcut import run_start
from crawlproj.run.items import ItemChecks
from crawlproj.run.outcome import outcome_of
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils import scrapy_internals
from crawlproj.utils.pipelines import is_ours

_PAGES_BETWEEN_PAUSES = 20


class _Result(NamedTuple):
    """What a callback gave, and all that this depends on besides the body."""

    rows: list[Prepared]
    links: list[Link]
    circumstances: object
    header_names: frozenset[str]
    headers: list[tuple[str, str]]

    def holds_for(self, exchange: Exchange, is_unfiltered: bool) -> bool:
        headers = _among(exchange.response["headers"], self.header_names)
        circumstances = _circumstances(exchange, is_unfiltered)
        return headers == self.headers and circumstances == self.circumstances


@dataclass
class _Run:
    recording: Recording
    path: Path
    rows: RunRows
    callbacks: Callbacks
    summary: Summary
    links: Links
    is_left_out: bool = False


class _ByPage:
    """Brings together the exchanges that all the runs have of one page, in a temporary file."""

    def __init__(self) -> None:
        self._db, self._runs = sqlite3.connect(""), list[_Run]()
        self._db.execute("CREATE TABLE pages (key PRIMARY KEY)")
        self._db.execute("CREATE TABLE exchanges (page, run, row)")

    async def add(self, run: _Run, log: Log) -> None:
        number = len(self._runs)
        self._runs.append(run)
        async for chunk in log.chunks(run.recording.first):
            keys = ([key_of(row)] for row in chunk)
            self._db.executemany("INSERT OR IGNORE INTO pages VALUES (?)", keys)
            self._db.executemany(
                "INSERT INTO exchanges SELECT rowid, ?, ? FROM pages WHERE key = ?",
                ((number, row, key_of(row)) for row in chunk),
            )

    def __iter__(self) -> Iterator[Iterator[tuple[_Run, bytes]]]:
        """In the order in which the pages first came."""
        rows = self._db.execute("SELECT * FROM exchanges ORDER BY page, rowid")
        for _, page in groupby(rows, lambda found: found[0]):
            yield ((self._runs[number], row) for _, number, row in page)


class ManyRuns:
    def __init__(self, crawler: Crawler, cache: CacheMiddleware, plan: str) -> None:
        assert crawler.spider
        self._crawler, self._spider, self._cache, self._plan = crawler, crawler.spider, cache, plan
        self._outcome, self._options = outcome_of(crawler), options_of(crawler)
        self._log, self._layout = Log(cache.store), layout_of(crawler)
        self._unwatched: set[str] = set()  # Callbacks that read all the headers.
        self._clock_readers: set[tuple[str, str]] = set()  # Those that read it each time.
        self._knows_one_time = False  # Then the spider would give all the runs the time of one.
        # Of the page at hand: the results by the body's name, and the current record.
        self._results: dict[bytes, _Result] = {}
        self._blob: bytes | None = None

    async def run(self) -> None:
        with suppress(NoShortcut):
            await self._prepare()
            await scrapy_internals.run_as_errback(self._crawler, self._run)

    async def _prepare(self) -> None:
        crawler, spider, watch = self._crawler, self._spider, self._options.start_up
        fitness.check_setup(crawler, self._cache)
        script = self._cache.replay.script if self._cache.replay else None
        if not script or script.choice.newer != "none":
            raise NoShortcut("the first run has no exchanges")
        if not all(is_ours(type(each)) for each in scrapy_internals.item_pipelines(crawler)):
            raise NoShortcut("a pipeline may keep something from one item to the next")
        self._stats = watching.WatchedDict(crawler.stats.get_stats())
        crawler.stats.set_stats(self._stats)
        await run_start(spider)
        if not watch or watch.was_read_by_project(spider) or self._keeps_a_time(watch):
            raise NoShortcut("the spider reads the clock as it starts")
        watch.stop()
        self._answers = Answers(Storage(self._cache.store), script.index, script.choice)
        self._checks = crawler.get_item_pipeline(ItemChecks)
        self._is_by_rule = stop_following(spider)

    async def _run(self, _: object) -> None:
        with ExitStack() as files:
            runs, pages = await self._open_runs(files), _ByPage()
            for run in runs:
                try:
                    await pages.add(run, self._log)
                except CacheError:
                    run.is_left_out = True
            self._outcome.take_reports()
            for number, exchanges in enumerate(pages):
                await self._take_page(exchanges)
                if self._knows_one_time:
                    return
                if number % _PAGES_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
                    if self._crawler.engine.needs_backout():  # The process is to stop.
                        return
            whole = [run for run in runs if not run.is_left_out and self._has_its_links(run)]
            for run in whole:
                run.rows.finish(run.summary)
        for run in whole:
            run.path.replace(run.path.with_suffix(""))

    async def _open_runs(self, files: ExitStack) -> list[_Run]:
        """Newest first, since an earlier version is stored against a later one."""
        crawler, options, runs = self._crawler, self._options, []
        assert options.rows_file
        recordings = await self._log.recordings(crawler.spidercls.name)
        by_id = {each.first.run: each for each in recordings if self._is_fit(each)}
        for run in reversed(options.runs):
            if run.number in options.many_runs and (recording := by_id.get(run.crawl)):
                path = options.rows_file.with_name(f"{run.number}.shortcut")
                rows = RunRows(path, self._layout, options.needs_figures)
                files.enter_context(closing(rows))
                callbacks = Callbacks(crawler, self._cache.keys, recording.first.depth_limit)
                summary = Summary(crawler.spidercls.name, reason="finished")
                links = Links(self._is_by_rule)
                runs.append(_Run(recording, path, rows, callbacks, summary, links))
        return runs

    def _is_fit(self, recording: Recording) -> bool:
        try:
            fitness.check_run(self._crawler, recording, self._plan)
            fitness.check_exchanges(self._crawler, recording, [])  # Each is checked as it comes.
        except NoShortcut:
            return False
        return len(recording.parts) == 1  # Two parts may have made the same request.

    def _has_its_links(self, run: _Run) -> bool:
        return not any(run.links.mislinked_pages()) and not any(run.links.other_links())

    async def _take_page(self, exchanges: Iterator[tuple[_Run, bytes]]) -> None:
        self._results, self._blob = {}, None
        self._crawler.stats.inc_value("pages/cached")  # For the progress line.
        for run, row in exchanges:
            try:
                if not run.is_left_out:
                    await self._take_exchange(run, decode_row(row, run.recording.first))
            except (NoShortcut, CacheError):
                run.is_left_out = True
                self._outcome.take_reports()

    async def _take_exchange(self, run: _Run, exchange: Exchange) -> None:
        is_unfiltered = run.links.add_exchange(exchange)
        if not exchange.is_delivered:
            return
        result = self._results.get(exchange.body_name)
        if not result or not result.holds_for(exchange, is_unfiltered):
            fitness.check_exchanges(self._crawler, run.recording, [exchange])
            result, is_lasting = await self._parse(exchange, is_unfiltered, run.callbacks)
            if is_lasting:
                self._results[exchange.body_name] = result
            reports = self._outcome.take_reports()
            run.summary.warnings.extend(reports.warnings)
            run.summary.notes |= reports.notes
        run.links.add_links(exchange.id, result.links)
        run.rows.add(*result.rows)
        run.summary.counts["cached"] += 1
        run.summary.counts["items"] += len(result.rows)

    async def _parse(
        self, exchange: Exchange, is_unfiltered: bool, callbacks: Callbacks
    ) -> tuple[_Result, bool]:
        """Also return whether another run's copy, with the same headers, would give the same."""
        if self._blob is None:
            [self._blob] = await self._cache.store.get([exchange.ref])
        if not (entry := await self._answers.read(exchange, self._blob)):
            raise NoShortcut("a version has been deleted")
        delivery = Delivery.of(exchange, entry, is_unfiltered)
        warnings = self._outcome.warnings.count
        is_watched = exchange.call.callback not in self._unwatched
        response = callbacks.response_for(delivery, watching.WatchedRequest)
        if is_watched:
            response.headers = watching.WatchedHeaders(response.headers)
        headers = response.headers
        parsed, has_read_clock = await self._call(callbacks, delivery, response)
        has_warned = warnings != self._outcome.warnings.count
        if parsed.close_reason or self._outcome.lost.count:
            raise NoShortcut("the page is lost")
        rows, read = list(map(self._prepared, parsed.items)), watching.keys_read(headers)
        if watching.EVERYTHING in read:  # `dict(headers)` gives other values for a subclass.
            self._unwatched.add(exchange.call.callback)
            if has_warned:
                raise NoShortcut("it would warn twice")
            return await self._parse(exchange, is_unfiltered, callbacks)
        names, meta = _header_names(read), watching.keys_read(response.meta)
        knows_time = has_read_clock or not meta.isdisjoint({"cache_timestamp", watching.EVERYTHING})
        asked = _among(entry.headers, names)
        result = _Result(rows, parsed.links, _circumstances(exchange, is_unfiltered), names, asked)
        return result, is_watched and not knows_time and not has_warned

    async def _call(
        self, callbacks: Callbacks, delivery: Delivery, response: Response
    ) -> tuple[Parsed, bool]:
        """Also return whether it read the clock, and note whether it keeps a reading."""
        attributes, clock = _attribute_ids(self._spider), watching.ClockWatch()
        parsed = await callbacks.parse(delivery, response)
        if not clock.readers <= self._clock_readers:  # One that remembers would not read again.
            reports, again = self._outcome.take_reports(), watching.ClockWatch()
            await callbacks.parse(delivery, callbacks.response_for(delivery))
            self._outcome.take_reports()
            self._outcome.merge(reports)
            self._knows_one_time |= not clock.readers <= again.readers
            self._clock_readers |= clock.readers
        clock.stop()
        has_set_one = bool(clock.readers) and attributes != _attribute_ids(self._spider)
        self._knows_one_time |= has_set_one or self._keeps_a_time(clock)
        return parsed, bool(clock.readers)

    def _keeps_a_time(self, watch: watching.ClockWatch) -> bool:
        has_start_time = "start_time" in watching.keys_read(self._stats)
        return has_start_time or watch.is_kept_in_a_module(self._spider)

    def _prepared(self, item: object) -> Prepared:
        try:
            placed = self._layout.place(item)
        except Exception:
            raise NoShortcut("the callback gave something that is no item") from None
        if not self._checks or self._checks.finds_fault(placed.row, placed.kind.key):
            raise NoShortcut("an item lacks a field")
        return Prepared.of(placed)


def _attribute_ids(spider: object) -> list[int]:
    return list(map(id, vars(spider).values()))


def _circumstances(exchange: Exchange, is_unfiltered: bool) -> object:
    """All that a callback can learn of an exchange, but for its body, its headers and its time."""
    request = exchange.url, exchange.call, exchange.traits, exchange.retries, is_unfiltered
    response = exchange.response | {"headers": None}
    return request, response, exchange.outcome == "stale", exchange.is_refusal


def _header_names(read: set[Hashable]) -> frozenset[str]:
    texts = (name.decode("latin-1") if isinstance(name, bytes) else str(name) for name in read)
    return frozenset(text.title() for text in texts)


def _among(headers: list[tuple[str, str]], names: frozenset[str]) -> list[tuple[str, str]]:
    return [pair for pair in headers if pair[0] in names]
