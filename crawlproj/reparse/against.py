"""The rows that a reparse is compared with. Each source also writes an item as it would hold it."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exporters import JsonLinesItemExporter

from crawlproj.pipelines.cells import cell, nested_items, serialized_row, unguarded
from crawlproj.reparse.options import options_of
from crawlproj.reparse.spreadsheet import Sheet, readings
from crawlproj.run import rows
from crawlproj.run.record.runs import Run
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables.layout import layout_of
from crawlproj.run.tables.reading import Rows
from crawlproj.run.tables.values import without
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError

_JSON_LINES = (".jsonl", ".jl", ".jsonlines", ".ndjson")


class Source:
    def __init__(self, name: object) -> None:
        self.name = str(name)
        self.ignored: list[str] = []  # Columns that somebody has added. `rows` finds them.
        self.has_more = False  # Whether it has rows of earlier windows too.

    def row_of(self, item: Any) -> Row:
        raise NotImplementedError

    def rows(self, fields: Collection[str]) -> Iterator[Row]:
        """`fields` are those of the new rows."""
        raise NotImplementedError

    def steady(self, row: Row, volatile: Collection[str]) -> Row:
        return without(row, volatile)

    def text(self, value: Any) -> str:
        return cell(value, excel=False)

    def forms(self, value: Any, *, is_old: bool) -> list[str]:
        """Two values are the same if they share a form."""
        return [json.dumps(value, sort_keys=True)]


class CsvSource(Source):
    def __init__(self, paths: list[Path], *, is_exact: bool, known: Collection[str]) -> None:
        """`known` are fields that the spider used to give. Their columns are no additions."""
        super().__init__(", ".join(map(str, paths)))
        self._paths, self._is_exact, self._known = paths, is_exact, known
        self._decimal_comma = False

    def row_of(self, item: Any) -> Row:
        def text(value: Any) -> str:
            return unguarded(cell(value, excel=False))

        row = rows.plain(serialized_row(item))
        return {
            # Our CSV joins a list with bars. Scrapy's joins texts with commas, and prints the rest.
            name: [text(v), ",".join(map(text, v)), str(v)] if v and type(v) is list else text(v)
            for name, v in row.items()
        }

    def rows(self, fields: Collection[str]) -> Iterator[Row]:
        for path in self._paths:
            yield from self._rows_in(path, fields)

    def steady(self, row: Row, volatile: Collection[str]) -> Row:
        row = {name: value for name, value in row.items() if name not in volatile}
        for name in row.keys() & {path.partition(".")[0] for path in volatile}:
            with suppress(ValueError):
                nested = without({name: nested_items(self.text(row[name]))}, volatile)
                row[name] = cell(nested[name], excel=False)
        return row

    def _rows_in(self, path: Path, fields: Collection[str]) -> Iterator[Row]:
        with _explained(path, "a CSV in UTF-8"):
            # With several files, one may be of a class that has no item now.
            sheet = Sheet(path, [*fields, *self._known] if len(self._paths) > 1 else fields)
            self._decimal_comma = sheet.delimiter != ","
            if not self._is_exact:
                self.ignored = [
                    n for n in sheet.columns if n not in fields and n not in self._known
                ]
            for row in sheet.rows():
                if kept := {name: text for name, text in row.items() if name not in self.ignored}:
                    yield kept

    def text(self, value: Any) -> str:
        return str(value[0] if isinstance(value, list) else value or "")

    def forms(self, value: Any, *, is_old: bool) -> list[str]:
        texts = value if isinstance(value, list) else [value or ""]
        if self._is_exact:
            return texts[:1]
        comma = is_old and self._decimal_comma
        return [
            reading for text in texts for reading in readings(text, decimal_comma=comma)
        ] + texts


class JsonSource(Source):
    def __init__(self, path: Path, crawler: Crawler) -> None:
        super().__init__(path)
        self._path, self._written = path, io.BytesIO()
        fields = crawler.settings.getdictorlist("FEED_EXPORT_FIELDS") or None
        self._exporter = JsonLinesItemExporter(self._written, fields_to_export=fields)

    def row_of(self, item: Any) -> Row:
        self._written.seek(0)
        self._written.truncate()
        self._exporter.export_item(item)
        return dict(json.loads(self._written.getvalue()))

    def rows(self, fields: Collection[str]) -> Iterator[Row]:
        with _explained(self._path, "JSON in UTF-8"), self._path.open(encoding="utf-8-sig") as file:
            if self._path.suffix.lower() == ".json":
                found = json.load(file)
                values = enumerate(found if isinstance(found, list) else [None], 1)
            else:
                values = enumerate(map(_json_or_text, file), 1)
            for number, value in values:
                if isinstance(value, dict):
                    yield value
                elif value != "":
                    raise SetupError(f"{self._path}: row {number} is not a JSON object")


class RunSource(Source):
    def __init__(self, run: Run, crawler: Crawler) -> None:
        super().__init__(f"run {run.number}")
        self._run, self._settings = run, crawler.settings
        self.has_more = run.append_only

    def row_of(self, item: Any) -> Row:
        row = json.loads(rows.to_json(rows.row_of(item)))
        return {name: value if is_filled(value) else None for name, value in row.items()}

    def rows(self, fields: Collection[str]) -> Iterator[Row]:
        with runs_file.reading(self._settings) as db:
            yield from (self.row_of(each.row) for each in Rows(db, self._run).versions())


def source_for(crawler: Crawler) -> Source:
    """The file that is named, or else the last CSV, or else the last good run's rows on record."""
    options = options_of(crawler)
    good = [run for run in options.runs if run.result == "good"]
    keys = layout_of(crawler).keys
    tables = [*keys.declared(), *(good[-1].tables if good and keys.has_table_per_class else ())]
    paths = [rows.todays_path(crawler, ".csv", table) for table in dict.fromkeys(tables)]
    paths = [options.against] if options.against else [*filter(Path.exists, paths)] or paths[:1]
    path = paths[0]
    if good and not options.against and not path.exists():
        return RunSource(good[-1], crawler)
    with _explained(path, "readable"):
        path.open("rb").close()
    if path.suffix.lower() in (*_JSON_LINES, ".json"):
        return JsonSource(path, crawler)
    return CsvSource(paths, is_exact=not options.against, known=good[-1].fields if good else ())


def _json_or_text(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return line.strip()


@contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = "CSV" if path.suffix.lower() == ".csv" else "rows"
        raise SetupError(f"No {name} to compare with: {path}: {error.strerror}") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise SetupError(f"{path} is not {kind}: {error}") from None
