"""Keeps a stored Set-Cookie from overwriting a cookie of the live session."""

from collections import defaultdict
from collections.abc import Hashable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.python import to_bytes


class LiveCookies:
    """Remembers which cookies the server or the spider has set during this crawl."""

    def __init__(self) -> None:
        self._names: defaultdict[tuple[Hashable, str], set[bytes]] = defaultdict(set)
        self._replayed: defaultdict[tuple[Hashable, str], set[bytes]] = defaultdict(set)

    def note_request(self, request: Request) -> None:
        cookies = request.cookies
        names = cookies if isinstance(cookies, dict) else [c.get("name", "") for c in cookies]
        self._names[_scope(request)].update(to_bytes(name) for name in names)

    def note_response(self, request: Request, lines: list[bytes]) -> None:
        self._names[_scope(request)].update(map(_name, lines))

    def harmless(self, request: Request, lines: list[bytes]) -> list[bytes]:
        """The stored Set-Cookie lines that the jar may take."""
        scope = _scope(request)
        sent = {_name(c) for line in request.headers.getlist(b"Cookie") for c in line.split(b";")}
        live = self._names[scope] | (sent - self._replayed[scope])
        lines = [line for line in lines if _name(line) not in live]
        self._replayed[scope].update(map(_name, lines))
        return lines


def _scope(request: Request) -> tuple[Hashable, str]:
    # Wider than a cookie's real domain, since withholding a stored cookie is the safe mistake.
    labels = (urlparse_cached(request).hostname or "").split(".")
    return request.meta.get("cookiejar"), ".".join(labels[-2:])


def _name(line: bytes) -> bytes:
    return line.partition(b"=")[0].strip()
