"""Says which page a row came from in a run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from crawlproj.utils.runs_file import checked

COLUMNS = ("first_run", "url", "entry", "moved_in", "moved_url", "moved_entry")


class Source(NamedTuple):
    run: int
    url: str
    entry: bytes | None  # The page's key in the cache.


def source_in(number: int, cells: Sequence[Any]) -> Source:
    """Of a row's `COLUMNS`. Only its first page and its last are on record.

    So for a run before its last move, this gives the first page, in the first run.
    """
    first_run, url, entry, moved_in, *moved = cells
    if checked(moved_in, int | None) is not None:
        number, (url, entry) = (number, moved) if number >= moved_in else (first_run, (url, entry))
    return Source(checked(number, int), checked(url, str), checked(entry, bytes | None))
