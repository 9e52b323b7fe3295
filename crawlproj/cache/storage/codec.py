"""Turns entries and dictionaries into versioned, checksummed bytes, and back.

docs/formats.md describes the layout. Nothing in it may change within a format version.
"""

import hashlib
import json
import math
import struct
import sys
from dataclasses import fields
from functools import cached_property
from typing import Any

from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

VERSION = 2
MAX_DICTIONARY_SIZE = 128 * 1024
_LEVEL = 3
_PACKED = b"\x89CP%c" % VERSION
_PLAIN = b"crawlproj-entry %d " % VERSION
_CHECKSUM_SIZE = 8
_NO_DICTIONARY = bytes(16)
_HEAD = struct.Struct("!16sQ")  # The dictionary's name, and the payload's size.
_HEAD_AT = len(_PACKED) + _CHECKSUM_SIZE
_PACKED_FORMS = (b"\x89CP\x01", _PACKED)
_PLAIN_FORMS = (b"crawlproj-entry 1 ", _PLAIN)
FIELDS = [field.name for field in fields(Entry) if field.name != "body"]
_TWINS = (("response_url", "url"), ("validated", "stored"))
_BLANK = Entry(url="", response_url="", stored=math.nan, validated=math.nan)
_DEFAULTS = [(name, getattr(_BLANK, name)) for name in FIELDS]
# Stands before the page in every dictionary, so that field names cost an entry next to nothing.
# It also keeps a page from passing for a trained dictionary by starting with zstd's magic number.
_PRIMER = (
    b'["Server","Cache-Control","Last-Modified","Etag","Expires","Set-Cookie","Vary"],["Date","'
    b'{"url":"https://www.","response_url":"http://","method":"GET","request_body_hash":"",'
    b'"anonymous":true,"status":200,"headers":[["Content-Length","0"],'
    b'["Content-Type","text/html; charset=utf-8"]],'
    b'"vary":{},"kind":"html","encoding":null,"protocol":"HTTP/1.1","stored":1,"validated":1,'
    b'"revision":0}\n'
)
_to_json = json.JSONEncoder(separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Dictionary:
    """A page's content, which other pages of its site are compressed against."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.name = hashlib.sha256(content).digest()[:16]
        self.zstd = zstd.ZstdDict(_PRIMER + content, is_raw=True)

    @classmethod
    def from_page(cls, body: bytes) -> "Dictionary":
        if len(body) > MAX_DICTIONARY_SIZE:  # A template is at the two ends of a page.
            tail = MAX_DICTIONARY_SIZE // 4
            body = body[: MAX_DICTIONARY_SIZE - tail] + body[-tail:]
        return cls(body)

    @classmethod
    def decode(cls, name: bytes, data: bytes) -> "Dictionary":
        dictionary = cls(_decompress(data, MAX_DICTIONARY_SIZE, None))
        if dictionary.name != name:
            raise CacheDamaged("a dictionary does not match its hash")
        return dictionary

    @cached_property
    def encoded(self) -> bytes:
        return zstd.compress(self.content, _LEVEL)

    @cached_property
    def compressor(self) -> zstd.ZstdCompressor:
        return zstd.ZstdCompressor(_LEVEL, zstd_dict=self.zstd.as_digested_dict)


def payload(entry: Entry) -> bytes:
    """One line of JSON, then the body. The JSON leaves out what a reader would assume."""
    said = {name: v for name, default in _DEFAULTS if (v := getattr(entry, name)) != default}
    said["url"], said["response_url"] = entry.url, entry.response_url
    for name, twin in _TWINS:
        if said[name] == said[twin]:
            del said[name]
    return _to_json(said).encode() + b"\n" + entry.body


def compress(data: bytes, dictionary: Dictionary | None) -> bytes:
    if dictionary is None:
        return zstd.compress(data, _LEVEL)
    return dictionary.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def seal_packed(key: bytes, frame: bytes, size: int, dictionary: Dictionary | None) -> bytes:
    rest = _HEAD.pack(dictionary.name if dictionary else _NO_DICTIONARY, size) + frame
    return _PACKED + _checksum(key, rest) + rest


def seal_plain(key: bytes, data: bytes) -> bytes:
    return _PLAIN + _checksum(key, data).hex().encode() + b"\n" + data


def check(key: bytes, blob: bytes) -> tuple[bytes, int]:
    """Test the checksum. Return the name of the dictionary needed, if any, and the payload size."""
    if blob.startswith(_PACKED_FORMS) and len(blob) >= _HEAD_AT + _HEAD.size:
        if blob[len(_PACKED) : _HEAD_AT] == _checksum(key, blob[_HEAD_AT:]):
            name, size = _HEAD.unpack_from(blob, _HEAD_AT)
            return (b"" if name == _NO_DICTIONARY else name), size
    elif blob.startswith(_PLAIN_FORMS):
        line, _, data = blob.partition(b"\n")
        if line[len(_PLAIN) :] == _checksum(key, data).hex().encode():
            return b"", len(data)
    else:
        raise CacheDamaged("not a cache entry")
    raise CacheDamaged("wrong checksum")


def decode(blob: bytes, dictionary: Dictionary | None) -> Entry:
    """Read a blob that has passed `check`."""
    if blob.startswith(_PLAIN_FORMS):
        data = blob.partition(b"\n")[2]
    else:
        size = _HEAD.unpack_from(blob, _HEAD_AT)[1]
        data = _decompress(blob[_HEAD_AT + _HEAD.size :], size, dictionary)
    line, _, body = data.partition(b"\n")
    try:
        said: dict[str, Any] = _from_json(line.decode())
        if blob.startswith((_PACKED_FORMS[0], _PLAIN_FORMS[0])):
            del said["revision"]
            said["traits"] = None
        for name, twin in _TWINS:
            said.setdefault(name, said[twin])
        said["headers"] = [(name, value) for name, value in said.get("headers", ())]
        return Entry(body=body, **said)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise CacheDamaged(f"unreadable fields ({error})") from None


def _checksum(key: bytes, data: bytes) -> bytes:
    # The key is covered too, so that a damaged index can't hand out another page.
    digest = hashlib.sha256(key)
    digest.update(data)
    return digest.digest()[:_CHECKSUM_SIZE]


def _decompress(frame: bytes, limit: int, dictionary: Dictionary | None) -> bytes:
    decompressor = zstd.ZstdDecompressor(dictionary.zstd if dictionary else None)
    try:
        data = decompressor.decompress(frame, limit + 1)
    except (zstd.ZstdError, OverflowError) as error:
        raise CacheDamaged(str(error)) from None
    if not decompressor.eof or len(data) > limit:
        raise CacheDamaged("wrong size")
    return data
