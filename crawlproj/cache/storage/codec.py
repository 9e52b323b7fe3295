"""Turns entries and dictionaries into versioned, checksummed bytes, and back.

docs/formats.md describes the layout. Nothing in it may change within a format version.
"""

import hashlib
import json
import math
import struct
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import cached_property, partial
from typing import Any, Final

from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Compress = Callable[[bytes], bytes]
ZstdDict = zstd.ZstdDict

VERSION = 3
MAX_DICTIONARY_SIZE = 128 * 1024
BEST_LEVEL = 19
_LEVEL = 3
_WHOLE_VERSION_LEVEL = 9  # One version in 32 is whole, and it outweighs the other 31.
_LARGEST_WINDOW_LOG = 27  # The most that zstd decodes by default.
_TRAINED_SIZE = 110 * 1024
_WHOLE_FRAME: Final = zstd.ZstdCompressor.FLUSH_FRAME
_PACKED = b"\x89CP%c" % VERSION
_PLAIN = b"crawlproj-entry %d " % VERSION
_CHECKSUM_SIZE = 8
_NO_DICTIONARY = bytes(16)
_HEAD = struct.Struct("!16sQ")  # The dictionary's name, and the payload's size.
_HEAD_AT = len(_PACKED) + _CHECKSUM_SIZE
_PACKED_FORMS = (b"\x89CP\x01", b"\x89CP\x02", _PACKED)
_PLAIN_FORMS = (b"crawlproj-entry 1 ", b"crawlproj-entry 2 ", _PLAIN)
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
_VERSION_PRIMER = (
    b'"],["Server","nginx"],["Date","Mon, Tue, Wed, Thu, Fri, Sat, Sun, 01 Jan 2027 00:00 GMT"]],'
    b'"kind":"html","protocol":"HTTP/1.1","stored":17,"validated":18,"ended":18,"ip_address":"1'
    b'","traits":null}\n{"url":'
)
_to_json = json.JSONEncoder(separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Dictionary:
    """What other pages of a site are compressed against: a page's content, or a trained one."""

    def __init__(self, content: bytes, *, trained: bool = False) -> None:
        self.content, self._trained = content, trained
        # Another hash for a trained one, so that no page can pass for it.
        self.name = hashlib.sha512(content).digest()[:16] if trained else name_of(content)

    @classmethod
    def from_page(cls, body: bytes) -> "Dictionary":
        if len(body) > MAX_DICTIONARY_SIZE:  # A template is at the two ends of a page.
            tail = MAX_DICTIONARY_SIZE // 4
            body = body[: MAX_DICTIONARY_SIZE - tail] + body[-tail:]
        return cls(body)

    @classmethod
    def train(cls, payloads: list[bytes]) -> "Dictionary | None":
        """None if zstd finds too little to learn from."""
        try:
            return cls(zstd.train_dict(payloads, _TRAINED_SIZE).dict_content, trained=True)
        except zstd.ZstdError:
            return None

    @classmethod
    def decode(cls, name: bytes, data: bytes) -> "Dictionary":
        content = _decompress(data, MAX_DICTIONARY_SIZE, None)
        for trained in (False, True):
            if (dictionary := cls(content, trained=trained)).name == name:
                return dictionary
        raise CacheDamaged("a dictionary does not match its hash")

    @cached_property
    def encoded(self) -> bytes:
        return zstd.compress(self.content, BEST_LEVEL if self._trained else _LEVEL)

    @cached_property
    def tables(self) -> ZstdDict:
        return self.new_zstd()

    def new_zstd(self) -> ZstdDict:
        if self._trained:
            return ZstdDict(self.content)
        return ZstdDict(_PRIMER + self.content, is_raw=True)


def name_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def payload(entry: Entry) -> bytes:
    """One line of JSON, then the body. The JSON leaves out what a reader would assume."""
    said = {name: v for name, default in _DEFAULTS if (v := getattr(entry, name)) != default}
    said["url"], said["response_url"] = entry.url, entry.response_url
    for name, twin in _TWINS:
        if said[name] == said[twin]:
            del said[name]
    return _to_json(said).encode() + b"\n" + entry.body


def compressor(dictionary: Dictionary | None, level: int = _LEVEL) -> Compress:
    """It holds a megabyte or more, and takes as long to make as ten pages take to compress."""
    tables = dictionary.new_zstd().as_digested_dict if dictionary else None
    return partial(zstd.ZstdCompressor(level, zstd_dict=tables).compress, mode=_WHOLE_FRAME)


def seal_packed(key: bytes, frame: bytes, size: int, dictionary: bytes) -> bytes:
    rest = _HEAD.pack(dictionary or _NO_DICTIONARY, size) + frame
    return _PACKED + _checksum(key, rest) + rest


def pack_whole(key: bytes, data: bytes, *, is_final: bool) -> bytes:
    """For a record that is no entry, and needs no other."""
    frame = zstd.compress(data, _WHOLE_VERSION_LEVEL if is_final else 1)
    return seal_packed(key, frame, len(data), b"")


def unpack_whole(key: bytes, blob: bytes) -> bytes:
    _, size = check(key, blob)
    return _decompress(blob[_HEAD_AT + _HEAD.size :], size, None)


def pack_version(data: bytes, url: str, base: bytes | None) -> tuple[bytes, bytes]:
    """Compress the payload of an earlier version against `base`, which is a later one's body.

    Return the frame and the base's name, which is empty if the two share too little.
    """
    if base is None:
        return zstd.compress(data, _WHOLE_VERSION_LEVEL), b""
    size, parameter = len(data) + len(base), zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: _LEVEL,
        parameter.window_log: min(size.bit_length() + 10, _LARGEST_WINDOW_LOG),
        parameter.enable_long_distance_matching: size > 2**20,
        parameter.checksum_flag: True,  # So that a wrong base can't give a wrong page.
    }
    delta = zstd.compress(data, options=options, zstd_dict=_prefix(url, base))
    if len(delta) * 20 > len(data) and len(whole := zstd.compress(data, _LEVEL)) * 0.9 < len(delta):
        return whole, b""
    return delta, name_of(base)


def decode_version(blob: bytes, url: str, base: bytes | None) -> Entry:
    return _decode(blob, None if base is None else _prefix(url, base))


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
    return _decode(blob, dictionary.tables if dictionary else None)


def _prefix(url: str, base: bytes) -> tuple[ZstdDict, int]:
    return ZstdDict(_PRIMER + _VERSION_PRIMER + ascii(url).encode() + base, is_raw=True).as_prefix


def _decode(blob: bytes, dictionary: Any) -> Entry:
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
        said.pop("failed", None)  # Of version 2. The failure's own times say the same.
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


def _decompress(frame: bytes, limit: int, dictionary: Any) -> bytes:
    try:
        decompressor = zstd.ZstdDecompressor(dictionary)
        data = decompressor.decompress(frame, limit + 1)
    except (zstd.ZstdError, OverflowError) as error:
        raise CacheDamaged(str(error)) from None
    if not decompressor.eof or len(data) > limit:
        raise CacheDamaged("wrong size")
    return data
