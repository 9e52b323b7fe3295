"""Searches the decoded pages."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from crawlproj.cache import visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter

_AROUND = 60
_LONGEST_MATCH = 200


class Match(NamedTuple):
    line: int
    before: str
    found: str
    after: str

    @property
    def excerpt(self) -> str:
        return (self.before + self.found + self.after).strip()


async def stored_pages(
    catalog: Catalog, chosen: Filter, *, all_versions: bool = False
) -> AsyncIterator[tuple[Info, Entry | CacheDamaged]]:
    if all_versions:
        async for pair in catalog.versions(chosen):
            yield pair
        return
    async for batch in catalog.entries(chosen):
        for info, entry in batch:
            if isinstance(entry, CacheDamaged) or not entry.ended:
                yield info, entry


def matches_in(entry: Entry, pattern: re.Pattern[str], *, as_seen: bool = False) -> Iterator[Match]:
    """Each match with its surroundings, other than those that an earlier excerpt shows."""
    lines = visible.visible_lines(entry) if as_seen else None
    text = "\n".join(lines) if lines is not None else visible.source_text(entry) or ""
    line, counted, shown = 1, 0, 0
    for match in pattern.finditer(text):
        start, end = match.start(), min(match.end(), match.start() + _LONGEST_MATCH)
        if shown and end <= shown:
            continue
        line, counted = line + text.count("\n", counted, start), start
        before = text[max(start - _AROUND, 0) : start].rpartition("\n")[2]
        after = text[end : end + _AROUND].partition("\n")[0]
        shown = end + len(after)
        yield Match(line, before, text[start:end], after)
