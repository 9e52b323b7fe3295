"""Reads the filled cells of an .xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

_LARGEST_WORKBOOK = 200_000_000
_LARGEST_MERGE = 10_000  # In cells.
# One is left if the next has no address, and so counts from it.
_EMPTY_CELL = re.compile(rb"<c r=[^<>]*(?:/>|></c>)(?!\s*<c(?! r=))")
_EMPTY_ROW = re.compile(rb"<row r=[^<>]*(?:/>|></row>)(?!\s*<row(?! r=))")
_MERGE = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"\s*/>')


class Cell(NamedTuple):
    text: str = ""
    link: str = ""


Row = tuple[int, list[Cell]]  # With its number.


def read_sheets(data: bytes) -> dict[str, list[Row]]:
    """By name, starting with the one that was open when the workbook was saved."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):
        if sum(part.file_size for part in archive.infolist()) > _LARGEST_WORKBOOK:
            raise ValueError("it unpacks to more than 200 MB")
        lean = _without_empty_cells(archive)
        book = load_workbook(io.BytesIO(lean), data_only=True)
        typed = load_workbook(io.BytesIO(lean), read_only=True)
        sheets = sorted(book.worksheets, key=lambda sheet: sheet is not book.active)
        return {sheet.title: list(_filled_rows(sheet, typed[sheet.title])) for sheet in sheets}


def _without_empty_cells(archive: zipfile.ZipFile) -> bytes:
    """openpyxl would make an object for each one that is formatted or merged."""
    with zipfile.ZipFile(lean := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            part = archive.read(name)
            if name.startswith("xl/worksheets/"):
                part = _MERGE.sub(_if_small, _EMPTY_ROW.sub(b"", _EMPTY_CELL.sub(b"", part)))
            copy.writestr(name, part)
    return lean.getvalue()


def _if_small(merge: re.Match[bytes]) -> bytes:
    from openpyxl.worksheet.cell_range import CellRange

    size = CellRange(merge[1].decode()).size
    return merge[0] if size["rows"] * size["columns"] <= _LARGEST_MERGE else b""


def _filled_rows(sheet: Any, typed: Any) -> Iterator[Row]:
    """`typed` has the formulas, and streams: `sheet.rows` would make a cell for every empty one."""
    typed.reset_dimensions()
    for number, row in enumerate(typed.iter_rows(values_only=True), 1):
        if any(row):
            cells = enumerate(row, 1)
            yield number, [_read(sheet.cell(number, n), str(c)) if c else Cell() for n, c in cells]


def _read(cell: Any, formula: str) -> Cell:
    if linked := re.match(r'(?i)=HYPERLINK\("([^"]+)"[,;)]', formula):
        return Cell(linked[1])
    return Cell(str(cell.value or "").strip(), getattr(cell.hyperlink, "target", None) or "")
