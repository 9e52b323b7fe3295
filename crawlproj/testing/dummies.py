"""Replaces passwords, keys, tokens and session cookies with dummies, the same way everywhere."""

import html
import json
import os
import random
import re
import string
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from crawlproj.cache.keys.fields import all_fields, query_fields
from crawlproj.cache.keys.traits import sent_cookies
from crawlproj.cache.keys.words import CREDENTIAL, CSRF, PASSWORD, looks_generated
from crawlproj.utils.secrets import HIDDEN, is_secret, without_secrets

_SHORTEST_PASSWORD, _SHORTEST_TOKEN = 4, 8  # A shorter value is in any page by chance.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    quote,
    quote_plus,
    html.escape,
    lambda value: quote(value, safe=""),
    lambda value: json.dumps(value)[1:-1],
    lambda value: json.dumps(value)[1:-1].replace("/", r"\/"),
)
_JWT = re.compile(r"eyJ[\w-]+\.eyJ[\w-]+\.([\w-]{8,})")
_SESSION_COOKIE = re.compile(r"sess|sid|auth|login|remember", re.IGNORECASE)
# A name and its value: quoted, as in JSON or a script, or bare, as in a link.
_NAMED_VALUES = (
    re.compile(r"""([\w-]{1,60})["']?\s{0,3}[:=]\s{0,3}["']([^"'\s<>]{8,})["']"""),
    re.compile(r"""[?&;]([\w-]{1,60})=([\w.~+%-]{8,})"""),
)
_FIELD = re.compile(r"<(?:input|meta)\s[^<>]*>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\b(name|value|content)\s*=\s*["']?([^"'\s<>]+)""", re.IGNORECASE)
_ALPHABETS = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)


def is_secret_name(name: str, value: str) -> bool:
    return bool(is_secret(name, value) or PASSWORD.search(name) or CSRF.search(name))


def is_credential(header: str) -> bool:
    has_sign = CREDENTIAL.search(header) or CSRF.search(header)
    return bool(has_sign) and not header.lower().startswith("proxy-")


class Dummies:
    def __init__(self, settings: BaseSettings, arguments: Mapping[str, str]) -> None:
        """The project's own secrets are named after their places, so on every machine alike."""
        self._dummies: dict[str, str] = {}
        self._spelled: dict[bytes, bytes] = {}
        self._pattern: re.Pattern[bytes] | None = None
        texts = {str(n): v for n in settings if isinstance(v := settings[n], str)}
        for place in (arguments, texts, os.environ):
            for name, value in place.items():
                self._note_own(name, value)

    def _note_own(self, name: str, value: str) -> None:
        is_path = name in ("PWD", "OLDPWD") or value.startswith(("/", "scrapy.", "crawlproj."))
        if "://" in value:
            with suppress(ValueError):
                self._note_url(value)
        elif not is_path and without_secrets({name: value})[name] == HIDDEN:
            is_long = len(value) >= _SHORTEST_TOKEN and looks_generated(value)
            if is_long or (PASSWORD.search(name) and len(value) >= _SHORTEST_PASSWORD):
                self._add(value, dummy_for(name))

    def note_request(self, request: Request) -> None:
        self._note_url(request.url)
        self._note_fields(all_fields(request))
        self._note_cookies(sent_cookies(request).items())
        self._note_headers(request.headers)

    def note_response(self, response: Response) -> None:
        lines = (line.decode("latin-1") for line in response.headers.getlist(b"Set-Cookie"))
        pairs = (line.partition(";")[0].partition("=") for line in lines)
        self._note_cookies((name.strip(), value.strip()) for name, _, value in pairs)
        self._note_headers(response.headers)
        self._note_url(response.url)
        raw = (response.headers.get(b"Location") or b"") + b" " + response.body
        text = raw.decode("latin-1")
        named = [pair for pattern in _NAMED_VALUES for pair in pattern.findall(text)]
        for tag in _FIELD.findall(text):
            said = {name.lower(): value for name, value in _ATTRIBUTE.findall(tag)}
            named.append((said.get("name", ""), said.get("value") or said.get("content", "")))
        for name, value in named:
            if is_secret_name(name, value) and not re.match(r"\\?/|\w+:\\?/", value):  # No address.
                self._note_token(value.replace(r"\/", "/"))
        for token in _JWT.finditer(text):
            self._note_token(token[0])

    def _note_url(self, url: str) -> None:
        if password := urlsplit(url).password:
            self._add(unquote(password), dummy_for("password"))
        self._note_fields(query_fields(url))

    def _note_fields(self, fields: Iterable[tuple[str, str]]) -> None:
        for name, value in fields:
            if PASSWORD.search(name) and len(value) >= _SHORTEST_PASSWORD:
                self._add(value, dummy_for("password"))
            elif is_secret_name(name, value):
                self._note_token(value)

    def _note_cookies(self, cookies: Iterable[tuple[str, str]]) -> None:
        for name, value in cookies:
            is_session = _SESSION_COOKIE.search(name) or is_secret_name(name, value)
            for text in {value.strip('"'), unquote(value.strip('"'))}:
                self._note_token(text, _SHORTEST_PASSWORD if is_session else _SHORTEST_TOKEN)

    def _note_headers(self, headers: Mapping[bytes, Any]) -> None:
        for raw_name, lines in dict.items(headers):  # type: ignore[arg-type, var-annotated]
            name = raw_name.decode("latin-1")
            if is_credential(name) and "cookie" not in name.lower():
                for line in lines:
                    self._note_token(line.decode("latin-1").rpartition(" ")[2])

    def _note_token(self, value: str, shortest: int = _SHORTEST_TOKEN) -> None:
        """Its dummy has the same shape, for a spider that finds it with a pattern."""
        if token := _JWT.fullmatch(value):  # A spider may read the rest, which proves nothing.
            value = token[1]
        is_word = value.isalpha() and (value.islower() or value.istitle()) and len(value) < 12
        if len(value) >= shortest and not is_word and value not in self._dummies:
            chance = random.Random(len(self._dummies))
            parts = re.findall(r"%[0-9A-Fa-f]{2}|.", value, re.DOTALL)
            alphabets = [next((a for a in _ALPHABETS if part in set(a)), [part]) for part in parts]
            self._add(value, "".join(map(chance.choice, alphabets)))

    def _add(self, value: str, dummy: str) -> None:
        if value not in self._dummies and not value.startswith("dummy-"):
            self._dummies[value], self._pattern = dummy, None
            for spell in _SPELLINGS:
                with suppress(UnicodeError):
                    self._spelled.setdefault(spell(value).encode(), spell(dummy).encode())

    def in_bytes(self, data: bytes) -> bytes:
        if not self._spelled:
            return data
        if not self._pattern:
            whole = [rb"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])", rb"%s"]
            values = sorted(self._spelled, key=len, reverse=True)
            parts = (whole[len(value) >= _SHORTEST_TOKEN] % re.escape(value) for value in values)
            self._pattern = re.compile(b"|".join(parts))
        return self._pattern.sub(lambda found: self._spelled[found[0]], data)

    def in_text(self, text: str) -> str:
        return self.in_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def in_value(self, value: Any) -> Any:
        """For anything that JSON can hold."""
        if isinstance(value, dict):
            return {self.in_text(name): self.in_value(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.in_value(each) for each in value]
        return self.in_text(value) if isinstance(value, str) else value


def dummy_for(name: str) -> str:
    return "dummy-" + re.sub(r"[\W_]+", "-", name.lower())
