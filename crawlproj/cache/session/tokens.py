"""The values that a request has taken from an earlier response, and that may lapse."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import quote_plus

from scrapy import Request

from crawlproj.cache.keys import fields
from crawlproj.cache.keys.traits import cookie_pairs, sent_cookies
from crawlproj.cache.keys.words import CREDENTIAL, CSRF, PASSWORD, looks_generated
from crawlproj.cache.notes import notes_of

Part = Literal["url", "body", "header", "cookie"]

_TOKEN_NAME = re.compile(
    rf"{CSRF.pattern}|token|nonce|signature|viewstate|eventvalidation|form_?(key|build_id)"
    r"|sess(ion)?[-_]?id",
    re.I,
)
_SHORTEST = 6  # A shorter value is in any page by chance.


class Value(NamedTuple):
    """One of a request's values that an earlier response may have supplied."""

    part: Part
    name: str
    text: str
    has_sign: bool  # Whether it has a second sign of being a token.


class Token(NamedTuple):
    """A value that an earlier response did supply."""

    part: Part
    name: str
    text: str
    has_sign: bool
    label: str  # Names the response and the place, in the same way in every run.
    is_from_action: bool
    place: list[str]  # A `Place`.
    entry: list[str]  # That of the response, if it has one.
    page: str  # The id of its `StoredPage`, if it came from the cache.

    def is_left_out(self, request: Request) -> bool:
        """Whether its label stands for it in the key. A plain link's URL is the page's name."""
        is_in_a_link = self.part == "url" and request.method == "GET" and not self.is_from_action
        return self.has_sign and self.part != "cookie" and not is_in_a_link


def tokens_of(request: Request) -> list[Token]:
    return [Token(*each) for each in notes_of(request).get("tokens", ())]


def values_of(request: Request, ignored: Collection[str] = ()) -> list[Value]:
    """For a request as the spider made it. Of a GET's fields, only those with a token's name."""
    found = list(header_values(request))
    if request.cookies or b"Cookie" in request.headers:
        cookies = [*cookie_pairs(request), *sent_cookies(request).items()]
        found += [Value("cookie", str(name), str(text), True) for name, text in cookies]
    parts: list[tuple[Part, list[fields.Field]]] = [
        ("url", fields.query_fields(request.url)),
        ("body", fields.read_body(request).fields),
    ]
    for part, pairs in parts:
        for name, text in pairs:
            is_declared = name.lower() in ignored and not text.isdigit()  # Or it is a time.
            has_sign = is_declared or bool(_TOKEN_NAME.search(name))
            may_lapse = request.method != "GET" and looks_generated(text)
            if (has_sign or may_lapse) and not PASSWORD.search(name):
                found.append(Value(part, name, text, has_sign))
    return [value for value in found if _can_be_found(value.text)]


def header_values(request: Request) -> Iterator[Value]:
    """Without a scheme, such as `Bearer`."""
    for raw_name, lines in request.headers.items():
        if lines and (name := _token_header(raw_name)):
            text = lines[-1].decode("latin-1").rpartition(" ")[2]
            if _can_be_found(text):
                yield Value("header", name, text, True)


def with_token(request: Request, token: Token, new: str) -> Request:
    """A copy with a new value for a token in the URL, the body or the cookies."""
    if token.part == "url":
        return request.replace(url=_swapped(request.url, token.text, new, quote_plus))
    if token.part == "body":
        body = _swapped(request.body.decode("latin-1"), token.text, new, _spelling_of(request))
        return request.replace(body=body.encode("latin-1"))
    cookies = {name: new if text == token.text else text for name, text in cookie_pairs(request)}
    copy = request.replace(cookies=cookies)
    if header := copy.headers.get(b"Cookie"):
        copy.headers[b"Cookie"] = header.replace(token.text.encode(), new.encode())
    return copy


def _can_be_found(text: str) -> bool:
    return len(text) >= _SHORTEST and text.isascii() and text.isprintable()


@lru_cache(256)
def _token_header(raw_name: bytes) -> str:
    name = raw_name.decode("latin-1").lower()
    has_sign = _TOKEN_NAME.search(name) or CREDENTIAL.search(name)
    return name if has_sign and not name.startswith(("cookie", "proxy-")) else ""


def _spelling_of(request: Request) -> Callable[[str], str]:
    if request.body.lstrip().startswith((b"{", b"[")):
        return lambda value: json.dumps(value)[1:-1]
    is_form = b"urlencoded" in (request.headers.get(b"Content-Type") or b"")
    return quote_plus if is_form else str


def _swapped(text: str, old: str, new: str, spell: Callable[[str], str]) -> str:
    return text.replace(spell(old) if spell(old) in text else old, spell(new))
