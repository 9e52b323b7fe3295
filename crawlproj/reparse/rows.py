"""Keeps the rows of one run of a backfill, for the process that puts them all together."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from scrapy.crawler import Crawler

from crawlproj.pipelines.cells import cells_of
from crawlproj.pipelines.spool import Spool, as_text
from crawlproj.reparse.options import options_of
from crawlproj.run import rows
from crawlproj.run.record.runs import Run, Table
from crawlproj.run.record.stage import RowCounter
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import Layout, Placed, layout_of
from crawlproj.utils import encoding
from crawlproj.utils.times import timestamp

_FIGURES, _SUMMARY = "figures", "summary"


class Prepared(NamedTuple):
    placed: Placed
    text: str  # For the spool.

    @classmethod
    def of(cls, placed: Placed) -> Self:
        return cls(placed, as_text({name: _dump(value) for name, value in placed.row.items()}))


class RunRows:
    def __init__(self, path: Path | None, layout: Layout, needs_figures: bool) -> None:
        self._spool = Spool(path, is_scratch=True)
        self._counter = RowCounter(layout) if needs_figures else None

    def add(self, *rows: Prepared) -> None:
        for placed, text in rows:
            self._spool.add_text(placed.kind, placed.key, placed.rank, placed.row, text)
            if self._counter:
                self._counter.add(placed)

    def finish(self, summary: Summary | None = None) -> None:
        """`summary` is for a run that has no process of its own to report it."""
        self._spool.flush()
        tables = {name: Table(rows=number) for name, number in self._spool.tables().items()}
        if self._counter:
            tables = self._counter.tables()
        self._spool.remember(_FIGURES, json.dumps({n: asdict(t) for n, t in tables.items()}))
        if summary:
            self._spool.remember(_SUMMARY, summary.to_json())

    def close(self) -> None:
        self._spool.close()


class RowsPipeline:
    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        options, self._layout = options_of(crawler), layout_of(crawler)
        self._rows = RunRows(options.rows_file, self._layout, options.needs_figures)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        self._rows.add(Prepared.of(self._layout.place(item)))
        return item

    def close_spider(self) -> None:
        self._rows.finish()
        self._rows.close()


class Together:
    """The rows of all the runs, each with its run in front."""

    def __init__(self, files: list[tuple[Run, Path]], *, excel: bool) -> None:
        self._files, self._excel = files, excel
        self._counts: Counter[str] = Counter()
        self._columns: defaultdict[str, dict[str, object]] = defaultdict(dict)
        for run, path in files:
            with closing(Spool(path, is_scratch=True)) as spool:
                for table, number in spool.tables().items():
                    self._counts[table] += number
                    names = spool.columns(table)
                    self._columns[table] |= _own_cells(run, names) | dict.fromkeys(names)

    def tables(self) -> dict[str, int]:
        return dict(self._counts)

    def columns(self, table: str) -> list[str]:
        return list(self._columns[table])

    def rows(self, table: str) -> Iterator[tuple[None, dict[str, str]]]:
        """As the cells of a CSV."""
        return ((None, cells_of(row, self._excel)) for _, row in self.items(table))

    def items(self, only: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
        """Run by run, each with its table."""
        for run, path in self._files:
            with closing(Spool(path, is_scratch=True)) as spool:
                for table in spool.tables() if only is None else [only]:
                    own = _own_cells(run, spool.columns(table))
                    yield from ((table, own | _load(cells)) for _, cells in spool.rows(table))


def summary_in(path: Path) -> Summary | None:
    """That of a run which was taken together with others."""
    if not path.exists():
        return None
    with closing(Spool(path, is_scratch=True)) as spool:
        return Summary.from_json(str(spool.fact(_SUMMARY)))


def as_replayed(run: Run, path: Path) -> Run:
    """The run, with the tables that its replay has left at `path`."""
    with closing(Spool(path, is_scratch=True)) as spool:
        figures = json.loads(str(spool.fact(_FIGURES) or "{}"))
    tables = {name: Table(**table) for name, table in figures.items()}
    return replace(run, row_count=sum(table.rows for table in tables.values()), tables=tables)


def _own_cells(run: Run, columns: list[str]) -> dict[str, object]:
    own = {"run": run.number, "run_time": timestamp(run.ended or run.started)}
    return own if own.keys().isdisjoint(columns) else {f"_{n}": v for n, v in own.items()}


def _load(cells: dict[str, Any]) -> rows.Row:
    for name, cell in cells.items():
        if type(cell) is dict:
            cells[name] = json.loads(cell["json"], object_hook=encoding.decode)
    return cells


def _dump(value: Any) -> object:
    """So that a feed gets a date or a decimal as such."""
    elements = value if type(value) is list else [value]
    if all(each is None or type(each) in (str, int, float) for each in elements):
        return value
    try:
        return {"json": json.dumps(encoding.encode(rows.plain(value), "", set()))}
    except encoding.Unencodable:
        return {"json": rows.to_json(value)}
