"""What a reader sees of a page. Its bytes change with every token and script, and this does not."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from scrapy.http import HtmlResponse, TextResponse, XmlResponse
from scrapy.utils.response import get_meta_refresh
from w3lib.url import safe_url_string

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


def visible_lines(entry: Entry, *, sort_keys: bool = True) -> list[str] | None:
    """A line for each block of HTML, or each value of XML or JSON. None if the body is not text."""
    if not isinstance(response := convert.to_response(entry), TextResponse):
        return None
    text = response.text
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return list(_json_lines(_read_json(text), sort_keys))
    if isinstance(response, HtmlResponse):
        return list(feed_html(text, _Reader()))
    if isinstance(response, XmlResponse):
        with suppress(etree.XMLSyntaxError):
            return _xml_lines(text) or text.splitlines()
    return text.splitlines()


def redirect_of(entry: Entry) -> str | None:
    """Where a `Location` or a meta refresh leads, as Scrapy would request it."""
    with suppress(ValueError):
        if location := entry.header("Location"):
            return urljoin(entry.url, safe_url_string(location.encode("latin-1")))
        if isinstance(response := convert.to_response(entry), HtmlResponse):
            return get_meta_refresh(response)[1]
    return None


def header_text(value: str) -> str:
    """An entry has a header's bytes as Latin-1, and servers send UTF-8."""
    return value.encode("latin-1").decode(errors="backslashreplace")


def feed_html(text: str, target: object) -> Any:
    """Give a page to a target for lxml's parser, and return what its `close` does."""
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    parser.feed(text.encode(errors="replace") or b" ")
    return parser.close()


def look_of(entry: Entry) -> object:
    """Equal for two versions in which a reader would see no difference."""
    lines = visible_lines(entry)
    return entry.status, redirect_of(entry), entry.body if lines is None else lines


class _Number(str):
    """As it was written. A float would turn 19.90 into 19.9, and drop digits past the 17th."""


_read_json = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=tuple
).decode
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def _json_lines(
    value: object, sort_keys: bool, indent: str = "", label: str = "", end: str = ""
) -> Iterator[str]:
    if isinstance(value, tuple):
        pairs = sorted(value, key=itemgetter(0)) if sort_keys else value
        brackets, members = "{}", [(f"{_quoted(name)}: ", each) for name, each in pairs]
    elif isinstance(value, list):
        brackets, members = "[]", [("", each) for each in value]
    else:
        yield indent + label + (value if isinstance(value, _Number) else _quoted(value)) + end
        return
    if not members:
        yield indent + label + brackets + end
        return
    yield indent + label + brackets[0]
    for number, (name, member) in enumerate(members, 1):
        comma = "," if number < len(members) else ""
        yield from _json_lines(member, sort_keys, f"{indent} ", name, comma)
    yield indent + brackets[1] + end


def _xml_lines(text: str) -> list[str]:
    parser = etree.XMLParser(
        target=_XmlReader(), encoding="utf-8", recover=True, resolve_entities=False, huge_tree=True
    )
    return list(etree.fromstring(text.strip().encode(errors="replace"), parser))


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


class _XmlReader(_Reader):
    """In XML no element is hidden or inline, and attributes hold data too."""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        pairs = (f"{name.rpartition('}')[2]}={value}" for name, value in attributes.items())
        self._pieces.append(f"\0{' '.join(pairs)}\0")

    def end(self, tag: str) -> None:
        self._pieces.append("\0")
