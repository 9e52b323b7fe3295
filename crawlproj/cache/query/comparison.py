"""Lays two versions of a page side by side."""

from itertools import zip_longest
from typing import NamedTuple

from crawlproj.cache.entry import Entry
from crawlproj.cache.query.history import lines_to_compare
from crawlproj.cache.query.lines import Line, hunks, marked

_CONTEXT = 3
_LONGEST_WHOLE = 1000


class Pair(NamedTuple):
    old: Line | None
    new: Line | None
    is_changed: bool


def side_by_side(old: Entry, new: Entry, *, source: bool = False) -> list[Pair | None]:
    """The lines that differ, with some around them. None stands for equal lines left out."""
    before, after = lines_to_compare(old, new, source=source)
    rows: list[Pair | None] = []
    for hunk in hunks(before, after, _CONTEXT):
        if rows:
            rows.append(None)
        for stretch in hunk:
            left, right = (before[n] for n in stretch.old), (after[n] for n in stretch.new)
            rows += (_pair(*two) for two in zip_longest(left, right))
    return rows


def _pair(old: str | None, new: str | None) -> Pair:
    if old is None or new is None or old == new:
        left, right = (None if line is None else [(line, False)] for line in (old, new))
        return Pair(left, right, old != new)
    return Pair(*marked(old, new, _LONGEST_WHOLE), is_changed=True)
