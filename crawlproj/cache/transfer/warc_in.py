"""Reads a WARC file, and steps over its damaged records."""

import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path
from typing import IO, Any

from scrapy import Request
from scrapy.http import Headers
from w3lib.encoding import resolve_encoding
from warcio.archiveiterator import ArchiveIterator
from warcio.bufferedreaders import ChunkedDataException, ChunkedDataReader

from crawlproj.cache import convert
from crawlproj.cache.entry import KEY_SIZE, CallbackRecord
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.imported import Damaged, Imported, Known, Original, imported, max_size
from crawlproj.cache.transfer.warc_out import EXTRA_HEADER, EXTRA_VERSION
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

_GZIP, _PLAIN = b"\x1f\x8b\x08", b"WARC/1."
_CHUNK_HEAD = re.compile(rb"[0-9a-fA-F]{1,16}[^\n]*\n")
_STEP = 1024 * 1024


@dataclass
class Record:
    kind: str
    url: str
    warc: Any  # The WARC headers and the HTTP ones, as warcio parses them.
    http: Any
    body: bytes


def read_warc(project: ProjectCache, path: Path) -> Iterator[Imported | Known | Damaged | None]:
    """wget writes a request before its response, and warcio writes it after."""
    waiting: Record | None = None
    for record in _records(path, max_size(project)):
        if isinstance(record, Damaged):
            yield record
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


def _records(path: Path, limit: int) -> Iterator[Record | Damaged]:
    with path.open("rb") as file:
        head = file.read(len(_PLAIN))
        magic = _GZIP if head.startswith(_GZIP) else _PLAIN
        if not head.startswith(magic) and ".warc" not in path.name.lower():
            raise SetupError(f"{path} is neither a WARC file nor a folder of Scrapy's cache")
        start: int | None = 0
        while start is not None:
            file.seek(start)
            reader, offset = ArchiveIterator(file, check_digests=True), start
            try:
                while True:
                    with redirect_stderr(io.StringIO()) as complaints:  # warcio prints its errors.
                        record = _next(reader, limit)
                    if complaints.getvalue():
                        raise ValueError(complaints.getvalue())
                    if record is not None:
                        yield record
                    offset = reader.offset
            except StopIteration:
                if offset < path.stat().st_size - 4:
                    yield Damaged(f"{path}, byte {offset:,}: the file is cut short")
                return
            except Exception as error:  # warcio raises all kinds on damage.
                if "non-chunked gzip" in str(error):
                    raise SetupError(f"{path} was gzipped as a whole. Unpack it first.") from None
                is_telling = not isinstance(error, AttributeError | TypeError | LookupError)
                cause = describe(error) if is_telling else "the record is cut short or damaged"
                yield Damaged(f"{path}, byte {offset:,}: {cause}")
                start = _find(file, magic, offset + 1)


def _next(reader: Any, limit: int) -> Record | Damaged | None:
    record = next(reader)
    url = record.rec_headers["WARC-Target-URI"] or ""
    if record.format != "warc" or not str(record.rec_headers["Content-Length"]).isdigit():
        raise ValueError("not a WARC record")
    wanted = record.rec_type in ("request", "response") and record.http_headers is not None
    body = record.raw_stream.read(limit + 1) if wanted else b""
    reader.read_to_end()
    if record.raw_stream.limit:
        raise ValueError("the record is cut short")
    if record.rec_type == "revisit":
        return Record("revisit", url, record.rec_headers, record.http_headers, b"")
    if not wanted:
        return None
    if len(body) > limit:
        return Damaged(f"{url}: the body is larger than DOWNLOAD_MAXSIZE")
    if record.digest_checker.passed is False:
        return Damaged(f"{url}: the record does not match its digest")
    if record.rec_headers["WARC-Truncated"]:
        return Damaged(f"{url}: the body is cut short")
    return Record(record.rec_type, url, record.rec_headers, record.http_headers, body)


def _find(file: IO[bytes], magic: bytes, start: int) -> int | None:
    while True:
        file.seek(start)
        block = file.read(_STEP + len(magic))
        if (found := block.find(magic)) >= 0:
            return start + found
        if len(block) <= _STEP:
            return None
        start += _STEP


def _convert(
    project: ProjectCache, asked: Record | None, answered: Record
) -> Imported | Known | Damaged | None:
    try:
        request = Request(answered.url)
        if asked:
            method, headers = asked.http.protocol, Headers(asked.http.headers)
            request = request.replace(method=method, headers=headers, body=_body(asked))
        extra = json.loads(answered.warc[EXTRA_HEADER] or "{}")
        if answered.kind == "revisit":
            return Known() if extra else _revisit(project, request, answered)
        request.method = str(extra.get("method", request.method))
        status, headers = int(answered.http.get_statuscode()), Headers(answered.http.headers)
        if extra:  # The body is as it was stored, whatever the headers say.
            headers.pop(b"Content-Encoding", None)
        response = convert.guess_response(answered.url, status, headers, _body(answered))
        when = datetime.fromisoformat(answered.warc["WARC-Date"]).timestamp()
        page = imported(project, request, response, when, is_ours=bool(extra))
        if page and extra:
            page = _restored(page, extra)
        return page and replace(page, digest=answered.warc["WARC-Payload-Digest"] or "")
    except Damaged as error:
        return error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        return Damaged(f"{answered.url}: {describe(e)}")


def _revisit(project: ProjectCache, request: Request, record: Record) -> Imported | None:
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
    )
    page = imported(project, request, response, when)
    return page and replace(
        page, digest=record.warc["WARC-Payload-Digest"] or "", refers_to=original
    )


def _body(record: Record) -> bytes:
    chunked = "chunked" in (record.http["Transfer-Encoding"] or "").lower()
    if not chunked or not _CHUNK_HEAD.match(record.body):  # Some writers undo it, header kept.
        return record.body
    try:
        return bytes(ChunkedDataReader(io.BytesIO(record.body), raise_exceptions=True).read())
    except ChunkedDataException:
        raise Damaged(f"{record.url}: the body is cut short") from None


def _restored(page: Imported, extra: dict[str, Any]) -> Imported:
    if extra["version"] not in (1, EXTRA_VERSION):
        raise SetupError("The WARC file was written by a newer release of crawlproj")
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
            failed=bool(extra["failed"]),
            sightings=[t for t in map(float, extra["sightings"]) if stored < t < validated],
            repeats=int(extra["repeats"]),
            ended=float(extra["ended"]),
        )
    records = [
        CallbackRecord(key, str(s), str(c), float(run), str(n)) for s, c, run, n in extra["takes"]
    ]
    return Imported(key, entry, records)
