"""Writes entries as standard WARC records."""

import json
import re
from dataclasses import asdict
from datetime import UTC, datetime
from http.client import responses
from io import BytesIO
from typing import IO, Any
from urllib.parse import urlsplit

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.exchanges.codec import join_rows
from crawlproj.cache.exchanges.records import Part
from crawlproj.cache.storage import codec
from crawlproj.cache.transfer.runs import Chunk

# Holds what HTTP records can't, so that our own import loses nothing. Other readers ignore it.
EXTRA_HEADER = "Crawlproj-Entry"
EXTRA_VERSION = 3
# On a `metadata` record: the part of a run, and the number of the chunk that the record holds.
RUN_HEADER = "Crawlproj-Run"
_REPEAT = json.dumps({"version": EXTRA_VERSION})
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class WarcFile:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._writer = WARCWriter(file, gzip=name.lower().endswith(".gz"), warc_version="1.1")
        info = {"software": "crawlproj", "format": "WARC File Format 1.1"}
        self._writer.write_record(self._writer.create_warcinfo_record(name, info))

    def add(self, entry: Entry, key: bytes | None, records: list[CallbackRecord]) -> None:
        """`key` is None if an importer can work it out from the URL."""
        self._add(entry, key, records, entry.validated)

    def add_captures(self, entry: Entry, key: bytes | None, records: list[CallbackRecord]) -> None:
        """A response for when the version was first seen, and a revisit for each later time."""
        first = self._add(entry, key, records, entry.stored).rec_headers
        for when in sorted({*entry.sightings, entry.validated} - {entry.stored}):
            revisit = self._writer.create_revisit_record(
                first["WARC-Target-URI"],
                first["WARC-Payload-Digest"],
                first["WARC-Target-URI"],
                first["WARC-Date"],
                http_headers=_answer(entry),
                warc_headers_dict={"WARC-Date": _date(when), EXTRA_HEADER: _REPEAT},
            )
            revisit.rec_headers.add_header("WARC-Refers-To", first["WARC-Record-ID"])
            self._writer.write_record(revisit)

    def add_run_record(self, record: Chunk | Part) -> None:
        part, number, rows = record if isinstance(record, Chunk) else (record, None, [])
        said = {"version": EXTRA_VERSION, "chunk": number, "part": asdict(part)}
        block = join_rows(rows)
        metadata = self._writer.create_warc_record(
            f"urn:crawlproj:part:{part.id}",
            "metadata",
            BytesIO(block),
            len(block),
            warc_content_type="application/octet-stream",
            warc_headers_dict={RUN_HEADER: json.dumps(said, separators=(",", ":"))},
        )
        self._writer.write_record(metadata)

    def _add(
        self, entry: Entry, key: bytes | None, records: list[CallbackRecord], when: float
    ) -> Any:
        extra = {name: getattr(entry, name) for name in codec.FIELDS}
        extra |= {
            "version": EXTRA_VERSION,
            "key": key and key.hex(),
            "takes": [t[1:] for t in records],
        }
        url, parts = _one_line(entry.url), urlsplit(entry.url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        host = [("Host", parts.netloc.rpartition("@")[2])]
        asked = StatusAndHeaders(f"{entry.method} {target} HTTP/1.1", host, is_http_request=True)
        fields = {"WARC-Date": _date(when), EXTRA_HEADER: json.dumps(extra, separators=(",", ":"))}
        response = self._record(url, "response", _answer(entry), entry.body, fields)
        self._writer.write_request_response_pair(
            self._record(url, "request", asked, b"", {}), response
        )
        return response

    def _record(self, url: str, kind: str, http: Any, body: bytes, fields: dict[str, str]) -> Any:
        return self._writer.create_warc_record(
            url, kind, BytesIO(body), len(body), warc_headers_dict=fields, http_headers=http
        )


def _date(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _answer(entry: Entry) -> StatusAndHeaders:
    status = f"{entry.status} {responses.get(entry.status, 'Unknown')}"
    return StatusAndHeaders(status, _headers(entry), protocol="HTTP/1.1")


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
