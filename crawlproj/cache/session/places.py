"""Finds where a page has a value, and what another copy of the page has in that place."""

import html
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from scrapy.http import HtmlResponse, Response

# How a page may have written a value, and how to read it back.
_SPELLINGS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "plain": (str, str),
    "url": (lambda value: quote(value, safe=""), unquote),
    "html": (html.escape, html.unescape),
    "json": (
        lambda value: json.dumps(value)[1:-1].replace("/", r"\/"),
        lambda text: json.loads(f'"{text}"'),
    ),
    "script": (lambda value: json.dumps(value)[1:-1], lambda text: json.loads(f'"{text}"')),
}
# The name just before a value, or all of a URL up to it.
_LEAD = re.compile(r"""[^\s<>"',{]+["']?\s?[:=>(]?\s?["']?$""")
_LONGEST_LEAD = 200
_NAME_OF = "//input[@value=$value]/@name | //meta[@content=$value]/@name"
_VALUE_OF = "//input[@name=$name]/@value | //meta[@name=$name]/@content"
_BESIDE_PASSWORD = "//form[.//input[@type='password']]//input[@type='hidden'][@value=$value]"


class Place(NamedTuple):
    field: str = ""  # The name of an `input` or `meta` element. If it has none:
    lead: str = ""  # The text before the value,
    end: str = ""  # the character after it,
    spelling: str = "plain"  # and a key of `_SPELLINGS`.


def has_value(page: Response, value: str) -> bool:
    texts = [page.body, *(line for lines in dict.values(page.headers) for line in lines)]
    return any(form in text for form in _forms(value) for text in texts)


def place_of(page: Response, value: str) -> Place | None:
    """None unless the page has the value, and has no other in such a place."""
    if not has_value(page, value):
        return None
    if isinstance(page, HtmlResponse) and (name := page.xpath(_NAME_OF, value=value).get()):
        return Place(name) if value_at(page, Place(name)) == value else None
    text = _text(page)
    for spelling, (write, _) in _SPELLINGS.items():
        if found := re.search(rf"(?<!\w){re.escape(write(value))}(\W)", text):
            lead = _LEAD.search(text[max(0, found.start() - _LONGEST_LEAD) : found.start()])
            place = Place("", lead[0] if lead else "", found[1], spelling)
            if lead and value_at(page, place) == value:
                return place
    return None


def value_at(page: Response, place: Place) -> str | None:
    """None if the page has no value there, or several."""
    values: set[str] = set()
    if not place.field:
        pattern = rf"{re.escape(place.lead)}([^{re.escape(place.end)}]*)"
        with suppress(ValueError):
            values = set(map(_SPELLINGS[place.spelling][1], re.findall(pattern, _text(page))))
    elif isinstance(page, HtmlResponse):
        values = set(page.xpath(_VALUE_OF, name=place.field).getall())
    return values.pop() if len(values) == 1 else None


def is_beside_a_password(page: Response, value: str) -> bool:
    """Whether it is a hidden field of a form that asks for a password."""
    return isinstance(page, HtmlResponse) and bool(page.xpath(_BESIDE_PASSWORD, value=value))


@lru_cache(16)
def _forms(value: str) -> set[bytes]:
    return {write(value).encode(errors="replace") for write, _ in _SPELLINGS.values()}


def _head(page: Response) -> str:
    lines = (b"%s: %s\n" % (name, line) for name, lines in page.headers.items() for line in lines)
    return b"".join(lines).decode("latin-1")


def _text(page: Response) -> str:
    return f"{_head(page)}Body: {page.body.decode('latin-1')}\n"
