"""`cache history`, `cache diff` and `cache grep`."""

import re
from dataclasses import replace
from typing import Any

from crawlproj.cache.entry import Info, short_id
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.history import difference, oldest_first, timeline_of, versions_of
from crawlproj.cache.query.page import failure_beside
from crawlproj.cache.query.search import matches_in, stored_pages
from crawlproj.cache.query.variants import describe_variant
from crawlproj.cache.storage.timeline import Timeline
from crawlproj.cli.context import Context
from crawlproj.cli.output import JsonArray, table
from crawlproj.cli.page import not_stored, question_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_when
from crawlproj.utils.terminal import say
from crawlproj.utils.text import count, printable, size
from crawlproj.utils.times import timestamp

_LONGEST_LINE = 1000
_CHANGES = {"first": "", "text": "text changed", "source": "same text", "damaged": "damaged"}


async def history(context: Context) -> int:
    """List a page's versions, and mark those whose visible text changed"""
    versions = await versions_of(await _timeline(context))
    if context.opts.json:
        array = JsonArray()
        for number, info, change in versions:
            more = {"text_changed": change == "text", "damaged": change == "damaged"}
            array.add(_described(number, info) | more)
        array.close()
        return 0
    rows = [
        [
            *map(str, (number, timestamp(i.stored), timestamp(i.validated), i.status)),
            _CHANGES[change],
            size(i.raw_size),
        ]
        for number, i, change in versions
    ]
    headings = ["version", "first seen", "last seen", "status", "change", "size"]
    context.print(*table(headings, rows, text_columns=5))
    return 0


async def diff(context: Context) -> int:
    """Compare two versions of a page, by default the last two"""
    opts, timeline = context.opts, await _timeline(context)
    infos, numbers = oldest_first(timeline), opts.versions
    if len(numbers) > 2 or (numbers and (opts.since or opts.until)):
        raise SetupError("Give one or two version numbers, or else --since and --until.")
    if wrong := [number for number in numbers if not 1 <= number <= len(infos)]:
        raise SetupError(f"There is no version {wrong[0]}: the page has {len(infos)}.")
    new = numbers[1] if numbers[1:] else _number_at(context, timeline, "until") or len(infos)
    old = numbers[0] if numbers else _number_at(context, timeline, "since") or max(new - 1, 1)
    before, after = infos[old - 1], infos[new - 1]
    pair = await timeline.read(before), await timeline.read(after)
    lines = difference(*pair, source=opts.source, longest=0 if opts.json else _LONGEST_LINE)
    result = {"old": _described(old, before), "new": _described(new, after), "diff": lines}
    if lines:
        lines = [f"--- {_named(old, before)}", f"+++ {_named(new, after)}", *lines]
    elif old == new:
        lines = [f"There is nothing to compare: both are {_named(new, after)}."]
    else:
        what = "source." if opts.source else "visible text. --source compares their source."
        lines = [f"Versions {old} and {new} have the same {what}"]
    context.report(result, *lines)
    return 0


async def grep(context: Context) -> int:
    """Search the decoded pages, and exit with 1 if nothing matches"""
    opts, array, found, damaged = context.opts, JsonArray(), 0, 0
    pattern = re.compile(opts.pattern.pattern, re.MULTILINE | re.IGNORECASE * opts.ignore_case)
    pages = stored_pages(context.catalog, context.filter, all_versions=opts.all_versions)
    async for info, entry in pages:
        if isinstance(entry, CacheDamaged):
            damaged += 1
            continue
        place = f"{info.url} ({timestamp(entry.stored)})" if opts.all_versions else info.url
        for match in matches_in(entry, pattern, as_seen=opts.text):
            found += 1
            if opts.json:
                page = {"url": info.url, "key": info.key.hex(), "stored": timestamp(entry.stored)}
                array.add(page | {"line": match.line, "text": match.excerpt})
            else:
                context.print(place if opts.list else f"{place}:{match.line}: {match.excerpt}")
            if opts.list:
                break
    if opts.json:
        array.close()
    if damaged:
        say(f"{count(damaged, 'damaged page')} could not be searched. Run: scrapy cache verify")
    return int(not found)


async def _timeline(context: Context) -> Timeline:
    question = await question_of(context)
    timeline = await timeline_of(context.catalog, question)
    context.status.clear()
    if not timeline:
        raise await not_stored(context)
    if not timeline.current:
        if not oldest_first(timeline):
            raise CacheDamaged("the page's only version can't be read")
        say("The current copy is damaged, and is left out.")
    elif variant := describe_variant(replace(timeline.current, no_reuse="")):
        entry = f"{timeline.current.method} [{short_id(timeline.page.key)}] {variant}"
        say(printable(f"This is the entry {entry}. --entry chooses another."))
    failure = await failure_beside(context.catalog, question)
    if failure and failure.key != timeline.page.key:
        say(f"Its failures are kept apart: --entry {short_id(failure.key)} shows them.")
    return timeline


def _number_at(context: Context, timeline: Timeline, option: str) -> int | None:
    if (given := getattr(context.opts, option)) is None:
        return None
    when = read_when(context.catalog.project.settings, given, f"--{option}")
    if not (info := timeline.at(when)):
        raise SetupError(f"The page has no version as early as {timestamp(when)}.")
    return oldest_first(timeline).index(info) + 1


def _named(number: int, info: Info) -> str:
    return f"version {number}, first seen {timestamp(info.stored)}"


def _described(number: int, info: Info) -> dict[str, Any]:
    times = {"first_seen": timestamp(info.stored), "last_seen": timestamp(info.validated)}
    return {"version": number, **times, "status": info.status, "raw_bytes": info.raw_size}
