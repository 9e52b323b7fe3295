"""A page's versions, and the differences between two of them."""

import difflib
import hashlib
import re
from typing import Literal, NamedTuple

from crawlproj.cache import visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.page import entries_at, find_page
from crawlproj.cache.query.question import Question
from crawlproj.cache.storage.timeline import Timeline

_LONG_LINE = 300


class Version(NamedTuple):
    number: int  # From 1, for the oldest that is kept.
    info: Info
    # Against the version before. `source` means that a reader would see no difference.
    change: Literal["first", "text", "source", "damaged"]


async def timeline_of(catalog: Catalog, question: Question) -> Timeline | None:
    """Even that of a page whose current copy is damaged."""
    try:
        found = await find_page(catalog, question)
    except CacheDamaged:
        if not question.is_bare or not (infos := await entries_at(catalog, question)):
            raise
        return await catalog.storage.timeline(infos[0].ref)
    if found:
        return await catalog.storage.timeline(found.ref)
    infos = await entries_at(catalog, question) if question.is_bare else []
    return await catalog.storage.timeline(infos[0].ref) if infos else None


def oldest_first(timeline: Timeline) -> list[Info]:
    earlier = sorted([*timeline.earlier, *timeline.stranded], key=lambda info: info.stored)
    return [*earlier, timeline.top] if timeline.top else earlier


async def versions_of(timeline: Timeline, first: int = 1, last: int | None = None) -> list[Version]:
    """Those from the number `first` to `last`. Only they and the one before them are read."""
    versions, before, start = [], None, max(first - 1, 1)
    for number, info in enumerate(oldest_first(timeline)[start - 1 : last], start):
        try:
            look = visible.look_of(await timeline.read(info))
        except CacheDamaged:
            versions.append(Version(number, info, "damaged"))
            continue
        versions.append(
            Version(number, info, "first" if not before else "source" if look == before else "text")
        )
        before = look
    return versions[first - start :]


def lines_of(entry: Entry, *, source: bool = False) -> list[str]:
    """What a diff compares. That includes a status or a redirect, which the body may not show."""
    head = [f"(HTTP {entry.status})"] if entry.status != 200 else []
    shown = (pair for pair in entry.telling_headers() if source or pair[0] == "Location")
    head += [f"({name}: {value})" for name, value in shown]
    if (text := visible.source_text(entry)) is None:
        name = hashlib.sha256(entry.body).hexdigest()[:12]
        return [*head, f"({len(entry.body):,} bytes that are not text, with the SHA-256 {name}...)"]
    if not source:
        return head + (visible.visible_lines(entry) or [])
    # A minified page is one line, in which nobody could find the change.
    parts = (re.split("(?<=>)(?=<)", n) if len(n) > _LONG_LINE else [n] for n in text.splitlines())
    return head + [part for line in parts for part in line]


def difference(old: Entry, new: Entry, *, source: bool = False) -> list[str]:
    """The lines of a unified diff, without its two headings."""
    before, after = (lines_of(entry, source=source) for entry in (old, new))
    return list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]
