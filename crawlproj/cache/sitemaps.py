"""Recognises and reads sitemaps (sitemaps.org): XML, text, RSS or Atom, plain or gzipped."""

import html
import io
import re
import time
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from crawlproj.cache.unpack import BrokenBody, OversizedBody, unpack

_GZIP = b"\x1f\x8b"
_HEAD = 4096
_LARGEST = 100 * 1024 * 1024  # Twice what the protocol allows.
_ROOT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*"
    rb"(?:<(?:\w+:)?(?:(?P<xml>urlset|sitemapindex)|(?P<feed>rss|feed|RDF))\b"
    rb"|(?P<text>(?i:https?)://\S+[ \t]*(?:[\r\n]|$)))",
    re.DOTALL,
)
_LINE = re.compile(rb"#(\s.*)?|(?P<url>(?i:https?)://[^\s/]+/.*)|")
_DECLARATION = re.compile(r"^\s*<\?xml\s[^>]*>")
_END = re.compile(rb"</(\w+:)?(urlset|sitemapindex)\s*>|<(\w+:)?(urlset|sitemapindex)[^<>]*/>")
_HIDDEN = re.compile(rb"<!\[CDATA\[.*?\]\]>|<!--.*?-->", re.DOTALL)
_SIGN = re.compile(
    rb"(?P<kept>%s)|&(?:amp|lt|gt|quot|apos);|&(?!#?\w+;)|<(?=[\s\d=])" % _HIDDEN.pattern, re.DOTALL
)
_ENTRY = re.compile(rb"<(?:\w+:)?(?:url|sitemap)[\s>]")
_ADDRESS = re.compile(rb"<(?:\w+:)?loc>\s*[^\s<]")
_PERIOD = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?(Z|[+-]\d\d:?\d\d)?")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d(:\d\d)?")
_HALF_OF_DAY = re.compile(r"\d\s*[AP]\.?M\b", re.IGNORECASE)  # It would pass for a zone.
_FIRST_ZONE, _LAST_ZONE = "+14:00", "-12:00"


class Listed(NamedTuple):
    url: str
    is_sitemap: bool
    lastmod: float  # The latest moment that it can mean, or 0.


def format_of(body: bytes) -> str | None:
    """It is "xml", "feed" or "text" for a sitemap."""
    head = body[:_HEAD]
    if head.startswith(_GZIP):
        with suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, _HEAD)
    if root := _ROOT.match(head := _in_utf_8(head)):
        return root.lastgroup
    return "text" if _is_a_list(head) else None


def _is_a_list(head: bytes) -> bool:
    """It holds only comments and URLs, of which some may have a space."""
    if not (text := head.removeprefix(BOM_UTF8).lstrip()).startswith((b"#", b"http")):
        return False
    lines = text.splitlines()[: -1 if len(head) >= _HEAD else None]
    read = [_LINE.fullmatch(line.strip()) for line in lines]
    urls = [line["url"] for line in read if line and line["url"]]
    return all(read) and any(b" " not in url for url in urls)


def is_sitemap(body: bytes) -> bool:
    return format_of(body) is not None


def read_sitemap(body: bytes) -> Iterator[Listed]:
    """Raise ValueError, after giving what it can, for one that is cut short or too large."""
    try:
        body = unpack(body, "gzip", _LARGEST)[0] if body.startswith(_GZIP) else body
    except OversizedBody:
        raise ValueError("the sitemap unpacks to more than 100 MiB") from None
    except BrokenBody as error:
        raise ValueError(str(error)) from None
    if (kind := format_of(body := _in_utf_8(body))) == "text":
        yield from _read_text(body)
        return
    whole = _SIGN.sub(_escaped, body.lstrip())
    yield from _read_feed(whole) if kind == "feed" else _read_xml(whole)


def _in_utf_8(body: bytes) -> bytes:
    if not body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return body
    return _DECLARATION.sub("", body.decode("utf-16", "replace")).encode()


def _escaped(sign: re.Match[bytes]) -> bytes:
    """lxml drops what follows a bare & or <. After any flaw it drops `&amp;`, but not `&#38;`."""
    return sign["kept"] or b"&#%d;" % ord(html.unescape(sign[0].decode()))


def _read_xml(body: bytes) -> Iterator[Listed]:
    from scrapy.utils.sitemap import Sitemap

    tags = _HIDDEN.sub(b"x", body)
    unread = min(len(_ENTRY.findall(tags)), len(_ADDRESS.findall(tags)))
    try:
        for fields in (sitemap := Sitemap(body)):
            if url := fields["loc"]:
                unread -= 1
                lastmod = latest_moment(fields.get("lastmod", ""))
                yield Listed(url, sitemap.type == "sitemapindex", lastmod)
    except (SyntaxError, StopIteration):
        raise ValueError("the sitemap is not XML") from None
    if not _END.search(tags):
        raise ValueError("the sitemap is cut short")
    if unread > 0:
        raise ValueError(f"the sitemap's XML is broken, which hides {unread:,} of its addresses")


def _read_text(body: bytes) -> Iterator[Listed]:
    lines = [line.strip() for line in body.decode("utf-8-sig", "replace").splitlines()]
    urls = {line: None for line in lines if line.lower().startswith(("http://", "https://"))}
    yield from (Listed(url, False, 0) for url in urls)
    for number, line in enumerate(lines, 1):
        if line and line not in urls and not line.startswith("#"):
            raise ValueError(f"line {number} of the sitemap is no URL")


def _read_feed(body: bytes) -> Iterator[Listed]:
    import feedparser

    for entry in feedparser.parse(io.BytesIO(body), sanitize_html=False).entries:
        lastmod = latest_moment(entry.get("updated" if "updated" in entry else "published", ""))
        pages = [  # One for each language, say.
            link.get("href")
            for link in entry.get("links", ())
            if (link.get("rel"), link.get("type")) == ("alternate", "text/html")
        ]
        for url in filter(None, dict.fromkeys([*pages, entry.get("link")])):
            yield Listed(url, False, lastmod)
    if not re.search(rb"</(\w+:)?(rss|feed|RDF)\s*>", _HIDDEN.sub(b"", body)):
        raise ValueError("the feed is cut short")


def latest_moment(text: str) -> float:
    """That is now for a period which is not over, and for a text that can't be read. 0 for none."""
    if not (text := text.strip()):
        return 0
    try:
        began, ended = _span_of(text)
    except (ValueError, OverflowError):
        return time.time()
    return time.time() if began <= time.time() < ended else ended


def _span_of(text: str) -> tuple[float, float]:
    """With no zone, a period lasts until it has ended everywhere."""
    if period := _PERIOD.fullmatch(text):
        year, month, day, zone = period.groups()
        start = datetime(int(year), int(month or 1), int(day or 1))
        if day:
            end = start + timedelta(days=1)
        else:
            end = (start + timedelta(days=31 if month else 366)).replace(day=1)
        return _in_zone(start, zone or _FIRST_ZONE), _in_zone(end, zone or _LAST_ZONE)
    if not (time_of_day := _TIME_OF_DAY.search(text)) or _HALF_OF_DAY.search(text):
        raise ValueError(f"{text!r} is no date")
    is_iso = text[:4].isdecimal()  # RSS writes its dates as mail does.
    moment = datetime.fromisoformat(text) if is_iso else parsedate_to_datetime(text)
    began = moment.timestamp() if moment.tzinfo else _in_zone(moment, _LAST_ZONE)
    return began, began if time_of_day[1] else began + 60


def _in_zone(moment: datetime, zone: str) -> float:
    return datetime.fromisoformat(moment.isoformat() + zone).timestamp()
