"""A page's versions, and the differences between two of them."""

import hashlib
import re
from itertools import chain
from typing import Literal, NamedTuple

from crawlproj.cache import visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.lines import unified
from crawlproj.cache.query.page import entries_at, find_page
from crawlproj.cache.query.question import Question
from crawlproj.cache.storage.timeline import Timeline

_LONG_LINE = 300


class NumberedVersion(NamedTuple):
    number: int  # From 1, for the oldest that is kept.
    info: Info
    # Against the version before. `source` means that a reader would see no difference.
    change: Literal["first", "text", "source", "damaged"]


async def timeline_of(catalog: Catalog, question: Question) -> Timeline | None:
    """Even that of a page whose current copy is damaged."""
    damage = None
    try:
        if found := await find_page(catalog, question):
            return await catalog.storage.timeline(found.ref)
    except CacheDamaged as error:
        damage = error
    if question.is_bare and (infos := await entries_at(catalog, question)):
        return await catalog.storage.timeline(infos[0].ref)
    if damage:
        raise damage
    return None


def oldest_first(timeline: Timeline) -> list[Info]:
    earlier = sorted([*timeline.earlier, *timeline.stranded], key=lambda info: info.stored)
    return [*earlier, timeline.top] if timeline.top else earlier


async def versions_of(
    timeline: Timeline, first: int = 1, last: int | None = None
) -> list[NumberedVersion]:
    """Those from the number `first` to `last`. Only they and the one before them are read."""
    versions, before, start = [], None, max(first - 1, 1)
    for number, info in enumerate(oldest_first(timeline)[start - 1 : last], start):
        try:
            look = visible.look_of(await timeline.read(info))
        except CacheDamaged:
            versions.append(NumberedVersion(number, info, "damaged"))
            continue
        versions.append(
            NumberedVersion(
                number, info, "first" if not before else "source" if look == before else "text"
            )
        )
        before = look
    return versions[first - start :]


def lines_to_compare(old: Entry, new: Entry, *, source: bool) -> tuple[list[str], list[str]]:
    """Long lines of source are split at their tags, since a minified page is a single line."""
    before, after = _lines_of(old, source=source), _lines_of(new, source=source)
    if not source:
        return before, after
    changed = set(before) ^ set(after)
    long = {line for line in (*before, *after) if len(line) > _LONG_LINE}
    # A line that has just become long must be split on both sides.
    to_split = long | changed if long & changed else long

    def split(lines: list[str]) -> list[str]:
        parts = (re.split("(?<=>)(?=<)", n) if n in to_split else [n] for n in lines)
        return list(chain.from_iterable(parts))

    return split(before), split(after)


def _lines_of(entry: Entry, *, source: bool) -> list[str]:
    """They include a status or a redirect, which the body may not show."""
    head = [f"(HTTP {entry.status})"] if entry.status != 200 else []
    shown = (pair for pair in entry.telling_headers() if source or pair[0] == "Location")
    head += [f"({name}: {visible.header_text(value)})" for name, value in shown]
    if not source and not entry.header("Location") and (target := visible.redirect_of(entry)):
        head.append(f"(Refresh: {target})")
    if (text := visible.source_text(entry)) is None:
        name = hashlib.sha256(entry.body).hexdigest()[:12]
        return [*head, f"({len(entry.body):,} bytes that are not text, with the SHA-256 {name}...)"]
    return head + (text.splitlines() if source else visible.visible_lines(entry) or [])


def difference(old: Entry, new: Entry, *, source: bool = False, longest: int = 0) -> list[str]:
    """The lines of a unified diff, without its two headings. See `unified` for `longest`."""
    before, after = lines_to_compare(old, new, source=source)
    return list(unified(before, after, 2, longest))
