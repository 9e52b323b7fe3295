"""Turns the records of a WARC or ARC file into pages."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from ipaddress import ip_address
from typing import IO, Any

from scrapy import Request
from scrapy.http import Headers
from scrapy.utils.python import binary_is_text
from w3lib.encoding import resolve_encoding

from crawlproj.cache import convert
from crawlproj.cache.entry import KEY_SIZE, CallbackRecord
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.codec import decode_part, decode_row, split_rows
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.imported import (
    Damaged,
    Imported,
    Original,
    Reading,
    Skipped,
    imported,
    max_size,
)
from crawlproj.cache.transfer.runs import Chunk
from crawlproj.cache.transfer.warc_out import EXTRA_HEADER, EXTRA_VERSION, RUN_HEADER
from crawlproj.cache.transfer.warc_records import Record, read_records
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

_METHOD = re.compile(r"[A-Z-]+")
_MAGIC = {b"gzip": b"\x1f\x8b", b"x-gzip": b"\x1f\x8b", b"zstd": b"\x28\xb5\x2f\xfd"}


def read_warc(project: ProjectCache, file: IO[bytes], name: str, size: int) -> Iterator[Reading]:
    """wget writes a request before its response, and warcio writes it after."""
    waiting: Record | None = None
    for record in read_records(file, name, size, max_size(project)):
        if not isinstance(record, Record):
            yield record
        elif record.kind == "metadata":
            yield _run_record(record)
        elif waiting and _are_a_pair(waiting, record):
            pair = (waiting, record) if record.kind != "request" else (record, waiting)
            yield _convert(project, *pair)
            waiting = None
        else:
            if waiting and waiting.kind != "request":
                yield _convert(project, None, waiting)
            waiting = record
    if waiting and waiting.kind != "request":
        yield _convert(project, None, waiting)


def _are_a_pair(first: Record, second: Record) -> bool:
    ids = {record.warc["WARC-Record-ID"] for record in (first, second)}
    links = {record.warc["WARC-Concurrent-To"] for record in (first, second)} - {None}
    has_one_request = (first.kind == "request") != (second.kind == "request")
    return has_one_request and first.url == second.url and (not links or bool(links & ids))


def _convert(project: ProjectCache, asked: Record | None, answered: Record) -> Reading:
    try:
        request = Request(answered.url)
        if asked:
            method, headers = asked.http.protocol, Headers(asked.http.headers)
            body = asked.body
            if not (_METHOD.fullmatch(method) and asked.http.statusline):  # No request line.
                is_post = body and (b"Content-Type" in headers or b"Content-Length" in headers)
                method, body = ("POST", body) if is_post else ("GET", b"")
            request = request.replace(method=method, headers=headers, body=body)
        extra = json.loads(answered.warc[EXTRA_HEADER] or "{}")
        if answered.kind == "revisit":
            return Skipped("already_there") if extra else _revisit(project, request, answered)
        request.method = str(extra.get("method", request.method))
        status, headers = int(answered.http.get_statuscode()), Headers(answered.http.headers)
        if extra:  # The body is as it was stored, whatever the headers say.
            headers.pop(b"Content-Encoding", None)
        elif _is_decoded_already(answered, headers):
            del headers[b"Content-Encoding"]
            headers.pop(b"Content-Length", None)
        response = convert.guess_response(answered.url, status, headers, answered.body)
        when = datetime.fromisoformat(answered.warc["WARC-Date"]).timestamp()
        page = imported(project, request, response, when, is_ours=bool(extra))
        if isinstance(page, Skipped):
            return page
        page = _restored(page, extra) if extra else page
        digest, record_id = (
            answered.warc[f"WARC-{n}"] or "" for n in ("Payload-Digest", "Record-ID")
        )
        return replace(page, digest=digest, record_id=record_id)
    except Damaged as error:
        return error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        return Damaged(f"{answered.url}: {describe(e)}")


def _run_record(record: Record) -> Reading:
    try:
        said = json.loads(record.warc[RUN_HEADER])
        _check_version(said["version"])
        part = decode_part(json.dumps(said["part"]).encode())
        if said["chunk"] is None:
            return part
        for row in (rows := split_rows(record.body)):
            decode_row(row, part)
        if not 0 <= (number := int(said["chunk"])) < part.exchanges + len(rows):
            raise ValueError("a chunk has no such number")
        return Chunk(part, number, rows)
    except (CacheDamaged, ValueError, TypeError, LookupError, OverflowError, RecursionError) as e:
        return Damaged(f"{record.url}: {describe(e)}")


def _check_version(version: object) -> None:
    if version not in range(1, EXTRA_VERSION + 1):
        raise SetupError("The WARC file was written by a newer release of crawlproj")


def _revisit(project: ProjectCache, request: Request, record: Record) -> Reading:
    status = int(record.http.get_statuscode()) if record.http else 304
    headers = Headers(record.http.headers if status != 304 else {})
    for name in (b"Content-Encoding", b"Content-Length"):
        headers.pop(name, None)
    response = convert.guess_response(record.url, 200 if status == 304 else status, headers, b"")
    when = datetime.fromisoformat(record.warc["WARC-Date"]).timestamp()
    url, date = (record.warc[f"WARC-Refers-To-{name}"] for name in ("Target-URI", "Date"))
    original = Original(
        (url or record.url).strip("<>"),
        datetime.fromisoformat(date).timestamp() if date else 0,
        has_headers=status != 304,
        etag=(record.http["ETag"] if record.http else None) or "",
        record_id=record.warc["WARC-Refers-To"] or "",
    )
    page = imported(project, request, response, when)
    if isinstance(page, Skipped):
        return page
    return replace(page, digest=record.warc["WARC-Payload-Digest"] or "", refers_to=original)


def _is_decoded_already(record: Record, headers: Headers) -> bool:
    """Recorders that work in a browser get the decoded body, and keep the headers as they came."""
    if not (coding := (headers.get(b"Content-Encoding") or b"").strip().lower()):
        return False
    is_text = binary_is_text(record.body[:1000])
    if coding in _MAGIC:
        return not record.body.startswith(_MAGIC[coding]) and (record.is_verified or is_text)
    return is_text and len(record.body) > 4


def _restored(page: Imported, extra: dict[str, Any]) -> Imported:
    _check_version(extra["version"])
    key = bytes.fromhex(extra["key"]) if extra["key"] else page.key
    stored, validated = float(extra["stored"]), float(extra["validated"])
    if len(key) != KEY_SIZE or not math.isfinite(stored + validated):
        raise ValueError(f"its {EXTRA_HEADER} header is damaged")
    headers = [(str(name), str(value)) for name, value in extra["headers"]]
    entry = replace(
        page.entry,
        response_url=str(extra["response_url"]),
        request_body_hash=str(extra["request_body_hash"]),
        headers=convert.header_pairs(convert.to_headers(headers)),
        vary={str(name): str(value) for name, value in extra["vary"].items()},
        kind=str(extra["kind"]),
        encoding=extra["encoding"] and resolve_encoding(extra["encoding"]),
        protocol=extra["protocol"] and str(extra["protocol"]),
        anonymous=bool(extra["anonymous"]),
        stored=stored,
        validated=validated,
    )
    if extra["version"] > 1:
        traits, address = extra["traits"], extra["ip_address"]
        entry = replace(
            entry,
            url=str(extra["url"]),
            ip_address=address and str(ip_address(address)),
            flags=[flag for flag in convert.PARTIAL_FLAGS if flag in extra["flags"]],
            traits=traits and {str(name): str(value) for name, value in traits.items()},
            step=str(extra["step"]),
            no_reuse=str(extra["no_reuse"]),
            sightings=[t for t in map(float, extra["sightings"]) if stored < t < validated],
            put_in=float(extra.get("put_in", 0)),
            repeats=int(extra["repeats"]),
            ended=float(extra["ended"]),
            outdated=bool(extra.get("outdated")),
            lastmod=float(extra.get("lastmod", 0)),
        )
    records = [
        CallbackRecord(key, str(s), str(c), float(run), str(n)) for s, c, run, n in extra["takes"]
    ]
    return Imported(key, entry, records)
