"""Judges a run at its end, and puts the result on record."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from scrapy.settings import BaseSettings

from crawlproj.cache import config
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheError
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.run.outcome import Tally
from crawlproj.run.record import checks, findings
from crawlproj.run.record.pages import Pages
from crawlproj.run.record.runs import Run, Table, find_runs, save_run
from crawlproj.run.record.stage import Stage
from crawlproj.run.tables import history
from crawlproj.run.tables.history import History
from crawlproj.run.tables.layout import Layout
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.settings import read_flag, read_number

logger = logging.getLogger(__name__)

ACCEPT = "_RUN_ACCEPT"


@dataclass
class Ending:
    """How the crawl ended."""

    reason: str
    is_whole: bool  # It lost nothing, and all of its rows are on this stage.
    lost: Tally
    layout: Layout
    has_other_outputs: bool


class Judge:
    def __init__(self, settings: BaseSettings) -> None:
        self._settings, self._limits = settings, checks.Limits.read(settings)
        self._checks = read_flag(settings, "RUN_CHECKS", True)
        self._accepts = read_flag(settings, ACCEPT)
        self._history_secs = read_number(settings, "RUN_HISTORY_SECS")

    async def conclude(self, db: sqlite3.Connection, stage: Stage, crawl: str, end: Ending) -> Run:
        with db:
            db.execute("BEGIN IMMEDIATE")
            [run] = find_runs(db, "crawl = ?", crawl)
            if run.reason == "finished":  # Another worker was first.
                return run
            history.forget_earlier_parts(db, run)
            like = "series = ? AND result = 'good'"
            recent = find_runs(db, like, run.series, last=checks.RECENT_RUNS)
            baseline = recent[-1] if recent else None
            _fill_in(run, stage, baseline, end)
            rows, pages = History(db, run, baseline), Pages(db, run)
            is_bad_day = self._judge(run, recent, pages, end)
            if self._checks and not self._accepts:
                await self._distrust(pages.doubted_pages(all_changed=is_bad_day))
            rows.file()
            if run.result == "good":
                pages.file()
            save_run(db, run)
            if self._history_secs:
                history.prune(db, run.spider, time.time() - self._history_secs)
        return run

    def _judge(self, run: Run, recent: list[Run], pages: Pages, end: Ending) -> bool:
        """Give `run` its result. Return whether its changed pages are to be doubted."""
        is_finished, has_rows = end.reason == "finished", run.row_count or run.append_only
        run.result = "good" if is_finished and end.is_whole and has_rows else "partial"
        if not (is_finished and self._checks) or self._accepts:
            return False
        falls = checks.falls(run.tables, recent, self._limits, append_only=run.append_only)
        if (has_rows and not falls) or not pages.has_changed_pages():
            return False
        # Lost pages explain fewer rows, but not emptier ones.
        if falls := [fall for fall in falls if end.is_whole or fall.field]:
            run.result = "suspect"
            run.findings = findings.accusation(run, falls, pages)
            run.findings += findings.advice(run, has_other_outputs=end.has_other_outputs)
        return bool(recent)

    async def _distrust(self, pages: Iterator[tuple[bytes, str]]) -> None:
        """Through a connection of its own, since the crawl's is closing by now."""
        if config.read_rules(self._settings).offline or not (first := next(pages, None)):
            return
        try:
            async with make_store(config.cache_url(self._settings)) as store:
                storage = Storage(store)
                for page in chain([first], pages):
                    await storage.edit(Ref(*page), _doubted)
        except CacheError as error:
            logger.warning(
                "%s. Doubtful pages stay fresh: give the next run HTTPCACHE_REFRESH.", error
            )


def _fill_in(run: Run, stage: Stage, baseline: Run | None, end: Ending) -> None:
    run.ended, run.reason = time.time(), end.reason
    run.volatile, run.append_only = sorted(end.layout.volatile), end.layout.append_only
    run.baseline = baseline.number if baseline else None
    run.fetched, run.cached = stage.page_counts()
    run.lost, run.failures = end.lost.count, list(map(scrubbed, end.lost.examples))
    run.remarks, run.tables, run.gone = stage.remarks() + stage.rivalry(), stage.tables(), 0
    before = baseline.tables if baseline else {}
    if end.layout.keys.has_table_per_class:  # A class that has no item today still has its table.
        run.tables |= {name: Table([]) for name in before if name and name not in run.tables}
    fields: Counter[str] = Counter()
    for name, table in run.tables.items():
        fields.update(table.fields)
        if (main := stage.fact(main_class_fact(name), None)) in table.classes:
            table.classes = {str(main): []} | table.classes
    run.row_count, run.fields = sum(table.rows for table in run.tables.values()), dict(fields)


def main_class_fact(table: str) -> str:
    return f"main class of {table}"


def _doubted(entry: Entry) -> Entry:
    return replace(entry, no_reuse=entry.no_reuse or "doubted")
