"""Writes entries as standard WARC records."""

import json
import re
from datetime import UTC, datetime
from http.client import responses
from io import BytesIO
from typing import IO, Any
from urllib.parse import urlsplit

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.storage import codec

# Holds what HTTP records can't, so that our own import loses nothing. Other readers ignore it.
EXTRA_HEADER = "Crawlproj-Entry"
EXTRA_VERSION = 2
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class WarcFile:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._writer = WARCWriter(file, gzip=name.lower().endswith(".gz"), warc_version="1.1")
        info = {"software": "crawlproj", "format": "WARC File Format 1.1"}
        self._writer.write_record(self._writer.create_warcinfo_record(name, info))

    def add(self, entry: Entry, key: bytes | None, records: list[CallbackRecord]) -> None:
        """`key` is None if an importer can work it out from the URL."""
        extra = {name: getattr(entry, name) for name in codec.FIELDS}
        extra |= {
            "version": EXTRA_VERSION,
            "key": key and key.hex(),
            "takes": [t[1:] for t in records],
        }
        date = datetime.fromtimestamp(entry.validated, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        url, parts = _one_line(entry.url), urlsplit(entry.url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        host = [("Host", parts.netloc.rpartition("@")[2])]
        asked = StatusAndHeaders(f"{entry.method} {target} HTTP/1.1", host, is_http_request=True)
        status = f"{entry.status} {responses.get(entry.status, 'Unknown')}"
        answered = StatusAndHeaders(status, _headers(entry), protocol="HTTP/1.1")
        fields = {"WARC-Date": date, EXTRA_HEADER: json.dumps(extra, separators=(",", ":"))}
        self._writer.write_request_response_pair(
            self._record(url, "request", asked, b"", {}),
            self._record(url, "response", answered, entry.body, fields),
        )

    def _record(self, url: str, kind: str, http: Any, body: bytes, fields: dict[str, str]) -> Any:
        return self._writer.create_warc_record(
            url, kind, BytesIO(body), len(body), warc_headers_dict=fields, http_headers=http
        )


def _headers(entry: Entry) -> list[tuple[str, str]]:
    """The headers as they fit the stored body, which is neither chunked nor compressed."""
    headers = [
        (name, _one_line(value))
        for name, value in entry.headers
        if name not in ("Content-Length", "Transfer-Encoding") and _TOKEN.fullmatch(name)
    ]
    return [*headers, ("Content-Length", str(len(entry.body)))]


def _one_line(text: str) -> str:
    return re.sub(r"[^\x20-\x7e]", lambda match: f"%{ord(match[0]):02X}", text)
