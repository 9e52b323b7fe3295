"""Replays every finished run in other processes, and puts their rows into one output."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings

from crawlproj.cache.speed.settings import skip_unused_extensions
from crawlproj.pipelines.csv import CsvPipeline, Tables
from crawlproj.pipelines.spool import Spool
from crawlproj.reparse import history, rows
from crawlproj.reparse.launch import OFFLINE, leave_shared_queue
from crawlproj.reparse.options import FILTERED, Options
from crawlproj.reparse.replays import Replays
from crawlproj.run import launch
from crawlproj.run.checks import rules
from crawlproj.run.feeds import check_feed_paths
from crawlproj.run.outcome import Reports, Tally, outcome_of
from crawlproj.run.record.runs import Run
from crawlproj.run.rows import OUTPUT_LABEL
from crawlproj.run.summary import Summary
from crawlproj.run.tables.keys import MAIN_TABLE
from crawlproj.utils import scrapy_internals
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import FINAL_PRIORITY, has_named_feeds, read_flag
from crawlproj.utils.text import count, printable
from crawlproj.utils.workers import cores


def backfill(
    process: CrawlerProcessBase, crawler: Crawler, options: Options, command: list[str]
) -> Summary:
    """`command` runs this same reparse. Each child gets an `--as-of` on top of it."""
    every = history.runs_for(crawler, options)
    if not (finished := [run for run in every if run.reason == "finished"]):
        raise SetupError(
            f"There is no good run of {crawler.spidercls.name} on record with these arguments. "
            "See `scrapy runs`. In a project of your own, crawlproj.run.Addon records them."
        )
    last = max(finished, key=lambda run: (run.result == "good", run.number))
    is_practice = history.is_practice(crawler, last)
    runs = [run for run in every if history.is_practice(crawler, run) == is_practice]
    writer = _writer(process, crawler, is_practice)
    check_feed_paths(writer)
    left_out = {run.number: "it did not finish" for run in runs if run not in finished}
    left_out |= {run.number: "it is stale" for run in runs if run.result == "stale"}
    with tempfile.TemporaryDirectory(prefix="crawlproj-") as folder:
        files = [(run, Path(folder, str(run.number))) for run in runs if run.number not in left_out]
        replays = Replays(files, command)
        goes_by_page = getattr(crawler.spidercls, "independent_pages", False)
        summaries = replays.run(options.jobs or cores(), goes_by_page and not options.filter.is_set)
        replayed = [rows.as_replayed(run, path) for run, path in files]
        for (recorded, _), run in zip(files, replayed, strict=True):
            summary = summaries[run.number]
            owes_rows = bool(recorded.row_count) and not options.filter.is_set
            if cause := _why_left_out(run, summary, replayed, crawler.settings, owes_rows):
                left_out[run.number] = cause
            else:
                _take_report(writer, run, summary)
        _name_left_out(writer, left_out)
        if options.filter.is_set:
            outcome_of(writer).narrow(FILTERED)
        taken = [(run, path) for run, path in files if run.number not in left_out]
        if not taken:
            raise SetupError(f"No run can be used. {outcome_of(writer).notes['left out']}")
        if names := {name for run in replayed for name in run.tables if name}:
            writer.settings.set("ITEM_KEY", dict.fromkeys(names), FINAL_PRIORITY)
        together = rows.Together(taken, excel=read_flag(writer.settings, "CSV_EXCEL", True))
        total = launch.run(process, writer, {"together": together})
    total.counts["cached"] = sum(each.counts["cached"] for each in summaries.values() if each)
    return total


def _why_left_out(
    run: Run, summary: Summary | None, replayed: list[Run], settings: BaseSettings, owes_rows: bool
) -> str:
    """A run that was not good is compared with what today's parser gets from the good ones."""
    is_good = run.result == "good"  # Then a failure of its replay fails the backfill.
    if failure := _failure_of(summary):
        return "" if is_good else failure
    assert summary
    if summary.lost.count > run.lost:
        return "" if is_good else f"its replay lost {summary.lost.examples[0]}"
    if not run.row_count and (owes_rows or not (is_good or run.append_only)):
        return "it gives no rows"
    if is_good or not read_flag(settings, "RUN_CHECKS", True):
        return ""
    good = [each for each in replayed if each.result == "good" and each.row_count]
    before = [each for each in good if each.number < run.number][-rules.RECENT_RUNS :]
    nearest, limits = before or good[: rules.RECENT_RUNS], rules.Limits.read(settings)
    falls = rules.falls(run.tables, nearest, limits, append_only=run.append_only)
    return "; ".join(map(str, falls))


def _name_left_out(writer: Crawler, causes: dict[int, str]) -> None:
    if causes:
        lines = [printable(f"  run {number}: {causes[number]}") for number in sorted(causes)]
        heading = "These runs are left out, and --as-of NUMBER parses one:"
        outcome_of(writer).note("left out", "\n".join([heading, *lines]))


class _Writer(Spider):
    """Gives the rows to the feeds, if there are any."""

    together: rows.Together

    async def start(self) -> AsyncIterator[Any]:
        if self.settings.getdict("FEEDS"):
            await scrapy_internals.feed_items(self.crawler, self._items())
        else:
            self.crawler.stats.set_value("item_scraped_count", sum(self.together.tables().values()))
        return
        yield

    def _items(self) -> Iterator[dict[str, Any]]:
        """A class's name chooses an item's table."""
        classes = {table: type(table, (dict,), {}) for table in self.together.tables()}
        classes[MAIN_TABLE] = dict
        return (classes[table](row) for table, row in self.together.items())


class _Csv(CsvPipeline):
    """It reads the runs' own files."""

    is_built_in = True

    async def process_item(self, item: Any) -> Any:
        return item

    def rows_to_write(self, spool: Spool) -> Tables:
        spider = self._crawler.spider
        assert isinstance(spider, _Writer)
        return spider.together


def _writer(process: CrawlerProcessBase, crawler: Crawler, is_practice: bool) -> Crawler:
    attributes = {"name": crawler.spidercls.name, "is_practice": is_practice}
    writer = process.create_crawler(type("Writer", (_Writer,), attributes))
    settings = writer.settings
    if not has_named_feeds(settings):
        settings.set("FEEDS", {}, FINAL_PRIORITY)
    for name in (
        "ITEM_PIPELINES",
        "ADDONS",
        "DOWNLOADER_MIDDLEWARES",
        "SPIDER_MIDDLEWARES",
        "EXTENSIONS",
    ):
        settings.set(name, {}, FINAL_PRIORITY)
    own = {
        "ITEM_PIPELINES": {_Csv: 0},
        "ITEM_KEY": None,
        "HTTPCACHE_ENABLED": False,
        "FEED_EXPORT_FIELDS": None,
        "OUTPUT_DIR": crawler.settings["OUTPUT_DIR"],
        "CLOSESPIDER_ITEMCOUNT": 0,
        OUTPUT_LABEL: "every-run",
    }
    settings.setdict(OFFLINE | own, FINAL_PRIORITY)
    leave_shared_queue(settings)
    skip_unused_extensions(settings)
    launch.ensure_addon(settings)
    return writer


def _take_report(writer: Crawler, run: Run, summary: Summary | None) -> None:
    outcome, name = outcome_of(writer), f"run {run.number}"
    if summary:
        lost = Tally(summary.lost.count, [f"{name}: {each}" for each in summary.lost.examples])
        if 0 < lost.count <= run.lost:  # The run itself lost them.
            summary.warnings.extend(lost)
            lost = Tally()
        outcome.merge(Reports(lost, Tally(), summary.warnings, summary.notes))
        if pages := summary.counts["unrecorded"]:
            outcome.warn(name, f"it had not asked for {count(pages, 'page')} of its replay")
        if lost.count:
            return
    if failure := _failure_of(summary):
        outcome.lose(name, failure)


def _failure_of(summary: Summary | None) -> str:
    if summary and summary.errors:
        return summary.errors[0]
    return "" if summary and summary.reason == "finished" else "its replay did not finish"
