"""Writes a CSV file."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from crawlproj.pipelines.cells import cell, unguarded


def write_csv(
    path: Path, columns: Sequence[str], rows: Iterable[dict[str, str]], *, excel: bool
) -> None:
    encoding = "utf-8-sig" if excel else "utf-8"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([cell(name, excel) for name in columns])
        writer.writerows(map(cells.get, columns) for cells in rows)
        file.flush()
        os.fsync(file.fileno())


def header_of(path: Path) -> list[str]:
    """Empty if there is no such file."""
    if not path.is_file():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return [unguarded(name) for name in next(csv.reader(file), [])]
