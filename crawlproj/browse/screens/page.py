"""One page: its versions, and the ways to look at one."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from markupsafe import Markup

from crawlproj.browse.screens.chosen import Chosen, chosen_page, in_run, named_version
from crawlproj.browse.snapshot import LARGEST, image_address, snapshot
from crawlproj.browse.visit import NotFound, Screen, Visit, link
from crawlproj.cache import visible
from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.comparison import side_by_side
from crawlproj.cache.query.explain import explain_page
from crawlproj.cache.query.history import difference, oldest_first, timeline_of, versions_of
from crawlproj.cache.query.page import failure_beside
from crawlproj.cache.query.question import Question
from crawlproj.cache.query.reasons import reasons_for
from crawlproj.cache.query.variants import describe_variant
from crawlproj.run.evidence import is_told_by_source, page_under
from crawlproj.run.record.runs import Run, last_run
from crawlproj.run.tables.choosing import RowQuery
from crawlproj.run.tables.reading import Rows, tables_from
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import redact

_TIMELINE = 12
_PART = 100_000  # Characters of text that are shown at once.
_COMPARED = 500  # Lines.
_DUMPED = 512  # Bytes.
_COOKIE = re.compile(r"set-cookie2?", re.IGNORECASE)


async def page(visit: Visit) -> Screen:
    chosen, tab = await chosen_page(visit), visit.text("tab") or "look"
    if tab not in _TABS:
        raise NotFound("There is no such view of a page.")
    catalog, timeline, total = chosen.catalog, chosen.timeline, len(chosen.infos)
    last = min(max(chosen.number + _TIMELINE // 2, _TIMELINE), total)
    question = Question(timeline.page.url, method=chosen.info.method, key=timeline.page.key.hex())

    async def content() -> dict[str, Any]:
        """The timeline still leads away from a damaged version."""
        try:
            return await _TABS[tab](visit, chosen)
        except CacheDamaged as error:
            return {"kind": "damaged", "cause": str(error)}

    async def reasons() -> list[str]:
        return reasons_for(await explain_page(catalog, question))

    failure = await failure_beside(catalog, Question(timeline.page.url))
    values = {
        "page": chosen,
        "tab": tab,
        "variant": describe_variant(timeline.current) if timeline.current else "",
        "failure": failure if failure and failure.key != timeline.page.key else None,
        "content": content,
        "reasons": reasons,
        "rows": partial(_rows_from, visit, chosen),
        "versions": partial(versions_of, timeline, max(last - _TIMELINE + 1, 1), last),
    }
    return Screen("page.html", values)


async def frame(visit: Visit) -> Screen:
    chosen = await chosen_page(visit)
    if not _has_look(entry := await chosen.read()):
        raise NotFound("This version is not shown as a web page.")
    return Screen("frame.html", {"snapshot": Markup(await snapshot(chosen.catalog, entry))})


async def _look(visit: Visit, chosen: Chosen) -> dict[str, Any]:
    entry = await chosen.read()
    target = await _target(visit, chosen, entry)
    if target and 300 <= entry.status < 400:
        return {"kind": "redirect", "target": target}
    if address := image_address(entry):
        return {"kind": "image", "address": address}
    if _has_look(entry):
        return {"kind": "frame", "target": target}
    if entry.kind == "html" and len(entry.body) > LARGEST:
        return await _text(visit, chosen) | {"is_too_large": True}
    return await (_source if entry.kind == "xml" else _text)(visit, chosen)


async def _target(visit: Visit, chosen: Chosen, entry: Entry) -> tuple[str, str] | None:
    """Where the page redirects to and, if the cache has that, a link to it as it was then."""
    if not (url := visible.redirect_of(entry)):
        return None
    url, then = redact(url), dict[str, object]()
    try:
        timeline = await timeline_of(chosen.catalog, Question(url))
    except (SetupError, CacheDamaged):
        timeline = None
    if chosen.run and timeline and await in_run(visit, timeline, chosen.run):
        then = {"run": chosen.run.number}
    elif visit.text("as_of"):
        then = {"as_of": visit.text("as_of")}
    elif chosen.info != chosen.infos[-1]:
        then = {"near": chosen.info.stored}
    return url, link("page", url=url, **then) if timeline else ""


async def _text(visit: Visit, chosen: Chosen) -> dict[str, Any]:
    lines = visible.visible_lines(entry := await chosen.read(), sort_keys=False)
    return _part_of(visit, entry, None if lines is None else "\n".join(lines))


async def _source(visit: Visit, chosen: Chosen) -> dict[str, Any]:
    return _part_of(visit, entry := await chosen.read(), visible.source_text(entry))


async def _headers(visit: Visit, chosen: Chosen) -> dict[str, Any]:
    headers = [
        (
            name,
            _without_value(value)
            if _COOKIE.fullmatch(name)
            else redact(visible.header_text(value)),
        )
        for name, value in (await chosen.read()).headers
    ]
    return {"kind": "headers", "headers": headers}


async def _compare(visit: Visit, chosen: Chosen) -> dict[str, Any]:
    other, missing = await _counterpart(visit, chosen)
    is_fixed = other.run is not None or other.timeline.page != chosen.timeline.page
    is_older = is_fixed or other.info.stored <= chosen.info.stored
    sides = [other, chosen] if is_older else [chosen, other]
    old, new = [await side.read() for side in sides]
    how = visit.text("how")
    if not how:
        by_source = is_told_by_source(old, new) if other.run else not difference(old, new)
        how = "source" if by_source else "text"
    rows = [] if how == "look" else side_by_side(old, new, source=how == "source")
    shown, paging = visit.part_of(rows, _COMPARED)
    return {
        "kind": "compare",
        "sides": sides,
        "is_fixed": is_fixed,
        "missing": missing,
        "how": how,
        "looks": [(_has_look(each), image_address(each)) for each in (old, new) if how == "look"],
        "rows": shown,
        "paging": paging,
    }


async def _counterpart(visit: Visit, chosen: Chosen) -> tuple[Chosen, int | None]:
    """By default the last good run's copy. If there is none, that run's number comes with it."""
    if info := named_version(visit, chosen.infos, "old", "old_at"):
        return chosen.other(info), None
    baseline = chosen.run.baseline if chosen.run else None
    good = last_run(visit.runs, "number = ?", baseline) if baseline else None
    if good and (then := await in_run(visit, chosen.timeline, good)):
        return then, None
    if before := await page_under(chosen.catalog, chosen.timeline, chosen.info.stored):
        return Chosen(chosen.catalog, before, oldest_first(before.timeline), None, {}), baseline
    return chosen.other(chosen.neighbour()), baseline


def _rows_from(visit: Visit, chosen: Chosen) -> Iterator[tuple[Run, str, int]]:
    """For each table, the last good run that had this version, and its rows from the page."""
    key = chosen.timeline.page.key
    try:
        tables = tables_from(visit.runs, key)
    except SetupError:  # The page is still worth seeing.
        return
    for series, table in tables:
        good = "series = ? AND result = 'good' AND ended >= ? AND ended < ? AND number <= ?"
        newest = chosen.run.number if chosen.run else math.inf
        run = last_run(visit.runs, good, series, chosen.info.stored, chosen.until, newest)
        if run and (ids := Rows(visit.runs, run, table, choice=RowQuery(entry=key)).ids):
            yield run, table, len(ids)


_TABS = {"look": _look, "text": _text, "source": _source, "headers": _headers, "compare": _compare}


def _has_look(entry: Entry) -> bool:
    return entry.kind == "html" and 0 < len(entry.body) <= LARGEST and not visible.is_json(entry)


def _part_of(visit: Visit, entry: Entry, text: str | None) -> dict[str, Any]:
    if text is None and entry.body:
        rows = (entry.body[at : at + 16] for at in range(0, min(len(entry.body), _DUMPED), 16))
        dump = [f"{row.hex(' '):47}  {re.sub(rb'[^ -~]', b'.', row).decode()}" for row in rows]
        return {"kind": "binary", "type": entry.header("Content-Type"), "dump": "\n".join(dump)}
    part, paging = visit.part_of(text or "", _PART)
    return {"kind": "text", "text": part, "paging": paging}


def _without_value(cookie: str) -> str:
    """Only the name is kept: some programs join several cookies into one header."""
    name, equals, _ = cookie.partition(";")[0].partition("=")
    return f"{name}=(hidden)" if equals else "(hidden)"
