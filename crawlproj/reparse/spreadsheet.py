"""Reads a CSV that may have been through a spreadsheet."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date
from decimal import MAX_PREC, Context, Decimal
from itertools import islice
from pathlib import Path

from crawlproj.pipelines.cells import unguarded
from crawlproj.utils.errors import SetupError

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_EXACT = Context(prec=MAX_PREC)
_GROUPS = "[{} '’\xa0\u202f]"
_NUMBERS = {
    point: re.compile(
        rf"[-+−]?(\d{{1,3}}({_GROUPS.format(group)}\d{{3}})+|\d+)(\{point}\d*)?([eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for point, group in ((".", ","), (",", "."))
}
_ISO_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)([ T]0?0:00(:00)?)?", re.ASCII)
_OTHER_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)", re.ASCII)
_NAMED_DATE = re.compile(r"(\d\d?)[- ]([A-Za-z]{3})[a-z]*[- ](\d{4}|\d\d)", re.ASCII)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"


class Sheet:
    """Its header is the first of its lines that names the most of `fields`."""

    def __init__(self, path: Path, fields: Collection[str]) -> None:
        csv.field_size_limit(2**31 - 1)
        self._path, known = path, {_plain(name): name for name in fields}
        best, self.columns, self._start, self.delimiter = 0, [], 0, ","
        for delimiter in _DELIMITERS:
            for number, (_, row) in enumerate(islice(self._lines(delimiter), _TITLE_LINES)):
                names = [unguarded(text) for text in row]
                names = [n if n in fields else known.get(_plain(n), n.strip()) for n in names]
                if (score := len(set(names) & set(fields))) > best:
                    best, self.columns, self._start, self.delimiter = (
                        score,
                        names,
                        number,
                        delimiter,
                    )
        if not best:
            raise SetupError(f"No line of {path} names a field, such as {next(iter(fields))!r}")
        if twice := [name for name in fields if self.columns.count(name) > 1]:
            raise SetupError(f"{path} has two columns named {twice[0]!r}")

    def rows(self) -> Iterator[dict[str, str]]:
        for line, row in islice(self._lines(self.delimiter), self._start + 1, None):
            if any(row[len(self.columns) :]):
                raise SetupError(f"{self._path}, line {line}: too many cells")
            if any(map(str.strip, row)):
                yield {name: unguarded(t) for name, t in zip(self.columns, row, strict=False) if t}

    def _lines(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter)
            yield from ((reader.line_num, row) for row in reader)


def readings(text: str, *, decimal_comma: bool = False) -> list[str]:
    """What a cell may have said before a spreadsheet wrote it in its own way. Likeliest first."""
    text = unicodedata.normalize("NFKC", text).strip()
    number = text.strip("$€£¥ ")
    found: list[str] = []
    for point in ",." if decimal_comma else ".,":
        if _NUMBERS[point].fullmatch(number) and (decimal_comma or not found):
            digits = re.sub(rf"[^-+\deE{point}]", "", number.replace("−", "-")).replace(",", ".")
            found.append(f"{Decimal(digits).normalize(_EXACT):f}")
    if match := _ISO_DATE.fullmatch(text):
        found += _dates([(match[1], match[2], match[3])])
    elif match := _OTHER_DATE.fullmatch(text):
        year = match[3].rjust(4, "#").replace("##", "20")
        found += _dates([(year, match[2], match[1]), (year, match[1], match[2])])
    elif match := _NAMED_DATE.fullmatch(text):
        month = _MONTHS.find(match[2].lower()) // 4 + 1
        found += _dates([(match[3].rjust(4, "#").replace("##", "20"), str(month), match[1])])
    elif text.lower() in ("true", "false"):
        found.append(text.lower())
    return found or [text.replace("\r\n", "\n")]


def _dates(candidates: list[tuple[str, str, str]]) -> Iterator[str]:
    for year, month, day in candidates:
        with suppress(ValueError):
            # As the number that a spreadsheet keeps, and shows if the cell loses its format.
            yield str((date(int(year), int(month), int(day)) - date(1899, 12, 30)).days)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()
