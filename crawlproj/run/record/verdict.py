"""Judges a run at its end, and puts the result on record."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from scrapy.settings import BaseSettings

from crawlproj.cache import config
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheError
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.run.checks import causes, rules, wording
from crawlproj.run.checks.review import review
from crawlproj.run.outcome import Tally
from crawlproj.run.record.pages import Pages, blamed
from crawlproj.run.record.runs import Run, Table, find_runs, last_run, recent_good_runs, save_run
from crawlproj.run.record.stage import Stage
from crawlproj.run.summary import Summary
from crawlproj.run.tables import history
from crawlproj.run.tables.history import History
from crawlproj.run.tables.keys import is_defined
from crawlproj.run.tables.layout import Layout
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.settings import read_flag, read_number
from crawlproj.utils.text import count

logger = logging.getLogger(__name__)

ACCEPT = "_RUN_ACCEPT"
NEEDS_CHECKS = "_RUN_FAILS_UNCHECKED"
_FEW_LOSSES = 0.1  # Up to that share of the pages, the summary suggests RUN_MAX_LOST.


@dataclass
class Ending:
    """How the crawl ended."""

    reason: str
    is_whole: bool  # Apart from any lost pages, all of its rows are on this stage.
    lost: Tally
    layout: Layout
    code: str
    has_other_outputs: bool
    holds_output: bool


class Verdict(NamedTuple):
    run: Run
    notes: list[str]  # For the summary.
    is_own: bool = True  # False if another worker was first.
    is_overtaken: bool = False


class RunJudge:
    def __init__(self, settings: BaseSettings) -> None:
        self._settings, self._limits = settings, rules.Limits.read(settings)
        self._checks = read_flag(settings, "RUN_CHECKS", True)
        self._accepts = read_flag(settings, ACCEPT)
        self._needs_checks = read_flag(settings, NEEDS_CHECKS) and not self._accepts
        self._history_secs = read_number(settings, "RUN_HISTORY_SECS")

    async def conclude(
        self, db: sqlite3.Connection, stage: Stage, crawl: str, end: Ending
    ) -> Verdict:
        with db:  # Nothing may be awaited here: another crawler of this process may want the lock.
            db.execute("BEGIN IMMEDIATE")
            [run] = find_runs(db, "crawl = ?", crawl)
            if run.reason == "finished":
                return Verdict(run, [], is_own=False, is_overtaken=bool(_overtaker(db, run)))
            history.forget_earlier_parts(db, run)
            if end.layout.append_only and _overtaker(db, run):  # No other run has its window.
                _number_anew(db, run)
            pages = Pages(db, run)
            if later := _overtaker(db, run):
                verdict = _put_aside(run, later, stage, end)
            else:
                verdict = self._judge(db, run, stage, pages, end)
            run.cause = causes.cause_of(run, pages, stage.summary())
            save_run(db, run)
            if self._history_secs:
                history.prune(db, run.spider, time.time() - self._history_secs)
        await self._distrust(pages.doubted())
        return verdict

    def _judge(
        self, db: sqlite3.Connection, run: Run, stage: Stage, pages: Pages, end: Ending
    ) -> Verdict:
        recent = recent_good_runs(db, run.series, rules.RECENT_RUNS)
        baseline, figures = recent[-1] if recent else None, stage.summary()
        _fill_in(run, stage, figures, baseline, end)
        rows, notes = History(db, run, baseline), stage.rivalry()
        notes += wording.on_keys(run, end.layout.keys)
        lost_share = pages.lost_share() if run.lost and end.is_whole else None
        self._weigh_losses(run, lost_share, rows, pages, end)
        is_bad_day = end.reason == "finished" and self._check(db, run, recent, pages, end, notes)
        if run.result == "good" and pages.stale_share() > 0.5:
            run.result = "stale"
        notes += _remarks(run, figures, lost_share, self._limits)
        run.remarks = figures.remarks() + notes
        run.delivery = "begun" if end.holds_output and run.result == "good" else ""
        if self._checks and not self._accepts:
            pages.doubt(all_changed=is_bad_day)
        if run.result == "partial":
            run.blamed = blamed(pages.lost_ones() or pages.that_gave_less())
        rows.file()
        if run.result == "good":
            pages.file()
        return Verdict(run, notes)

    def _weigh_losses(
        self, run: Run, lost_share: float | None, rows: History, pages: Pages, end: Ending
    ) -> None:
        """Make the run good or partial, ahead of its checks."""
        is_allowed = lost_share is not None and (self._accepts or lost_share <= self._limits.lost)
        has_rows = run.row_count or (run.append_only and not run.lost)
        is_good = end.is_whole and has_rows and (is_allowed or not run.lost)
        run.result = "good" if is_good else "partial"
        if is_good and run.lost and not run.append_only:
            pages.find_missed()
            if not rows.keep_missed_rows(at_most=None if self._accepts else run.row_count):
                run.result = "partial"

    def _check(
        self,
        db: sqlite3.Connection,
        run: Run,
        recent: list[Run],
        pages: Pages,
        end: Ending,
        notes: list[str],
    ) -> bool:
        """Return whether the run's changed pages are to be doubted."""
        if run.result == "good" and not (recent and self._checks):
            why = wording.why_unchecked(db, run) if self._checks else "RUN_CHECKS is False"
            if self._needs_checks:
                run.result = "suspect"
                run.findings = [
                    f"Run {run.number} is suspect, as --fail-on unchecked is given:",
                    f"  it was not checked, since {why}.",
                    "If its rows are right, add --accept.",
                ]
            elif self._checks:
                notes.append(f"Run {run.number} was not checked, since {why}.")
        if not self._checks:
            return False
        has_changed = pages.has_changed_pages()
        faults, rewrites = review(db, run, recent, self._limits, has_changed_pages=has_changed)
        if rewrites and run.result == "good":
            notes.append(wording.on_rewrites(run, rewrites))
        is_empty = has_changed and not run.row_count and not run.append_only
        if self._accepts or not (faults or is_empty):
            return False
        # Lost pages explain fewer rows, but not other ones.
        is_whole = run.result == "good" or (end.is_whole and not run.lost)
        if faults := [each for each in faults if is_whole or not each.is_about_rows]:
            run.result = "suspect"
            run.findings = wording.explanation(db, run, faults, pages) + wording.advice(
                run, has_other_outputs=end.has_other_outputs, is_held=end.holds_output
            )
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


def _overtaker(db: sqlite3.Connection, run: Run) -> Run | None:
    """A run that began later, and has put its rows in place already."""
    later = "series = ? AND number > ? AND result = 'good'"
    return last_run(db, later, run.series, run.number)


def _number_anew(db: sqlite3.Connection, run: Run) -> None:
    [(run.number,)] = db.execute("SELECT max(number) + 1 FROM runs")
    db.execute("UPDATE runs SET number = ? WHERE crawl = ?", (run.number, run.crawl))


def _put_aside(run: Run, later: Run, stage: Stage, end: Ending) -> Verdict:
    """Its rows may be the older ones, so they go neither on record nor into the CSV."""
    _fill_in(run, stage, figures := stage.summary(), None, end)
    run.result = "stale" if end.is_whole and not run.lost else "partial"
    run.added = run.changed = 0
    note = f"Run {run.number} is {run.result}: run {later.number} began later, and ended first."
    run.remarks, run.cause = [*figures.remarks(), note], f"overtaken by run {later.number}"
    return Verdict(run, [note], is_overtaken=True)


def _fill_in(run: Run, stage: Stage, figures: Summary, baseline: Run | None, end: Ending) -> None:
    run.ended, run.reason, run.code = time.time(), end.reason, end.code
    run.cause, run.blamed, run.has_error = "", [], False
    run.volatile, run.append_only = sorted(end.layout.volatile), end.layout.append_only
    run.baseline = baseline.number if baseline else None
    run.fetched, run.cached = figures.counts["fetched"], figures.counts["cached"]
    run.lost, run.failures = end.lost.count, list(map(scrubbed, end.lost.examples))
    run.tables, run.gone = stage.tables(), 0
    before = baseline.tables if baseline else {}
    if end.layout.keys.has_table_per_class:  # A class that has no item today still has its table.
        for name, table in before.items():
            if name and name not in run.tables and all(map(is_defined, table.classes)):
                run.tables[name] = Table(table.key, table.classes)
    fields: Counter[str] = Counter()
    for name, table in run.tables.items():
        fields.update(table.fields)
        if run.append_only and not table.rows and name in before:  # Its rows keep their keys.
            table.key = before[name].key
        if (main := stage.fact(main_class_fact(name), None)) in table.classes:
            table.classes = {str(main): []} | table.classes
    run.row_count, run.fields = sum(table.rows for table in run.tables.values()), dict(fields)


def _remarks(
    run: Run, figures: Summary, lost_share: float | None, limits: rules.Limits
) -> list[str]:
    lines = []
    may_help = run.result == "partial" and limits.lost < (lost_share or 0) <= _FEW_LOSSES
    if lost_share and (run.is_accepted or may_help):
        lines.append(wording.on_losses(run, lost_share))
    if run.result == "stale":
        lines.append(
            f"Run {run.number} is stale: most of its pages are expired copies, so it is no "
            "observation of the site."
        )
    asked = run.fetched, run.lost, figures.confirmed, figures.sent_again, figures.counts["stale"]
    if run.cached and not any(asked):
        lines.append(
            f"Nothing was downloaded: the cache had a fresh copy of {count(run.cached, 'page')}. "
            "To ask the site again, set a shorter HTTPCACHE_EXPIRATION_SECS."
        )
    return lines


def main_class_fact(table: str) -> str:
    return f"main class of {table}"


def _doubted(entry: Entry) -> Entry:
    return replace(entry, no_reuse=entry.no_reuse or "doubted")
