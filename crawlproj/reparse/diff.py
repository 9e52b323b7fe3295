"""Compares the rows of a reparse with those of the last CSV."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from scrapy.crawler import Crawler

from crawlproj.cli.output import JsonArray
from crawlproj.pipelines.cells import cell, unguarded
from crawlproj.pipelines.spool import Spool
from crawlproj.reparse.runner import OPTIONS
from crawlproj.run.outcome import Tally, outcome_of
from crawlproj.run.rows import key_field, output_path, row_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import count, printable

Cells = dict[str, str]
_SHOWN_CHANGES = 5
_SHOWN_LENGTH = 60


class Change(NamedTuple):
    key: str
    field: str
    old: str
    new: str


class DiffPipeline:
    """Keeps both sets of rows in temporary files, so that memory stays flat."""

    def __init__(self, crawler: Crawler) -> None:
        self._outcome = outcome_of(crawler)
        self._path: Path = crawler.settings[OPTIONS].against or output_path(crawler, ".csv")
        self._key = key_field(crawler)
        self._old, self._new = Spool(None), Spool(None)
        try:
            self._read_old()
        except OSError as error:
            raise SetupError(f"No CSV to compare with: {self._path}: {error.strerror}") from None
        except (UnicodeError, csv.Error) as error:
            raise SetupError(f"{self._path} is not a CSV in UTF-8: {error}") from None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        self._add(self._new, {name: cell(value, False) for name, value in row_of(item).items()})
        return item

    def print_json(self) -> None:
        for opening, values in (
            ('{"added": ', (key for key, old, _ in self._pairs() if old is None)),
            (', "gone": ', (key for key, _, new in self._pairs() if new is None)),
            (', "changed": ', (change._asdict() for change in self._changes())),
        ):
            print(opening, end="")
            array = JsonArray()
            for value in values:
                array.add(value)
            array.close(end="")
        print("}")

    def print_text(self) -> None:
        added, gone, changed = Tally(), Tally(), 0
        for key, old, new in self._pairs():
            if old is None or new is None:
                (added if old is None else gone).add(key)
            elif old != new:
                changed += 1
        fields: defaultdict[str, Tally] = defaultdict(Tally)
        for key, field, before, after in self._changes():
            fields[field].add(f"{key}: {_short(before)} -> {_short(after)}")
        print(
            printable(f"Against {self._path}: {count(added.count, 'row')} added, ")
            + f"{gone.count:,} gone, {changed:,} changed"
        )
        if self._outcome.narrowed:
            print("Rows that are gone are not shown, since the filters chose only some pages.")
        sections = {"added": added, "gone": gone}
        sections |= {f"{field} changed": tally for field, tally in fields.items()}
        for title, tally in sections.items():
            if tally.count:
                shown = tally.examples[:_SHOWN_CHANGES]
                print(printable(f"{title}: {count(tally.count, 'row')}"))
                print(*(printable(f"  {example}") for example in shown), sep="\n")
                if tally.count > len(shown):
                    print(f"  and {tally.count - len(shown):,} more (--json lists them all)")

    def _read_old(self) -> None:
        csv.field_size_limit(2**31 - 1)
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            first = file.readline()
            file.seek(0)
            reader = csv.reader(file, delimiter=max(",;\t", key=first.count))
            header = [unguarded(name) for name in next(reader, [])]
            self._key = self._key or next((name for name in ("url", "id") if name in header), None)
            if self._key and self._key not in header:
                raise SetupError(f"The first line of {self._path} names no column {self._key!r}")
            for row in filter(any, reader):
                if any(row[len(header) :]):
                    raise SetupError(f"{self._path}, line {reader.line_num}: too many cells")
                self._add(self._old, dict(zip(header, row, strict=False)))

    def _add(self, spool: Spool, cells: Cells) -> None:
        cells = {name: unguarded(text) for name, text in cells.items() if text}
        key = cells.get(self._key or "")
        if not key:  # Such a row can only be added or gone.
            text = json.dumps(cells, sort_keys=True, ensure_ascii=False)
            key = f"{_short(text)} #{hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}"
        spool.add(key, cells)

    def _pairs(self) -> Iterator[tuple[str, Cells | None, Cells | None]]:
        """Merge the two spools, which are both in the order of their keys."""
        self._old.flush()
        self._new.flush()
        olds, news = self._old.rows(), self._new.rows()
        old, new = next(olds, None), next(news, None)
        while old or new:
            key = min(str(row[0]) for row in (old, new) if row)
            before = old[1] if old and old[0] == key else None
            after = new[1] if new and new[0] == key else None
            if after is not None or not self._outcome.narrowed:
                yield key, before, after
            old = old if before is None else next(olds, None)
            new = new if after is None else next(news, None)

    def _changes(self) -> Iterator[Change]:
        for key, old, new in self._pairs():
            if old is not None and new is not None and old != new:
                for field in new | old:
                    if old.get(field) != new.get(field):
                        yield Change(key, field, old.get(field, ""), new.get(field, ""))


def _short(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")
