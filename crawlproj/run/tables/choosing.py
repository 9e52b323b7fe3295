"""Chooses among a table's rows, and puts them in order."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables.amounts import readings

_DIGIT = re.compile("[0-9]")


class RowQuery(NamedTuple):
    """Its defaults choose every row, in the order of the keys."""

    text: str = ""  # In any case, and with any kind of white space.
    field: str = ""  # The one that must have the text. Any will do if it is empty.
    sort: str = ""
    is_descending: bool = False
    entry: bytes | None = None  # The cache key of the page that the rows came from.
    key: str | None = None
    kind: str | None = None  # The item class.

    def may_match(self, stored: str) -> bool:
        """A quick test of a row's JSON, which has most words as they are."""
        folded = stored.casefold()
        return all(word in folded for word in re.findall(r"\w+", self.text.casefold()))

    def matches(self, row: Row) -> bool:
        wanted = _folded(self.text)
        values = _leaves(row.get(self.field) if self.field else row)
        return not wanted or any(wanted in _folded(str(value)) for value in values)

    def in_order(self, values: dict[int, object]) -> list[int]:
        """Of rows' ids with their values in `sort`. Empty ones come last either way.

        If all the values with a digit are amounts of one unit, they sort as such, before the rest.
        """
        filled = {number: value for number, value in values.items() if is_filled(value)}
        ranks = {number: _rank(value) for number, value in filled.items()}
        amounts = {n: v for n, v in filled.items() if _DIGIT.search(str(v))}
        if ways := readings(list(amounts.values())):
            # A mark before three digits is more often one between thousands.
            ranks |= {n: _rank(v) for n, v in zip(amounts, max(ways, key=_size), strict=True)}
        ids = sorted(ranks, key=ranks.__getitem__, reverse=self.is_descending)
        return ids + [number for number in values if number not in filled]


def _size(numbers: Iterable[float]) -> float:
    return sum(map(abs, numbers))


def _rank(value: object) -> tuple[int, float, str]:
    return (0, value, "") if isinstance(value, int | float) else (1, 0, str(value).casefold())


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _leaves(element)
    elif value is not None:
        yield value
