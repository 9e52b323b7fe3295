"""Removes a Content-Encoding strictly. Scrapy's own decoder passes a cut stream on as whole."""

import io
import sys
import zlib
from collections.abc import Callable, Iterator

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STEP = 1024 * 1024
_MAX_LAYERS = 5


class BrokenBody(Exception):
    """The body is cut short, or is not what its Content-Encoding says."""


class OversizedBody(Exception):
    """The body unpacks past the limit."""


def unpack(body: bytes, header: str, max_size: int) -> tuple[bytes, str]:
    """Undo the codings in `header`, last first. Return the body, and those that are unknown."""
    codings = [coding for part in header.lower().split(",") if (coding := part.strip())]
    if len(codings) > _MAX_LAYERS:
        raise BrokenBody(f"the body has more than {_MAX_LAYERS} layers of Content-Encoding")
    while codings and codings[-1] in _DECODERS:
        coding = codings.pop()
        pieces, size = [], 0
        try:
            for piece in _DECODERS[coding](body):
                size += len(piece)
                if max_size and size > max_size:
                    raise OversizedBody(
                        f"the body unpacks to more than DOWNLOAD_MAXSIZE ({max_size:,} bytes)"
                    )
                pieces.append(piece)
        except (EOFError, zlib.error, zstd.ZstdError, brotli.error) as error:
            raise BrokenBody(f"the body is not valid {coding}: {error}") from None
        body = b"".join(pieces)
    return body, ", ".join(codings)


def _inflate(data: bytes, wbits: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(wbits)
    view, position = memoryview(data), 0
    # Small input steps keep `unconsumed_tail` and `unused_data`, which are copies, small.
    while position < len(data):
        step = view[position : position + 16384]
        yield stream.decompress(step, _STEP)
        position += len(step) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if stream.eof:
            if not data.startswith(b"\x1f\x8b", position):  # Servers append stray bytes.
                return
            stream = zlib.decompressobj(wbits)
    yield stream.flush()
    if not stream.eof:
        raise EOFError("it is cut short")


def _gzip(data: bytes) -> Iterator[bytes]:
    return _inflate(data, 16 + zlib.MAX_WBITS)


def _deflate(data: bytes) -> Iterator[bytes]:
    # RFC 9110 §8.4.1.2: some servers leave out the zlib wrapper.
    wrapped = len(data) > 1 and data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
    return _inflate(data, zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)


def _brotli(data: bytes) -> Iterator[bytes]:
    stream = brotli.Decompressor()
    yield stream.process(data, output_buffer_limit=_STEP)
    while not stream.is_finished():
        if not (piece := stream.process(b"", output_buffer_limit=_STEP)):
            raise EOFError("it is cut short")
        yield piece


def _zstd(data: bytes) -> Iterator[bytes]:
    with zstd.ZstdFile(io.BytesIO(data)) as stream:
        while piece := stream.read(_STEP):
            yield piece


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
    "identity": lambda data: iter([data]),
}
