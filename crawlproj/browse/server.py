"""The HTTP side: who may ask, what a browser may do with the answer, and the signs of progress."""

import itertools
import os
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from importlib.resources import files

from aiohttp import web

from crawlproj.browse.pool import Pool, WorkerDied
from crawlproj.utils.errors import SetupError

# Any port, since a tunnel may change it. Another name would be a site that points at loopback.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
# Our own screens need no script either.
_OWN_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self' data:; frame-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_STORED_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline' data:; img-src data:; font-src data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)
_STATIC = {"style.css": "text/css", "icon.svg": "image/svg+xml"}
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
        given, slash, screen = request.rel_url.raw_path[1:].partition("/")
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
            async with aclosing(self._view(screen, request.rel_url.raw_query_string)) as parts:
                async for status, text in parts:
                    if not response.prepared:
                        response.set_status(status)
                        await response.prepare(request)
                    await response.write(text.encode(errors="replace"))
        return response

    def _refusal(self, request: web.Request, token: str, screen: str) -> str:
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            return "This page answers only at 127.0.0.1 and localhost."
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return "Open the address that `scrapy browse` printed. Each start has its own."
        if screen == "frame" and request.headers.get("Sec-Fetch-Dest", "iframe") != "iframe":
            return "A stored page is shown only in its frame."
        return ""

    async def _view(self, screen: str, query: str) -> AsyncGenerator[tuple[int, str]]:
        """The worker's pieces, with signs of progress between them."""
        self._wanted.add(number := str(next(self._numbers)))
        began, entries, has_begun, stop = time.monotonic(), 0, False, _STOP.format(number)
        try:
            async with aclosing(self._pool.answer(screen, query)) as pieces:
                async for piece in pieces:
                    if piece:
                        entries, has_begun = piece.entries, has_begun or bool(piece.text)
                        if piece.text:
                            yield piece.status, piece.text
                    elif number not in self._wanted:
                        yield 503, _ENDING.format("Stopped before the end.")
                        return
                    elif has_begun:
                        yield 200, stop + _progress(entries, time.monotonic() - began)
                        stop = ""
        except WorkerDied:
            yield 503, _ENDING.format("This view's process has died, perhaps for want of memory.")
        finally:
            self._wanted.discard(number)


def _progress(entries: int, seconds: float) -> str:
    """The style sheet shows only the last of these, and none once the footer has come."""
    done = f"{entries:,} pages, " if entries else ""
    return f'<div class="progress" role="status">Working: {done}{seconds:.0f} s</div>'
