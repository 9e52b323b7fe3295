"""Converts between Scrapy's responses and entries."""

import hashlib

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from scrapy.responsetypes import responsetypes

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.keys import Keys
from crawlproj.cache.unpack import BrokenBody, unpack
from crawlproj.utils.scrapy_internals import handler_encoding
from crawlproj.utils.text import redact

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


def vary_of(request: Request, names: list[str] | dict[str, str], key: bytes) -> dict[str, str]:
    return policy.vary_values(names, request.headers.getlist, key) if names else {}


def guess_response(url: str, status: int, headers: Headers, body: bytes) -> Response:
    """A response of the class that a download with these parts would have."""
    cls = responsetypes.from_args(headers=headers, url=url, body=body)
    return cls(url, status=status, headers=headers, body=body)


def to_entry(
    keys: Keys, key: bytes, request: Request, response: Response, now: float, max_size: int
) -> Entry:
    """Raise `BrokenBody` or `OversizedBody` for a body that must not be stored."""
    if "dataloss" in response.flags:
        raise BrokenBody("the body is cut short")
    protocol, encoding = response.protocol, None
    if response.body and b"Content-Encoding" in response.headers:
        response = _unpacked(response, max_size)
    else:
        encoding = handler_encoding(response)
    headers = header_pairs(response.headers)
    return Entry(
        url=redact(request.url),
        response_url=redact(response.url),
        method=request.method,
        request_body_hash=hashlib.sha256(key + request.body).hexdigest() if request.body else "",
        anonymous=keys.is_anonymous(request),
        status=response.status,
        headers=headers,
        vary=vary_of(request, policy.vary_names(headers), key),
        kind=next(kind for kind, cls in KINDS.items() if isinstance(response, cls)),
        encoding=encoding,
        protocol=protocol,
        stored=now,
        validated=now,
        body=response.body,
    )


def to_response(entry: Entry, request: Request | None = None) -> Response:
    cls = KINDS.get(entry.kind, Response)
    url = entry.response_url
    if request and url == entry.url.partition("#")[0]:
        url = request.url.partition("#")[0]  # The stored URL has no password.
    extra = {"encoding": entry.encoding} if issubclass(cls, TextResponse) else {}
    response = cls(url, status=entry.status, body=entry.body, flags=["cached"], **extra)  # type: ignore[arg-type]
    response.headers = to_headers(entry.headers)
    response.protocol = entry.protocol
    return response


def _unpacked(response: Response, max_size: int) -> Response:
    headers = response.headers.copy()
    codings = b",".join(headers.pop(b"Content-Encoding")).decode("latin-1")
    body, unknown = unpack(response.body, codings, max_size)
    if unknown:
        headers[b"Content-Encoding"] = unknown.encode("latin-1")
    return guess_response(response.url, response.status, headers, body)
