"""Find a page's real encoding, which is not always the one that it or its server names."""

import re

from frostwork import encoding as whatwg

from crawlproj.parsing import gbk

_UTF8 = "utf-8"
_LATIN1 = "cp1252"  # What browsers take iso-8859-1 and us-ascii to mean.
_HEADER_CHARSET = re.compile(r"""charset\s*+=[\s"']*+([\w.:-]++)""", re.ASCII | re.IGNORECASE)
_HIGH_BYTE = re.compile(rb"[\x80-\xff]")
_TWO_WIDE_CHARACTERS = re.compile(rb"[\x81-\xfe]{4}")
_SAMPLE_BYTES = 32_768  # Guessing is slow, and no surer from more.


def decode(body: bytes, content_type: str = "") -> str:
    """The text of a page, without its BOM. Broken bytes become U+FFFD."""
    codec = detect(body, content_type)
    text = gbk.decode(body) if codec == gbk.CODEC else whatwg.decode(body, codec)
    return text.removeprefix("\ufeff")


def detect(body: bytes, content_type: str = "") -> str:
    """The name of the Python codec for a page, given its Content-Type header."""
    if bom := whatwg.bom_encoding(body):
        return _codec(bom[0]) or _UTF8
    match = _HEADER_CHARSET.search(content_type)
    header = _codec(match[1]) if match else None
    if header == _UTF8 and _is_valid(body, _UTF8):
        return _UTF8
    if header in ("utf-16-le", "utf-16-be") and b"\0" in body:
        return header
    labels = [header, _codec(whatwg.declared_encoding(body))]
    return _weigh(body, [label for label in labels if label and not label.startswith("utf-16")])


def _codec(label: str | None) -> str | None:
    name = whatwg.codec_name(label) if label else None
    if name in ("replacement", "x-user-defined"):  # These two decode no text.
        return None
    return gbk.CODEC if name == "gbk" else name


def _weigh(body: bytes, labels: list[str]) -> str:
    """Choose among the labels, header first, and what the bytes themselves suggest."""
    # Servers send UTF-8 and Latin-1 by default, whatever the page. Any other label was meant.
    meant = next((label for label in labels if label not in (_UTF8, _LATIN1)), None)
    if body.isascii():
        return meant or next(iter(labels), _UTF8)
    if _reads_as_utf8(body, labels):
        return _UTF8
    if meant:
        return meant
    sample = _sample(body)
    if _reads_as_gbk(sample):
        return gbk.CODEC
    if labels:
        return _LATIN1 if _LATIN1 in labels else _UTF8
    return _codec(whatwg.autodetect_encoding(sample)) or _LATIN1


def _reads_as_utf8(body: bytes, labels: list[str]) -> bool:
    """Whether the page is UTF-8, broken bytes aside. Other encodings seldom pass for it."""
    text = body.decode(_UTF8, "ignore")
    broken = len(body) - len(text.encode())
    sound = len(text) - len(text.encode("ascii", "ignore"))
    if _UTF8 in labels:
        return sound >= broken
    if gbk.CODEC in labels and not broken and _is_valid(body, "gb2312"):
        # A word or two of GB2312 can be valid UTF-8, but then it does not read as Chinese.
        return max(text) >= "\u2000"
    return sound > 2 * broken


def _reads_as_gbk(sample: bytes) -> bool:
    if not _TWO_WIDE_CHARACTERS.search(sample):
        return False
    text = gbk.decode(sample)
    wide = len(text) - len(text.encode("ascii", "ignore"))
    if text.count("\ufffd") > 1 + wide // 20:
        return False
    # The detector rules an encoding out at its first error, so it gets the repaired bytes.
    return whatwg.autodetect_encoding(text.replace("\ufffd", "").encode(gbk.CODEC)) == "GBK"


def _sample(body: bytes) -> bytes:
    """The part of the page around its first non-ASCII text, cut between characters."""
    first = _HIGH_BYTE.search(body)
    start = max(first.start() - 100, 0) if first else 0
    end = body.find(b"<", start + _SAMPLE_BYTES, start + 2 * _SAMPLE_BYTES)
    return body[start : end if end > 0 else start + 2 * _SAMPLE_BYTES]


def _is_valid(body: bytes, codec: str) -> bool:
    try:
        body.decode(codec)
    except UnicodeDecodeError:
        return False
    return True
