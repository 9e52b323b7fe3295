"""The HTTP side: who may ask, what a browser may do with the answer, and the signs of progress."""

import itertools
import os
import re
import secrets
import shutil
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from crawlproj.browse.pool import Piece, Pool, WorkerDied
from crawlproj.utils.errors import SetupError

# Any port, since a tunnel may change it. Another name would be a site that points at loopback.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
# The only script is live.js. No answer that holds scraped text has a script's type.
_OWN_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self' data:; frame-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_STORED_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline' data:; img-src data:; font-src data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)
_STATIC = {"style.css": "text/css", "icon.svg": "image/svg+xml", "live.js": "text/javascript"}
# It opens in a hidden frame, and so leaves the view alone.
_STOP = '<a class="stop" href="./stop?{}" target="out">Stop</a><iframe name="out" hidden></iframe>'
_ENDING = '<p class="notice warn" role="alert">{}</p><footer></footer>'
_LONGEST_ADDRESS = 2**21  # It may hold a page's URL or a row's key.


@asynccontextmanager
async def serving(pool: Pool, port: int) -> AsyncIterator[str]:
    """Gives the address. Its token is in the path, as a cookie would go to every local port."""
    server, app = _Server(pool), web.Application()
    app.router.add_get("/{path:.*}", server.answer, allow_head=False)
    app.on_shutdown.append(server.stop_all)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=1,
        max_line_size=_LONGEST_ADDRESS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SetupError(f"Can't listen on port {port}: {cause}. Try another --port.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/{server.token}/"
    finally:
        await runner.cleanup()


class _Server:
    def __init__(self, pool: Pool) -> None:
        self.token, self._pool = secrets.token_urlsafe(24), pool
        self._numbers = itertools.count(1)
        self._wanted: set[str] = set()  # The views that are under way, and not told to stop.

    async def stop_all(self, app: web.Application) -> None:
        self._wanted.clear()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        given, slash, path = request.rel_url.raw_path[1:].partition("/")
        screen = path.partition("/")[2] if path.startswith("@") else path
        policy = _STORED_POLICY if screen == "frame" else _OWN_POLICY
        headers = _HEADERS | {"Content-Security-Policy": policy}
        if refusal := self._refusal(request, given, screen):
            return web.Response(status=403, text=refusal, headers=headers)
        if not slash:
            raise web.HTTPFound(f"/{self.token}/")
        if screen == "stop":  # With no content, the browser keeps what the view has found.
            self._wanted.discard(request.query_string)
            return web.Response(status=204, headers=_HEADERS)
        if screen in _STATIC:
            body = (files("crawlproj.browse") / "static" / screen).read_bytes()
            return web.Response(body=body, content_type=_STATIC[screen], headers=headers)
        headers["Content-Type"] = "text/html; charset=utf-8"
        response = web.StreamResponse(headers=headers)
        with suppress(ConnectionError):
            async with aclosing(self._view(path, request.rel_url.raw_query_string)) as pieces:
                async for piece in pieces:
                    if piece.download:
                        await _send_file(Path(piece.download), request, response)
                    elif not response.prepared:
                        response.set_status(piece.status)
                        await response.prepare(request)
                    await response.write(piece.text.encode(errors="replace"))
        return response

    def _refusal(self, request: web.Request, token: str, screen: str) -> str:
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            return "This page answers only at 127.0.0.1 and localhost."
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return "Open the address that `scrapy browse` printed. Each start has its own."
        if screen == "frame" and request.headers.get("Sec-Fetch-Dest", "iframe") != "iframe":
            return "A stored page is shown only in its frame."
        return ""

    async def _view(self, path: str, query: str) -> AsyncGenerator[Piece]:
        """The worker's pieces, with signs of progress between them."""
        self._wanted.add(number := str(next(self._numbers)))
        began, entries, has_begun, stop = time.monotonic(), 0, False, _STOP.format(number)
        try:
            async with aclosing(self._pool.answer(path, query)) as pieces:
                async for piece in pieces:
                    if piece:
                        entries, has_begun = piece.entries, has_begun or bool(piece.text)
                        if piece.text or piece.download:
                            yield piece
                    elif number not in self._wanted:
                        yield _ending("Stopped before the end.")
                        return
                    elif has_begun:
                        sign = stop + _progress(entries, time.monotonic() - began)
                        yield Piece(200, sign, entries, False)
                        stop = ""
        except WorkerDied:
            yield _ending("This view's process has died, perhaps for want of memory.")
        finally:
            self._wanted.discard(number)


async def _send_file(path: Path, request: web.Request, response: web.StreamResponse) -> None:
    """With its length, by which a browser knows a download that was cut short."""
    try:
        response.headers["Content-Type"] = "application/octet-stream"
        response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(path.name)}"
        response.content_length = path.stat().st_size
        await response.prepare(request)
        with path.open("rb") as file:
            while block := file.read(2**20):
                await response.write(block)
    finally:
        shutil.rmtree(path.parent, ignore_errors=True)


def _ending(message: str) -> Piece:
    return Piece(503, _ENDING.format(message), 0, True)


def _progress(entries: int, seconds: float) -> str:
    """The style sheet shows only the last of these, and none once the footer has come."""
    done = f"{entries:,} pages, " if entries else ""
    return f'<div class="progress" role="status">Working: {done}{seconds:.0f} s</div>'
