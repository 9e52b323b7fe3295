"""Searches the decoded pages."""

import re
from collections.abc import AsyncIterator, Iterator
from functools import cache
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote

from crawlproj.cache import visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter

_AROUND = 60
_LONGEST_MATCH = 200
_SPACE_OR_ESCAPE = re.compile(r"(?P<space>(?:\\?\s)+)|\\.")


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


def pattern_for_text(text: str) -> re.Pattern[str]:
    """Finds text as a reader would copy it: in any case, white space and hyphenation."""
    words = ("\N{SOFT HYPHEN}?".join(map(re.escape, word)) for word in text.split())
    return re.compile(r"(?:\s|&nbsp;|&#160;)+".join(words), re.IGNORECASE)


def pattern_for_url(text: str) -> re.Pattern[str]:
    """Finds a part of a URL, also as a browser shows it."""
    return re.compile("|".join(map(re.escape, [text, quote(text, punctuation)])), re.IGNORECASE)


def matches_in(entry: Entry, pattern: re.Pattern[str], *, as_seen: bool = False) -> Iterator[Match]:
    """Each match with its surroundings, other than those that an earlier excerpt shows."""
    lines = visible.visible_lines(entry) if as_seen else None
    text = "\n".join(lines) if lines is not None else visible.source_text(entry) or ""
    if as_seen and entry.kind in ("html", "xml") and not visible.is_json(entry):
        pattern = _with_single_spaces(pattern)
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


@cache
def _with_single_spaces(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """The visible text of markup has one space for any run of white space."""
    if pattern.flags & re.VERBOSE:
        return pattern
    source = _SPACE_OR_ESCAPE.sub(lambda m: " " if m["space"] else m[0], pattern.pattern)
    return re.compile(source, pattern.flags)
