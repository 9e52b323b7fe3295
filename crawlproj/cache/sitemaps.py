"""Recognises and reads sitemaps (sitemaps.org), plain or gzipped."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from crawlproj.cache.unpack import BrokenBody, OversizedBody, unpack

_GZIP = b"\x1f\x8b"
_HEAD = 4096
_LARGEST = 100 * 1024 * 1024  # Twice what the protocol allows.
_ROOT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*<(?:\w+:)?(urlset|sitemapindex)\b",
    re.DOTALL,
)
_END = re.compile(rb"</(\w+:)?(urlset|sitemapindex)\s*>|<(\w+:)?(urlset|sitemapindex)[^>]*/>")


class Listed(NamedTuple):
    url: str
    is_sitemap: bool
    lastmod: float  # The latest moment that it can mean, or 0.


def is_sitemap(body: bytes) -> bool:
    head = body[:_HEAD]
    if head.startswith(_GZIP):
        with suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, _HEAD)
    return bool(_ROOT.match(head))


def read_sitemap(body: bytes) -> Iterator[Listed]:
    """Raise ValueError, after giving what it can, for one that is cut short or too large."""
    from scrapy.utils.sitemap import Sitemap

    try:
        body = unpack(body, "gzip", _LARGEST)[0] if body.startswith(_GZIP) else body
    except OversizedBody:
        raise ValueError("the sitemap unpacks to more than 100 MiB") from None
    except BrokenBody as error:
        raise ValueError(str(error)) from None
    # Sitemaps often have a bare & in an address, and the parser would drop what follows it.
    whole = re.sub(rb"(<!\[CDATA\[.*?\]\]>)|&(?!#?\w+;)", lambda m: m[1] or b"&amp;", body.lstrip())
    try:
        for fields in (sitemap := Sitemap(whole)):
            if url := fields["loc"]:
                yield Listed(
                    url, sitemap.type == "sitemapindex", _moment(fields.get("lastmod", ""))
                )
    except (SyntaxError, StopIteration):
        raise ValueError("the sitemap is not XML") from None
    if not _END.search(body[-_HEAD:]):
        raise ValueError("the sitemap is cut short")


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
        moment += timedelta(days=len(text) <= len("2000-01-01"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return 0
