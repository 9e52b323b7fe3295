"""A keep-alive HTTP/1.1 server for the practice site, on loopback.

It is built on asyncio streams because http.server, with a thread for each connection, would be
the slowest part of a benchmark.
"""

import asyncio
import json
import math
import re
import socket
import threading
import time
import zlib
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from crawlproj.practice.edition import Edition
from crawlproj.practice.site import find

# The target may be a whole URL (RFC 9112, section 3.2.2), as it is from a client of a proxy.
_REQUEST_LINE = re.compile(r"([A-Z]+) (?:https?://[^/ ]+)?(/[^ ]*) (HTTP/1\.[01])")


class _Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    keep_alive: bool


_MALFORMED = _Request("", "", {}, keep_alive=False)


class PracticeServer:
    """Serves the site from a daemon thread, between `start()` and `stop()` or in a `with` block.

    `port` 0 takes a free one. `latency` is the seconds before each reply. `log` is overwritten
    with one JSON line for each request.
    """

    def __init__(
        self,
        port: int = 0,
        countries: int = 252,
        latency: float = 0.0,
        log: Path | None = None,
        day: int = 1,
        bad_day: bool = False,
    ) -> None:
        if not 0 <= port <= 65535:
            raise ValueError(f"port must be between 0 and 65535, not {port}")
        self.edition = Edition(countries, day, bad_day)
        if not 0 <= latency < math.inf:
            raise ValueError(f"latency must be a finite number of seconds from 0, not {latency}")
        self.port, self.latency, self.log = port, latency, log
        self._log_file: TextIO | None = None
        self._running: ExitStack | None = None

    @property
    def url(self) -> str:
        """The address of the home page, with its final slash."""
        return f"http://127.0.0.1:{self.port}/"

    def start(self) -> int:
        """Start serving and return the port. Raises OSError if it is taken."""
        if self._running is not None:
            raise RuntimeError(f"the practice site is already running at {self.url}")
        with ExitStack() as stack:
            # Bound here and not in the thread, so that the caller gets the error.
            listener = stack.enter_context(socket.create_server(("127.0.0.1", self.port)))
            self.port = int(listener.getsockname()[1])
            if self.log:
                self._log_file = stack.enter_context(self.log.open("w", 1, "utf-8"))
            stopped: Future[None] = Future()
            serving = self._serve(listener, stopped)
            thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stopped.set_result, None)
            self._running = stack.pop_all()
        return self.port

    def stop(self) -> None:
        """Close the port and every connection. Does nothing if the server is not running."""
        if self._running is not None:
            self._running.close()
            self._running = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def _serve(self, listener: socket.socket, stopped: Future[None]) -> None:
        server = await asyncio.start_server(self._converse, sock=listener, backlog=1024)
        await asyncio.wrap_future(stopped)
        server.close()  # asyncio.run() then cancels the conversations.

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio turns Nagle's algorithm off only on sockets that it has made itself.
        connection = writer.get_extra_info("socket")
        try:
            with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while await self._answer(await _read_request(reader), writer):
                    pass
        finally:
            writer.close()

    async def _answer(self, request: _Request, writer: asyncio.StreamWriter) -> bool:
        """Send the reply, and say whether the connection stays open."""
        status, headers, body = _respond(request, self.edition)
        if self._log_file:
            entry = {"time": time.time(), "path": request.target, "status": status.value}
            self._log_file.write(json.dumps(entry) + "\n")
        if self.latency:
            await asyncio.sleep(self.latency)
        if not request.keep_alive:
            headers["Connection"] = "close"
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n".encode()
        writer.write(head if request.method == "HEAD" else head + body)
        await writer.drain()
        return request.keep_alive


async def _read_request(reader: asyncio.StreamReader) -> _Request:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except asyncio.LimitOverrunError:
        return _MALFORMED
    first, *lines = head.decode("latin-1").strip().split("\r\n")
    if not (match := _REQUEST_LINE.fullmatch(first)):
        return _MALFORMED
    fields = (line.partition(":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in fields}
    # A body is never read, so it would be taken for the next request.
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    closing = match[3] == "HTTP/1.0" or "close" in headers.get("connection", "").lower()
    return _Request(match[1], match[2], headers, keep_alive=not (has_body or closing))


def _respond(request: _Request, edition: Edition) -> tuple[HTTPStatus, dict[str, str], bytes]:
    if request is _MALFORMED:
        return _error(HTTPStatus.BAD_REQUEST)
    if request.method not in ("GET", "HEAD"):
        return _error(HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD")
    origin = "http://" + re.sub(r"[^\w.:-]", "", request.headers.get("host", ""), flags=re.ASCII)
    if not (document := find(request.target.partition("?")[0], edition, origin)):
        return _error(HTTPStatus.NOT_FOUND)
    content_type, body = document
    etag = f'"{zlib.crc32(body):08x}"'
    held = request.headers.get("if-none-match", "")
    if etag in held or held == "*":
        return HTTPStatus.NOT_MODIFIED, {"ETag": etag}, b""
    headers = {"Content-Type": content_type, "Content-Length": str(len(body)), "ETag": etag}
    return HTTPStatus.OK, headers, body


def _error(status: HTTPStatus, **extra: str) -> tuple[HTTPStatus, dict[str, str], bytes]:
    body = status.phrase.encode()
    return status, {"Content-Type": "text/plain", "Content-Length": str(len(body)), **extra}, body
