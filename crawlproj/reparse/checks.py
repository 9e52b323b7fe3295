"""Keeps a reparse from replacing the complete CSV when the cache holds no whole, good crawl."""

import csv
from contextlib import suppress
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.reparse.options import options_of
from crawlproj.run import rows
from crawlproj.run.checks import rules
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.stage import RowCounter
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils.settings import read_as_of, read_flag
from crawlproj.utils.text import count


class LastRunCheck:
    """A pipeline. A reparse is not on record, so the last run that is says what to look for."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        if read_as_of(crawler.settings) is not None:
            raise NotConfigured
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._options, self._layout = options_of(crawler), layout_of(crawler)
        runs, self._counter = self._options.runs, None
        self._good = [run for run in runs if run.result == "good"][-rules.RECENT_RUNS :]
        if not runs or (last := runs[-1]).result == "good":
            return
        if last.reason != "finished":
            self._outcome.narrow(f"run {last.number} did not finish")
        elif self._good and read_flag(crawler.settings, "RUN_CHECKS", True):
            self._counter = RowCounter(self._layout)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        if self._counter:
            self._counter.add(self._layout.place(item))
        return item

    def close_spider(self) -> None:
        if self._outcome.narrowed or self._outcome.lost.count:
            return
        if self._counter:
            self._judge(self._counter)
        items = self._crawler.stats.get_value("item_scraped_count", 0)
        if not self._options.knows_start and items < (earlier := self._rows_in_csvs()):
            self._outcome.narrow(
                f"the last CSV has {count(earlier, 'row')}, and the start pages were guessed"
            )

    def _judge(self, counter: RowCounter) -> None:
        limits, last = rules.Limits.read(self._crawler.settings), self._options.runs[-1]
        append_only = self._layout.append_only
        if falls := rules.falls(counter.tables(), self._good, limits, append_only=append_only):
            self._outcome.narrow(
                f"the pages are those of run {last.number}, which is {last.result}"
            )
            self._outcome.fail(
                f"This is still below the recent good runs: {'; '.join(map(str, falls))}. Crawl "
                f"again, or go back with --as-of {self._good[-1].number} --restore."
            )

    def _rows_in_csvs(self) -> int:
        return sum(map(self._rows_in_csv, self._layout.keys.declared()))

    def _rows_in_csv(self, table: str) -> int:
        csv.field_size_limit(2**31 - 1)
        path = rows.output_path(self._crawler, ".csv", table)
        with (
            suppress(OSError, ValueError, csv.Error),
            path.open(encoding="utf-8", newline="") as file,
        ):
            return sum(1 for _ in csv.reader(file)) - 1
        return 0
