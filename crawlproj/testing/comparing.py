"""Says how a fixture's replay differs from what the fixture expects. No I/O, and no Scrapy."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from crawlproj.testing.fixture import WITH
from crawlproj.utils.text import as_json, cut, differing

Row = dict[str, Any]  # As rows.json has it.
_ABSENT = "(no such field)"


def differences(
    expected: list[Row], rows: list[Row], expected_links: dict[str, str], links: dict[str, str]
) -> Iterator[str]:
    lost = [(link, page) for link, page in expected_links.items() if link not in links]
    # The cause is on a page that was still reached.
    reached = {"start()", *(name.split(" ")[1] for name in links if " " in name)}
    for link, page in sorted(lost, key=lambda pair: pair[1] not in reached):
        request, _, part = link.partition(WITH)
        if not part:
            yield f"No longer followed: {link}\n  on {page}"
        elif request in links:
            yield f"No longer has {part}: {request}\n  on {page}"
    pages: defaultdict[int, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, found in enumerate((expected, rows)):
        for row in found:
            pages[row["page"]][side].append(row)
    for olds, news in pages.values():
        for old, new in _paired(olds, news):
            if lines := list(_lines(old, new)):
                yield "\n".join([*lines, f"  on {(old or new or {})['url']}"])


def _paired(olds: list[Row], news: list[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """One page's rows: by their values, then by their keys, and then in their order."""
    for mark in (_content, lambda row: (row["class"], row.get("key")), lambda row: None):
        waiting = defaultdict(list)
        for new in news:
            waiting[mark(new)].append(new)
        left = []
        for old in olds:
            if equals := waiting[mark(old)]:
                yield old, equals.pop(0)
            else:
                left.append(old)
        olds, news = left, [new for equals in waiting.values() for new in equals]
    yield from ((old, None) for old in olds)
    yield from ((None, new) for new in news)


def _content(row: Row) -> object:
    return json.dumps([row["class"], row["row"]], sort_keys=True)


def _lines(old: Row | None, new: Row | None) -> Iterator[str]:
    if not old or not new:
        row = old or new or {}
        yield f"{'Missing' if old else 'Unexpected'} row {_name(row)}"
        return
    if _content(old) != _content(new):
        yield f"Row {_name(old)}"
        if old["class"] != new["class"]:
            yield f"  its class: expected {old['class']}, got {new['class']}"
        yield from _fields(old["row"], new["row"], "")


def _fields(old: dict[str, Any], new: dict[str, Any], prefix: str) -> Iterator[str]:
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _fields(before, after, f"{prefix}{name}.")
        elif (name in old) != (name in new) or _text(before) != _text(after):
            was, now = differing(before, after)
            was, now = was if name in old else _ABSENT, now if name in new else _ABSENT
            yield f"  {prefix}{name}: expected {was}, got {now}"


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _name(row: Row) -> str:
    return str(row.get("key") or cut(as_json(row["row"])))
