"""Follows the tokens that logins hand out. A new one on each run still stands for the same user."""

import json
import re
from contextlib import suppress
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache.keys.words import CSRF, digest
from crawlproj.cache.unpack import BrokenBody, OversizedBody, unpack

ISSUED = "_cache_issued"
MARK = "!"  # Starts the value of a trait that names a login in place of its token.
_LARGEST_ANSWER = 16_384
_SHORTEST_TOKEN = 8
_ACCESS = re.compile(r"(x-)?((access|auth|bearer|guest|id|session)[_-]?token|jwt)", re.IGNORECASE)
_ISSUER = re.compile(r"token|auth|guest|session|log.?in|sign.?in", re.IGNORECASE)


def small_json(response: Response) -> dict[str, object]:
    """The fields of a short JSON answer, with those of the objects just inside it."""
    body, headers = response.body, response.headers
    is_json = body.startswith(b"{") or b"json" in (headers.get(b"Content-Type") or b"")
    if not is_json or len(body) > _LARGEST_ANSWER:
        return {}
    with suppress(BrokenBody, OversizedBody, ValueError, AttributeError, RecursionError):
        codings = b",".join(headers.getlist(b"Content-Encoding")).decode("latin-1")
        fields = json.loads(unpack(body, codings, _LARGEST_ANSWER)[0])
        inner = (value for value in fields.values() if isinstance(value, dict))
        return {name: value for each in (*inner, fields) for name, value in each.items()}
    return {}


def handed_out(request: Request, response: Response, *, is_login: bool = False) -> list[str]:
    """The access tokens in an answer. Elsewhere than at a login, `token` is often a cursor."""
    fields = small_json(response)
    if is_login:
        for name, lines in response.headers.items():
            fields[name.decode("latin-1")] = b"".join(lines).decode("latin-1")
    takes_any = fields and (is_login or _ISSUER.search(urlsplit(request.url).path))
    return [
        value
        for name, value in fields.items()
        if isinstance(value, str)
        and len(value) >= _SHORTEST_TOKEN
        and not CSRF.search(name)
        and (_ACCESS.fullmatch(name) or (takes_any and name.lower() in ("token", "authorization")))
    ]


class Tokens:
    def __init__(self) -> None:
        self._logins: dict[str, str] = {}

    def note_login(self, request: Request, response: Response, login: str) -> None:
        for token in handed_out(request, response, is_login=True):
            self._logins[_name(token.encode(errors="replace"))] = login

    def traits(self, request: Request) -> dict[str, str]:
        """For each header that holds such a token, the login that it came from."""
        self._logins.update(request.meta.get(ISSUED, ()))
        return {header: MARK + digest(login) for header, _, login in self._in(request)}

    def pass_on(self, request: Request) -> None:
        """In the meta, since another process may download the request."""
        if known := [[name, login] for _, name, login in self._in(request)]:
            request.meta[ISSUED] = known

    def _in(self, request: Request) -> list[tuple[str, str, str]]:
        if not self._logins:
            return []
        named = ((header, _name(b"".join(lines))) for header, lines in request.headers.items())
        return [
            (header.decode("latin-1").lower(), name, self._logins[name])
            for header, name in named
            if name in self._logins
        ]


def _name(value: bytes) -> str:
    return digest(value.rpartition(b" ")[2])  # Without a scheme, such as Bearer.
