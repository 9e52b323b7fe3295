"""Writes rows from the record of runs to a file."""

import importlib.util
import uuid
from pathlib import Path

from crawlproj.pipelines.cells import cells_of
from crawlproj.pipelines.csv_file import write_csv
from crawlproj.run.parquet import ParquetExporter
from crawlproj.run.tables.reading import Rows
from crawlproj.run.tables.values import valid_json
from crawlproj.utils.errors import SetupError

_FORMATS = ("csv", "jsonl", "jsonlines", "jl", "json", "parquet")


def read_target(text: str) -> tuple[Path, str]:
    """`FILE` or `FILE:FORMAT`, as for Scrapy's `-O`."""
    name, _, kind = text.rpartition(":")
    if not name or kind not in _FORMATS:
        name, kind = text, Path(text).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise SetupError(f"-O {text}: the file must end with .csv, .jsonl, .json or .parquet")
    if kind == "parquet" and not importlib.util.find_spec("pyarrow"):
        raise SetupError('Parquet needs pyarrow: pip install "crawlproj[parquet]"')
    return Path(name).expanduser(), kind


def export(rows: Rows, path: Path, kind: str, *, excel: bool) -> None:
    """An earlier file is replaced only by a whole one."""
    hidden = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if kind == "csv":
                cells = (cells_of(row, excel) for row in rows)
                write_csv(hidden, rows.columns(), cells, excel=excel)
            elif kind == "parquet":
                _write_parquet(rows, hidden)
            else:
                _write_json(rows, hidden, as_array=kind == "json")
            hidden.replace(path)
        finally:
            hidden.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}") from None


def _write_parquet(rows: Rows, path: Path) -> None:
    with path.open("wb") as file:
        exporter = ParquetExporter(file, time_columns=rows.time_columns)
        empty = dict.fromkeys(rows.columns())
        for row in rows:
            exporter.export_item(empty | row)
        exporter.finish_exporting()


def _write_json(rows: Rows, path: Path, *, as_array: bool) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        lines = (valid_json(row, ensure_ascii=False) for row in rows)
        if as_array:
            file.write("[")
            file.writelines(f"{',' if n else ''}\n{line}" for n, line in enumerate(lines))
            file.write("\n]\n")
        else:
            file.writelines(f"{line}\n" for line in lines)
