"""Keeps a stored Set-Cookie from overwriting a cookie of the live session."""

from collections import defaultdict
from collections.abc import Hashable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.python import to_bytes

from crawlproj.cache import steps
from crawlproj.cache.keys.traits import cookie_pairs, split_cookie


class LiveCookies:
    """Remembers which cookies the server or the spider has set during this crawl."""

    def __init__(self) -> None:
        self._names: defaultdict[tuple[Hashable, str], set[bytes]] = defaultdict(set)
        self._replayed: defaultdict[tuple[Hashable, str], set[bytes]] = defaultdict(set)

    @property
    def has_any(self) -> bool:
        return bool(self._names)

    def note_request(self, request: Request) -> None:
        self._names[scope_of(request)].update(to_bytes(n or "") for n, _ in cookie_pairs(request))

    def note_response(self, request: Request, lines: list[bytes]) -> None:
        self._names[scope_of(request)].update(map(_name, lines))

    def names(self, request: Request) -> set[str]:
        """The cookies that the request's jar has been given, live or from the cache."""
        scope = scope_of(request)
        return {name.decode("latin-1") for name in self._names[scope] | self._replayed[scope]}

    def harmless(self, request: Request, lines: list[bytes]) -> list[bytes]:
        """The stored Set-Cookie lines that the jar may take."""
        scope = scope_of(request)
        sent = {_name(c) for line in request.headers.getlist(b"Cookie") for c in line.split(b";")}
        live = self._names[scope] | (sent - self._replayed[scope])
        pairs = (split_cookie(line.decode("latin-1")) for line in lines)
        live -= {name.encode("latin-1") for name in steps.preferences(request, pairs)}
        lines = [line for line in lines if _name(line) not in live]
        self._replayed[scope].update(map(_name, lines))
        return lines


def scope_of(request: Request) -> tuple[Hashable, str]:
    # Wider than a cookie's real domain, since withholding a stored cookie is the safe mistake.
    labels = (urlparse_cached(request).hostname or "").split(".")
    return request.meta.get("cookiejar"), ".".join(labels[-2:])


def _name(line: bytes) -> bytes:
    return line.partition(b"=")[0].strip()
