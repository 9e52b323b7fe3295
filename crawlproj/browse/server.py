"""The HTTP side: who may ask, what a browser may do with the answer, and the signs of progress."""

import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from html import escape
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
_LONGEST_ADDRESS = 2**21  # It may hold a page's URL or a row's key.


@asynccontextmanager
async def serving(pool: Pool, port: int) -> AsyncIterator[str]:
    """Gives the address. Its token is in the path, as a cookie would go to every local port."""
    token, app = secrets.token_urlsafe(24), web.Application()
    app.router.add_get("/{path:.*}", partial(_answer, pool, token), allow_head=False)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        max_line_size=_LONGEST_ADDRESS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SetupError(f"Can't listen on port {port}: {cause}. Try another --port.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()


async def _answer(pool: Pool, token: str, request: web.Request) -> web.StreamResponse:
    given, slash, screen = request.rel_url.raw_path[1:].partition("/")
    is_stored = screen == "frame"
    headers = _HEADERS | {"Content-Security-Policy": _STORED_POLICY if is_stored else _OWN_POLICY}
    refuse = partial(web.Response, status=403, headers=headers)
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        return refuse(text="This page answers only at 127.0.0.1 and localhost.")
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return refuse(text="Open the address that `scrapy browse` printed. Each start has its own.")
    if is_stored and request.headers.get("Sec-Fetch-Dest", "iframe") != "iframe":
        return refuse(text="A stored page is shown only in its frame.")
    if not slash:
        raise web.HTTPFound(f"/{token}/")
    if screen in _STATIC:
        body = (files("crawlproj.browse") / "static" / screen).read_bytes()
        return web.Response(body=body, content_type=_STATIC[screen], headers=headers)
    response = web.StreamResponse(headers=headers | {"Content-Type": "text/html; charset=utf-8"})
    with suppress(ConnectionError):
        await _relay(pool, screen, request, response)
    return response


async def _relay(
    pool: Pool, screen: str, request: web.Request, response: web.StreamResponse
) -> None:
    async def write(text: str, status: int = 200) -> None:
        if not response.prepared:
            response.set_status(status)
            await response.prepare(request)
        await response.write(text.encode(errors="replace"))

    query, began, entries = request.rel_url.raw_query_string, time.monotonic(), 0
    try:
        async with aclosing(pool.answer(screen, query)) as pieces:
            async for piece in pieces:
                if piece:
                    entries = piece.entries
                    if piece.text:
                        await write(piece.text, piece.status)
                elif response.prepared:
                    await write(_progress(query, entries, time.monotonic() - began))
    except WorkerDied:
        cause = "The process that made this view has died, perhaps for want of memory."
        await write(f'<p class="notice bad" role="alert">{cause}</p><footer></footer>', 503)


def _progress(query: str, entries: int, seconds: float) -> str:
    """The style sheet shows only the last of these, and none once the footer has come."""
    done = f"{entries:,} pages gone through, " if entries else ""
    return (
        f'<div class="progress" role="status"><progress></progress> Working: {done}{seconds:.0f} s'
        f' <a href="?{escape(query)}&amp;stop=1">Stop</a></div>'
    )
