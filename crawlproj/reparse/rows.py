"""Keeps the rows of one run of a backfill, for the process that puts them all together."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from scrapy.crawler import Crawler

from crawlproj.frontier import values
from crawlproj.pipelines.spool import Spool
from crawlproj.reparse.options import options_of
from crawlproj.run import rows
from crawlproj.run.record.runs import Run
from crawlproj.run.record.stage import Stage
from crawlproj.run.summary import Summary

_FIGURES = "figures"


class RowsPipeline:
    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._spool, self._key_field = Spool(options_of(crawler).rows_file), rows.key_field(crawler)
        self._stage = Stage(
            sqlite3.connect("", isolation_level=None), None
        )  # Counts as a run does.

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        row = rows.row_of(item)
        key = rows.key_of(row, self._key_field)
        self._spool.add(None if key is None else str(key), {n: _dump(v) for n, v in row.items()})
        self._stage.add_row(key, row, None, frozenset())
        if self._stage.is_full:
            self._stage.flush(Summary(""))
        return item

    def close_spider(self) -> None:
        self._stage.flush(Summary(""))
        self._spool.remember(_FIGURES, json.dumps([self._stage.totals()[2], self._stage.fields()]))
        self._spool.flush()
        self._spool.close()


def as_replayed(run: Run, path: Path) -> Run:
    """The run, with the numbers of rows and of filled fields that its replay has left at `path`."""
    with closing(Spool(path)) as spool:
        row_count, fields = json.loads(str(spool.fact(_FIGURES) or "[0, {}]"))
    return replace(run, row_count=row_count, fields=fields)


def load(cells: dict[str, str]) -> rows.Row:
    return {name: json.loads(text, object_hook=values.decode) for name, text in cells.items()}


def _dump(value: Any) -> str:
    """So that a feed gets a date or a decimal as such."""
    try:
        return json.dumps(values.encode(rows.plain(value), "", set()))
    except values.Unencodable:
        return rows.to_json(value)
