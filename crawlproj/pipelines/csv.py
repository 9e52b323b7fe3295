"""Writes a CSV for each table, and replaces it only with a whole run that is not suspect."""

import glob
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from scrapy import signals
from scrapy.crawler import Crawler

from crawlproj.pipelines.cells import cells_of, serialized
from crawlproj.pipelines.csv_file import header_of, write_csv
from crawlproj.pipelines.spool import Spool
from crawlproj.run.outcome import JOB_ROWS_FILE, OUTPUT_FAILED, abort, outcome_of
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.run.rows import id_by_content, output_path, shared_path
from crawlproj.run.tables.keys import MAIN_TABLE, Kind, key_of
from crawlproj.run.tables.layout import layout_of
from crawlproj.run.tables.reading import Rows
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_flag
from crawlproj.utils.text import count


class Tables(Protocol):
    def tables(self) -> dict[str, int]: ...
    def columns(self, table: str) -> list[str]: ...
    def rows(self, table: str) -> Iterator[tuple[object, dict[str, str]]]: ...


class CsvPipeline:
    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._excel = read_flag(crawler.settings, "CSV_EXCEL", True)
        self._layout = layout_of(crawler)
        self._path = output_path(crawler, ".csv")
        self._spool: Spool | None = None
        self._broken = False
        # Not `close_spider`, which is told no reason and comes before the queue's last word.
        crawler.signals.connect(self.publish, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open_spider(self) -> None:
        with self._outcome.opening():
            self._open()

    def _open(self) -> None:
        folder, shared = self._path.parent, self._outcome.shared
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise SetupError(f"Can't write to OUTPUT_DIR {folder}: {error.strerror}") from None
        path = None
        if shared:
            path = shared_path(self._crawler, shared, f"{shared.id}.rows")
        elif jobdir := self._crawler.settings["JOBDIR"]:
            path = Path(jobdir, JOB_ROWS_FILE)
        try:
            self._spool = Spool(path)
        except sqlite3.Error as error:
            raise SetupError(f"Can't keep rows in {path or 'a temporary file'}: {error}") from None
        self._outcome.keeps_rows_in(self._spool.id)

    async def process_item(self, item: Any) -> Any:
        assert self._spool is not None
        placed = self._layout.place(item)
        row = serialized(dict(placed.row), type(item))
        key = key_of(row, placed.kind.key)
        if key is None and self._outcome.shared:  # A shared queue may deliver a page twice.
            key = id_by_content(row)
        try:
            self._spool.add(placed.kind, key, placed.rank, cells_of(row, self._excel))
        except sqlite3.Error as error:
            self._stop(error)
        return item

    async def flush(self) -> None:
        if self._spool is not None:
            try:
                self._spool.flush()
            except sqlite3.Error as error:
                self._stop(error)
                raise

    async def publish(self, reason: str) -> None:
        if recorder := self._crawler.get_item_pipeline(RunRecorder):
            await recorder.conclude(reason)  # A suspect run must not replace the file.
        spool, self._spool = self._spool, None
        if spool is None:
            return
        if self._outcome.refusal:
            spool.close()
            return
        finished = reason == "finished"
        try:
            spool.flush()
            if not recorder and (rivalry := spool.items.rivalry()):
                self._outcome.note("keys", "\n".join(rivalry))
            # Of the workers that share a spool, the first to finish writes the file for all.
            with spool.locked():
                if (note := spool.fact("published")) is None:
                    cause = self._outcome.why_partial(OUTPUT_FAILED if self._broken else reason)
                    note = self._write_all(self.rows_to_write(spool), cause)
                    if finished:
                        spool.remember("published", note)
        except (OSError, sqlite3.Error, SetupError) as error:
            self._outcome.fail(
                f"Can't write the rows to {self._path.parent}: {error}. "
                "Any earlier file is untouched, and a rerun gets its pages from the cache."
            )
            spool.close()
            return
        if note:
            self._outcome.note("csv", str(note))
        spool.close(delete=finished)
        if finished and (shared := self._outcome.shared):  # Those of crawls that were reset.
            prefix = shared_path(self._crawler, shared, "")
            for leftover in prefix.parent.glob(f"{glob.escape(prefix.name)}*"):
                with suppress(OSError):
                    leftover.unlink()

    def rows_to_write(self, spool: Spool) -> Tables:
        """A good run that lost pages has their rows from the record too."""
        run = self._outcome.run
        if not run or not run.is_accepted or not any(t.kept for t in run.tables.values()):
            return spool
        with runs_file.reading(self._crawler.settings) as db:
            for kept in Rows(db, run).versions(only_kept=True):
                row = serialized(kept.row, self._layout.keys.classes.get(kept.kind, dict))
                kind = Kind(kept.table, kept.kind, ())
                spool.add(kind, kept.key, 0, cells_of(row, self._excel))
        spool.flush()
        return spool

    def _write_all(self, spool: Tables, why_partial: str) -> str:
        """Return the lines for the summary."""
        if not (tables := spool.tables()):
            untouched = f" {self._path} is unchanged." if self._path.exists() else ""
            return "" if self._outcome.shared else f"No rows were written.{untouched}"
        has_table_per_class = self._layout.keys.has_table_per_class
        if has_table_per_class and not why_partial and not self._layout.append_only:
            # The file of a class that has no item today must not keep its earlier rows.
            known = [*self._layout.keys.columns, *getattr(self._outcome.run, "tables", ())]
            tables = dict.fromkeys(known, 0) | tables
        lines = [self._write(spool, *pair, why_partial) for pair in tables.items()]
        if has_table_per_class and MAIN_TABLE not in tables and self._path.exists():
            lines.append(f"{self._path} is from an earlier crawl, and is no longer written.")
        return "\n".join(filter(None, lines))

    def _write(self, spool: Tables, table: str, number: int, why_partial: str) -> str:
        path = output_path(self._crawler, ".csv", table)
        columns = spool.columns(table) or self._layout.keys.columns.get(table) or header_of(path)
        if not columns and not number:
            return ""
        partial = path.with_suffix(".partial.csv")
        untouched = f" {path} is unchanged." if path.exists() else ""
        rows, target = count(number, "row"), partial if why_partial else path
        written = target.with_name(f"{target.stem}.{uuid.uuid4().hex[:8]}.csv")
        hidden = written.with_name(f".{written.name}.tmp")
        try:
            write_csv(hidden, columns, (cells for _, cells in spool.rows(table)), excel=self._excel)
        except BaseException:
            hidden.unlink(missing_ok=True)
            raise
        try:
            hidden.replace(target)
        except OSError as error:  # On Windows, because a spreadsheet has it open.
            hidden.replace(written)
            self._outcome.fail(f"Can't replace {target} ({error.strerror}).")
            return f"Output: {written} ({rows}), as {target.name} could not be replaced."
        if why_partial:
            return f"Partial output: {partial} ({rows}), since {why_partial}.{untouched}"
        with suppress(OSError):
            partial.unlink()
        return f"Output: {path} ({rows})"

    def _stop(self, error: sqlite3.Error) -> None:
        if not self._broken:
            self._broken = True
            abort(self._crawler, f"Can't keep the rows for {self._path}: {error}")
