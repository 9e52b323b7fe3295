"""Converts between Scrapy's responses and entries."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from scrapy.responsetypes import responsetypes

from crawlproj.cache.entry import Entry
from crawlproj.cache.keys import Address, echoes
from crawlproj.cache.keys.traits import is_personal
from crawlproj.cache.keys.words import PASSWORD, digest
from crawlproj.cache.unpack import BrokenBody, OversizedBody, unpack
from crawlproj.utils.scrapy_internals import handler_encoding
from crawlproj.utils.text import redact

_LARGEST_JSON = 32 * 1024 * 1024
PARTIAL_FLAGS = ("dataloss", "download_stopped")
# Stored data picks from this table and never names a class. Subclasses come first.
KINDS: dict[str, type[Response]] = {
    "html": HtmlResponse,
    "xml": XmlResponse,
    "json": JsonResponse,
    "text": TextResponse,
    "binary": Response,
}


def header_pairs(headers: Headers) -> list[tuple[str, str]]:
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in headers.items()
        for value in values
    ]


def to_headers(pairs: list[tuple[str, str]]) -> Headers:
    return Headers([(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs])


def guess_response(url: str, status: int, headers: Headers, body: bytes) -> Response:
    """A response of the class that a download with these parts would have."""
    cls = responsetypes.from_args(headers=headers, url=url, body=body)
    return cls(url, status=status, headers=headers, body=body)


def to_entry(
    address: Address, request: Request, response: Response, now: float, max_size: int
) -> Entry:
    """Raise `BrokenBody` or `OversizedBody` for a body that can't be unpacked.

    The caller adds `vary`, which depends on the key.
    """
    protocol, address_used, encoding = response.protocol, response.ip_address, None
    flags = [flag for flag in response.flags if flag in PARTIAL_FLAGS]
    if response.body and b"Content-Encoding" in response.headers and not flags:
        response = _unpacked(response, max_size)
    else:
        encoding = handler_encoding(response)
    is_same_url = response.url == request.url.partition("#")[0]
    entry = Entry(
        url=address.url,
        response_url=address.url.partition("#")[0] if is_same_url else redact(response.url),
        method=request.method,
        request_body_hash=digest(address.fingerprint) if request.body else "",
        anonymous=is_anonymous(address, request),
        status=response.status,
        headers=header_pairs(response.headers),
        kind=next(kind for kind, cls in KINDS.items() if isinstance(response, cls)),
        encoding=encoding,
        protocol=protocol,
        stored=now,
        validated=now,
        ip_address=str(address_used) if address_used else None,
        flags=flags,
        traits=address.traits,
        body=response.body,
    )
    return echoes.hide(entry, address.ignored)


def json_body(response: Response) -> bytes:
    """The decoded body of a download, if it may be JSON."""
    is_json = b"json" in (response.headers.get(b"Content-Type") or b"")
    if is_json and b"Content-Encoding" in response.headers:
        with suppress(BrokenBody, OversizedBody):
            return _unpacked(response, _LARGEST_JSON).body
    return response.body if is_json or response.body.startswith(b"{") else b""


def is_anonymous(address: Address, request: Request) -> bool:
    """Whether anyone who asks would be shown the same page, as far as the request tells."""
    return (
        request.method == "GET"
        and b"Cookie" not in request.headers
        and not PASSWORD.search(request.url.partition("?")[2])
        and redact(request.url) == request.url
        and not any(map(is_personal, [*address.traits, *address.ignored]))
    )


def to_response(entry: Entry, request: Request | None = None) -> Response:
    cls = KINDS.get(entry.kind, Response)
    url = entry.response_url
    if request and url == entry.url.partition("#")[0]:
        url = request.url.partition("#")[0]  # The stored URL has no secrets.
    extra: dict[str, Any] = {"encoding": entry.encoding} if issubclass(cls, TextResponse) else {}
    flags = ["cached", *entry.flags]
    response = cls(url, status=entry.status, body=entry.body, flags=flags, **extra)
    response.headers = to_headers(entry.headers)
    response.protocol = entry.protocol
    response.ip_address = _ip_address(entry.ip_address) if entry.ip_address else None
    return response


_ip_address = lru_cache(1024)(ip_address)


def _unpacked(response: Response, max_size: int) -> Response:
    headers = response.headers.copy()
    codings = b",".join(headers.pop(b"Content-Encoding")).decode("latin-1")
    body, unknown = unpack(response.body, codings, max_size)
    if unknown:
        headers[b"Content-Encoding"] = unknown.encode("latin-1")
    return guess_response(response.url, response.status, headers, body)
