"""Reads the named fields of a query or a body, and writes them in an order of our own."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote_plus, urlsplit, urlunsplit

from scrapy import Request

Field = tuple[str, str]
Drop = Callable[[str], object]

_BOUNDARY = re.compile(rb'boundary="?([^";]+)', re.IGNORECASE)
_PART_NAME = re.compile(rb'; *name="?([^";\r\n]*)', re.IGNORECASE)


class Body(NamedTuple):
    normal: bytes  # The same for bodies that differ only in order, a boundary or dropped fields.
    fields: list[Field]  # With the dropped ones.


def query_fields(url: str) -> list[Field]:
    return [_field(pair) for pair in urlsplit(url).query.split("&") if pair] if "?" in url else []


def all_fields(request: Request) -> list[Field]:
    return [*query_fields(request.url), *read_body(request).fields]


def without_parameters(url: str, drop: Drop) -> str:
    if not any(drop(name) for name, _ in query_fields(url)):
        return url
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if not drop(_field(pair)[0])]
    return urlunsplit(parts._replace(query="&".join(kept)))


def read_body(request: Request, drop: Drop = lambda name: False) -> Body:
    """Fields of one name keep their order, which may carry a meaning. Other bodies are opaque."""
    body, kind = request.body, request.headers.get(b"Content-Type") or b""
    if not body:
        return Body(body, [])
    if b"multipart/form-data" in kind.lower() and (boundary := _BOUNDARY.search(kind)):
        return _multipart(body, boundary[1].strip(), drop)
    if body.lstrip().startswith((b"{", b"[")):
        return _json(body, drop)
    if b"x-www-form-urlencoded" in kind.lower():
        pairs = body.decode("latin-1").split("&")
        kept = sorted((p for p in pairs if not drop(_field(p)[0])), key=lambda p: _field(p)[0])
        return Body("&".join(kept).encode("latin-1"), list(map(_field, pairs)))
    return Body(body, [])


def _field(pair: str) -> Field:
    name, _, value = pair.partition("=")
    return unquote_plus(name, errors="surrogateescape"), unquote_plus(
        value, errors="surrogateescape"
    )


def _multipart(body: bytes, boundary: bytes, drop: Drop) -> Body:
    pieces = (b"\r\n" + body).split(b"\r\n--" + boundary)
    parts, end = pieces[1:-1], pieces[-1]
    names = [_PART_NAME.search(part.partition(b"\r\n\r\n")[0]) for part in parts]
    if not parts or not end.startswith(b"--") or not all(names):
        return Body(body, [])
    named = [
        (name[1].decode("latin-1"), part) for name, part in zip(names, parts, strict=True) if name
    ]
    kept = sorted((pair for pair in named if not drop(pair[0])), key=lambda pair: pair[0])
    fields = [(n, p.partition(b"\r\n\r\n")[2].decode(errors="surrogateescape")) for n, p in named]
    return Body(b"".join(b"%d:%s" % (len(part), part) for _, part in kept), fields)


class _Number(str):
    """As it was written: a float would make 1.0 of 1.00, and round a long id."""


class _Pairs(list[tuple[str, Any]]):
    """An object, in which a name may repeat."""


def _json(body: bytes, drop: Drop) -> Body:
    fields: list[Field] = []

    def write(name: str, value: Any) -> str:
        if isinstance(value, _Pairs):
            members = [(n, write(n, v)) for n, v in sorted(value, key=lambda pair: pair[0])]
            return "{" + ", ".join(f"{json.dumps(n)}: {v}" for n, v in members if not drop(n)) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(write(name, element) for element in value) + "]"
        fields.append((name, str(value)))
        return value if isinstance(value, _Number) else json.dumps(value)

    try:
        data = json.loads(body, object_pairs_hook=_Pairs, parse_float=_Number, parse_int=_Number)
        return Body(write("", data).encode(), fields)
    except (ValueError, RecursionError):
        return Body(body, [])
