"""Reads the records of a WARC or ARC file, and steps over damaged ones."""

import base64
import hashlib
import io
import logging
import re
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import IO, Any

from warcio.archiveiterator import ArchiveIterator
from warcio.bufferedreaders import ChunkedDataException, ChunkedDataReader

from crawlproj.cache.transfer.imported import NOT_HTTP, Damaged, Skipped
from crawlproj.cache.transfer.warc_out import RUN_HEADER
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

_GZIP, _WARC, _ARC = b"\x1f\x8b\x08", b"WARC/", b"filedesc://"
_CHUNK_HEAD = re.compile(rb"[0-9a-fA-F]{1,16}[^\n]*\n")
_STEP = 1024 * 1024
# They describe the file or another record, and are no captures of their own.
_COMPANIONS = ("warcinfo", "metadata", "request")


@dataclass
class Record:
    kind: str
    url: str
    warc: Any  # The WARC headers and the HTTP ones, as warcio parses them.
    http: Any
    body: bytes  # Without any chunking.
    is_verified: bool = False


def is_archive(name: str, head: bytes) -> bool:
    return head.startswith((_GZIP, _WARC, _ARC)) or bool(re.search(r"\.w?arc\b", name.lower()))


def read_records(
    file: IO[bytes], name: str, size: int, limit: int
) -> Iterator[Record | Skipped | Damaged]:
    logging.getLogger("warcio.recordloader").setLevel(logging.ERROR)  # It mends a space in a URI.
    head = file.read(_STEP)
    is_packed = head.startswith(_GZIP) or (
        name.endswith(".gz") and not head.startswith((_WARC, _ARC))
    )
    is_arc = head.startswith(_ARC) or bool(re.search(r"\.arc(\.gz)?$", name.lower()))
    start: int | None = 0
    while start is not None:
        file.seek(start)
        reader, offset = ArchiveIterator(file, arc2warc=is_arc, check_digests=True), start
        try:
            while True:
                with redirect_stderr(io.StringIO()) as complaints:  # warcio prints its errors.
                    record = _next(reader, limit)
                if complaints.getvalue():
                    raise ValueError(complaints.getvalue())
                if record is not None:
                    yield record
                # warcio's can go backwards, when a damaged gzip member has text after its record.
                offset = max(offset, reader.offset)
        except StopIteration:
            if offset >= size - 4:
                return
            cause = "the file is cut short, or the record is damaged"
        except Exception as error:  # warcio raises all kinds on damage.
            if "non-chunked gzip" in str(error) and _find(file, _GZIP + head[3:8], 1) is None:
                raise SetupError(f"{name} was gzipped as a whole. Unpack it first.") from None
            is_telling = isinstance(error, ValueError) and "\\x" not in ascii(str(error))
            cause = describe(error) if is_telling else "the record is cut short or damaged"
        yield Damaged(f"{name}, byte {offset:,}: {cause}")
        start = _find(file, _GZIP if is_packed else b"\nhttp" if is_arc else _WARC, offset + 1)
        start = start and start + (is_arc and not is_packed)


def has_digest(body: bytes, digest: str) -> bool:
    algorithm, _, given = digest.lower().partition(":")
    if (algorithm := algorithm.replace("-", "")) not in ("md5", "sha1", "sha256", "sha512"):
        return False
    found = hashlib.new(algorithm, body).digest()
    return given.rstrip("=") in (found.hex(), base64.b32encode(found).decode().lower().rstrip("="))


def _next(reader: Any, limit: int) -> Record | Skipped | Damaged | None:
    record = next(reader)
    warc, kind, checker = record.rec_headers, record.rec_type, record.digest_checker
    url = warc["WARC-Target-URI"] or ""
    if record.format != "warc" or not str(warc["Content-Length"]).isdigit():
        raise ValueError("not a WARC record")
    is_run = kind == "metadata" and warc[RUN_HEADER] is not None
    wanted = is_run or (kind in ("request", "response") and record.http_headers is not None)
    body = record.raw_stream.read(limit + 1) if wanted else b""
    reader.read_to_end()
    if record.raw_stream.limit:
        raise ValueError("the record is cut short")
    if kind == "revisit":
        return Record(kind, url, warc, record.http_headers, b"")
    if not wanted:
        return None if kind in _COMPANIONS else NOT_HTTP
    if len(body) > limit:
        return Damaged(f"{url}: the body is larger than DOWNLOAD_MAXSIZE")
    try:
        body = body if is_run else _unchunked(record.http_headers, body)
    except ChunkedDataException:
        return Damaged(f"{url}: the body is cut short")
    # WARC 1.1 takes the payload's digest without the chunking, and warcio with it.
    is_dechunked = all(problem.startswith("payload digest failed") for problem in checker.problems)
    if checker.passed is False and not (
        is_dechunked and has_digest(body, warc["WARC-Payload-Digest"] or "")
    ):
        return Damaged(f"{url}: the record does not match its digest")
    if warc["WARC-Truncated"]:
        return Damaged(f"{url}: the body is cut short")
    return Record(kind, url, warc, record.http_headers, body, checker.passed is not None)


def _unchunked(http: Any, body: bytes) -> bytes:
    chunked = "chunked" in (http["Transfer-Encoding"] or "").lower()
    if not chunked or not _CHUNK_HEAD.match(body):  # Some writers undo it, and keep the header.
        return body
    return bytes(ChunkedDataReader(io.BytesIO(body), raise_exceptions=True).read())


def _find(file: IO[bytes], magic: bytes, start: int) -> int | None:
    while True:
        file.seek(start)
        block = file.read(_STEP + len(magic))
        if (found := block.find(magic)) >= 0:
            return start + found
        if len(block) <= _STEP:
            return None
        start += _STEP
