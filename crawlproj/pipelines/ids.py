"""Gives each item its id in a database, where it replaces whatever else has that id."""

import sqlite3
from functools import cached_property

from scrapy.crawler import Crawler

from crawlproj.run import rows
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.run.record.runs import Run, last_run
from crawlproj.run.tables.items import Items
from crawlproj.run.tables.keys import Kind
from crawlproj.run.tables.layout import Placed
from crawlproj.utils import runs_file
from crawlproj.utils.text import storable


class Ids:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._seen = Items(sqlite3.connect(""))
        self._main_classes: dict[str, str] = {}

    def of(self, placed: Placed) -> str | int | None:
        """None for an item that loses its key to one that came before it."""
        kind, key = placed.kind, placed.key
        name = rows.id_by_content(rows.plain(placed.row)) if key is None else storable(str(key))
        seen = kind.table, kind.name, name, placed.rank, ""
        if key is None:  # A shared queue may deliver a page twice.
            key = name if self._outcome.shared else self._seen.add_counted(seen)
        elif not self._seen.add([seen]):
            return None
        if kind.name == self._main_class(kind):
            return key
        return f"{kind.name.rpartition('.')[2] or 'dict'}:{key}"

    def _main_class(self, kind: Kind) -> str:
        """The one whose keys stay plain, where several classes share a table."""
        if kind.table not in self._main_classes:
            table = self._earlier_run.tables.get(kind.table) if self._earlier_run else None
            name = next(iter(table.classes)) if table and len(table.classes) > 1 else kind.name
            if recorder := self._crawler.get_item_pipeline(RunRecorder):
                name = recorder.agree_on_main_class(kind.table, name)
            self._main_classes[kind.table] = name
        return self._main_classes[kind.table]

    @cached_property
    def _earlier_run(self) -> Run | None:
        with runs_file.reading(self._crawler.settings) as db:
            return last_run(db, "spider = ? AND result = 'good'", rows.spider_name(self._crawler))
