"""Writes a stored page anew, with its cached images and styles inside it, and nothing that acts.

The frame's sandbox and policy are the guard. This also takes away what they don't govern, such as
a hint to connect to a host. All text is escaped, so a browser finds no tag that was not seen here.
"""

import base64
import re
from collections.abc import Mapping
from html import escape
from typing import NamedTuple
from urllib.parse import urljoin

from scrapy.http import TextResponse

from crawlproj.cache import convert, visible
from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.page import quick_copy
from crawlproj.cache.visible import feed_html

LARGEST = 10_000_000  # Of a page or an image, and of all that is put into a page.
_MOST_LOOKUPS = 300
_NAME = re.compile(r"[a-z][a-z0-9_:-]*")
_TYPE = re.compile(r"(image|font)/[\w.+-]+")
_CSS_URL = re.compile(r"""(?:url\(\s*["']?|(?<=@import )["'])([^"'()\s]+)(?:["']?\s*\)|["'])""")
_WITHOUT_CONTENT = frozenset({"script", "iframe", "template"})
_WITHOUT_TAG = frozenset(
    {"meta", "base", "link", "object", "embed", "frame", "frameset", "source", "set", "animate"}
)
_VOID = frozenset({"area", "br", "col", "hr", "img", "input", "track", "wbr", "param"})
_ACTIVE = re.compile(r"on.*|.*(href|src|srcset|action|target)|ping|poster|background|autofocus")


class _Later(NamedTuple):
    """Something that needs the cache."""

    kind: str  # "image" or "sheet" for an address, "style" or "style attribute" for CSS.
    text: str


def image_address(entry: Entry) -> str | None:
    """An image or a font as a `data:` address. In an <img> or in CSS, SVG runs no script."""
    kind = entry.media_type
    is_shown = _TYPE.fullmatch(kind) and 0 < len(entry.body) <= LARGEST
    return _data_address(kind, entry.body) if is_shown else None


async def snapshot(catalog: Catalog, entry: Entry) -> str:
    response = convert.to_response(entry)
    assert isinstance(response, TextResponse)
    feed_html(response.text, writer := _Writer())
    parts, base = _Parts(catalog), _joined(response.url, writer.base)
    return "".join([p if isinstance(p, str) else await parts.fill(p, base) for p in writer.pieces])


class _Writer:
    """A parser's target. Comments are lost, since it has no method for them."""

    def __init__(self) -> None:
        self.pieces: list[str | _Later] = []
        self.base = ""
        self._skipped_depth = 0
        self._style: list[str] | None = None

    def doctype(self, *names: object) -> None:
        self.pieces.append("<!doctype html>")

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        address = attributes.get("href", "")
        if self._skipped_depth or tag in _WITHOUT_CONTENT:
            self._skipped_depth += 1
        elif tag == "base":
            self.base = self.base or address
        elif tag == "link" and attributes.get("rel", "").lower().split() == ["stylesheet"]:
            media = escape(attributes.get("media", "all"))
            self.pieces += [f'<style media="{media}">', _Later("sheet", address), "</style>"]
        elif _is_kept(tag):
            self.pieces.append(f"<{tag}")
            for name, value in attributes.items():
                if _NAME.fullmatch(name) and (kept := _value_of(tag, name, value)) is not None:
                    self.pieces += [f' {name}="', kept, '"']
            self.pieces.append(">")
            self._style = [] if tag == "style" else None

    def end(self, tag: str) -> None:
        if self._skipped_depth:
            self._skipped_depth -= 1
        elif _is_kept(tag) and tag not in _VOID:
            if self._style is not None:
                self.pieces.append(_Later("style", "".join(self._style)))
            self.pieces.append(f"</{tag}>")
            self._style = None

    def data(self, text: str) -> None:
        if self._style is not None:
            self._style.append(text)
        elif not self._skipped_depth:
            self.pieces.append(escape(text))

    def close(self) -> None:
        return


class _Parts:
    """Finds a page's images and styles in the cache, up to a limit."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._room = catalog, LARGEST
        self._found: dict[str, Entry | None] = {}

    async def fill(self, later: _Later, base: str) -> str:
        kind, text = later
        if kind == "image":
            return escape(await self._address(text, base))
        if kind == "sheet":
            entry = await self._entry(_joined(base, text))
            text, base = (visible.source_text(entry) or "", entry.url) if entry else ("", base)
        css = await self._css(text, base)
        return escape(css) if kind == "style attribute" else css.replace("<", r"\3c ")

    async def _css(self, text: str, base: str, depth: int = 0) -> str:
        parts = _CSS_URL.split(text)
        for number in range(1, len(parts), 2):
            parts[number] = f'url("{await self._address(parts[number], base, depth)}")'
        return "".join(parts)

    async def _address(self, given: str, base: str, depth: int = 0) -> str:
        if given.startswith(("data:", "#")):
            return given
        if not (entry := await self._entry(_joined(base, given))):
            return "data:,"
        if (entry.header("Content-Type") or "").startswith("text/css") and depth < 3:
            css = await self._css(visible.source_text(entry) or "", entry.url, depth + 1)
            return _data_address("text/css;charset=utf-8", css.encode(errors="replace"))
        return image_address(entry) or "data:,"

    async def _entry(self, url: str) -> Entry | None:
        if url not in self._found and len(self._found) < _MOST_LOOKUPS:
            try:
                self._found[url] = await quick_copy(self._catalog, url)
            except CacheDamaged:
                self._found[url] = None
        if not (entry := self._found.get(url)) or len(entry.body) > self._room:
            return None
        self._room -= len(entry.body)
        return entry


def _is_kept(tag: str) -> bool:
    return tag not in _WITHOUT_TAG and bool(_NAME.fullmatch(tag))


def _value_of(tag: str, name: str, value: str) -> str | _Later | None:
    if name == "style":
        return _Later("style attribute", value)
    if name == "background" or (tag, name) == ("img", "src"):
        return _Later("image", value.strip())
    if name.endswith("href"):  # A link keeps its look, and leads nowhere.
        return escape(value) if value.startswith("#") else "#"
    return None if _ACTIVE.fullmatch(name) else escape(value)


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address.strip())
    except ValueError:
        return ""


def _data_address(kind: str, body: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(body).decode()}"
