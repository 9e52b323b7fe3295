"""Judges a run at its end, and puts the result on record."""

import logging
import sqlite3
import time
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
from crawlproj.run.record.ledger import Ledger
from crawlproj.run.record.runs import Run, find_runs, save_run
from crawlproj.run.record.stage import Stage
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.settings import read_flag

logger = logging.getLogger(__name__)

ACCEPT = "_RUN_ACCEPT"


@dataclass
class Ending:
    """How the crawl ended."""

    reason: str
    is_whole: bool  # It lost nothing, and all of its rows are on this stage.
    lost: Tally
    volatile: list[str]
    has_other_outputs: bool


class Judge:
    def __init__(self, settings: BaseSettings) -> None:
        self._settings, self._limits = settings, checks.Limits.read(settings)
        self._checks = read_flag(settings, "RUN_CHECKS", True)
        self._accepts = read_flag(settings, ACCEPT)

    async def conclude(self, db: sqlite3.Connection, stage: Stage, crawl: str, end: Ending) -> Run:
        with db:
            db.execute("BEGIN IMMEDIATE")
            [run] = find_runs(db, "crawl = ?", crawl)
            if run.reason == "finished":  # Another worker was first.
                return run
            ledger = Ledger(db, run)
            ledger.forget_earlier_parts()
            is_bad_day = self._judge(db, run, stage, ledger, end)
            if self._checks and not self._accepts:
                await self._distrust(ledger.doubted_pages(all_changed=is_bad_day))
            ledger.file()
            save_run(db, run)
        return run

    def _judge(
        self, db: sqlite3.Connection, run: Run, stage: Stage, ledger: Ledger, end: Ending
    ) -> bool:
        """Fill `run` in. Return whether its changed pages are to be doubted."""
        like = "series = ? AND result = 'good'"
        recent = find_runs(db, like, run.series, last=checks.RECENT_RUNS)
        run.ended, run.reason, run.volatile = time.time(), end.reason, end.volatile
        run.baseline = recent[-1].number if recent else None
        run.fetched, run.cached, run.row_count = stage.totals()
        run.fields, run.lost = stage.fields(), end.lost.count
        run.failures, run.remarks = list(map(scrubbed, end.lost.examples)), stage.remarks()
        is_finished = end.reason == "finished"
        run.result = "good" if is_finished and end.is_whole and run.row_count else "partial"
        if not (is_finished and self._checks) or self._accepts:
            return False
        falls = checks.falls(run.row_count, run.fields, recent, self._limits)
        if not (falls or not run.row_count) or not ledger.has_changed_pages():
            return False
        # Lost pages explain fewer rows, but not emptier ones.
        if falls := [fall for fall in falls if end.is_whole or fall.field]:
            run.result = "suspect"
            run.findings = findings.accusation(run, falls, ledger)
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


def _doubted(entry: Entry) -> Entry:
    return replace(entry, no_reuse=entry.no_reuse or "doubted")
