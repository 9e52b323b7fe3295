"""What a reader sees of a page. Its bytes change with every token and script, and this does not."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lxml import etree
from scrapy.http import HtmlResponse, TextResponse, XmlResponse

from crawlproj.cache import convert
from crawlproj.cache.entry import Entry

_JSON_START = re.compile(rb'\s*(\[\s*)*(\{\s*["}]|(?<=\[)\s*["\d\]])')
_UNSEEN = frozenset({"script", "style", "template", "noscript"})
_INLINE = frozenset(
    [
        "a",
        "abbr",
        "b",
        "bdi",
        "bdo",
        "big",
        "cite",
        "code",
        "data",
        "del",
        "dfn",
        "em",
        "font",
        "i",
        "ins",
        "kbd",
        "label",
        "mark",
        "q",
        "s",
        "samp",
        "small",
        "span",
        "strike",
        "strong",
        "sub",
        "sup",
        "time",
        "tt",
        "u",
        "var",
        "wbr",
    ]
)


def source_text(entry: Entry) -> str | None:
    """None for a body that is not text."""
    response = convert.to_response(entry)
    return response.text if isinstance(response, TextResponse) else None


def is_json(entry: Entry) -> bool:
    """By its start, since JSON is often sent as HTML or as plain text."""
    return entry.kind == "json" or bool(_JSON_START.match(entry.body))


def visible_lines(entry: Entry) -> list[str] | None:
    """A line for each block of HTML, or for each value of JSON. None if the body is not text."""
    if not isinstance(response := convert.to_response(entry), TextResponse):
        return None
    if response.text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            data = json.loads(response.text)
            return json.dumps(data, indent=1, sort_keys=True, ensure_ascii=False).split("\n")
    if not isinstance(response, HtmlResponse | XmlResponse):
        return response.text.splitlines()
    lines: list[str] = feed_html(response.text, _Reader())
    return lines


def feed_html(text: str, target: object) -> Any:
    """Give a page to a target for lxml's parser, and return what its `close` does."""
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    parser.feed(text.encode(errors="replace") or b" ")
    return parser.close()


def look_of(entry: Entry) -> object:
    """Equal for two versions in which a reader would see no difference."""
    lines = visible_lines(entry)
    return entry.status, entry.header("Location"), entry.body if lines is None else lines


class _Reader:
    """A parser's target. It builds no tree, so no nesting is too deep for it."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._hidden_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._hidden_depth or tag in _UNSEEN or "hidden" in attributes:
            self._hidden_depth += 1
        self._edge(tag)

    def end(self, tag: str) -> None:
        self._hidden_depth = max(self._hidden_depth - 1, 0)
        self._edge(tag)

    def data(self, text: str) -> None:
        if not self._hidden_depth:
            self._pieces.append(text)

    def close(self) -> list[str]:
        blocks = "".join(self._pieces).split("\0")
        return [line for block in blocks if (line := " ".join(block.split()))]

    def _edge(self, tag: str) -> None:
        if tag not in _INLINE and tag not in _UNSEEN:
            self._pieces.append(" " if tag in ("td", "th") else "\0")
