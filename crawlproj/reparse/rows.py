"""Keeps the rows of one run of a backfill, for the process that puts them all together."""

import json
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from scrapy.crawler import Crawler

from crawlproj.pipelines.spool import Spool
from crawlproj.reparse.options import options_of
from crawlproj.run import rows
from crawlproj.run.record.runs import Run, Table
from crawlproj.run.record.stage import Stage
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils import encoding

_FIGURES = "figures"


class RowsPipeline:
    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._spool, self._layout = Spool(options_of(crawler).rows_file), layout_of(crawler)
        self._stage = Stage.scratch(self._layout)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        placed = self._layout.place(item)
        cells = {name: _dump(value) for name, value in placed.row.items()}
        self._spool.add(placed.kind, placed.key, placed.rank, cells)
        self._stage.add_row(placed, None)
        if self._stage.is_full:
            self._stage.flush(Summary(""))
        return item

    def close_spider(self) -> None:
        self._stage.flush(Summary(""))
        tables = {name: asdict(table) for name, table in self._stage.tables().items()}
        self._spool.remember(_FIGURES, json.dumps(tables))
        self._spool.flush()
        self._spool.close()


def as_replayed(run: Run, path: Path) -> Run:
    """The run, with the tables that its replay has left at `path`."""
    with closing(Spool(path)) as spool:
        figures = json.loads(str(spool.fact(_FIGURES) or "{}"))
    tables = {name: Table(**table) for name, table in figures.items()}
    return replace(run, row_count=sum(table.rows for table in tables.values()), tables=tables)


def load(cells: dict[str, str]) -> rows.Row:
    return {name: json.loads(text, object_hook=encoding.decode) for name, text in cells.items()}


def _dump(value: Any) -> str:
    """So that a feed gets a date or a decimal as such."""
    try:
        return json.dumps(encoding.encode(rows.plain(value), "", set()))
    except encoding.Unencodable:
        return rows.to_json(value)
