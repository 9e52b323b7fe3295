"""A page's key: Scrapy's fingerprint of the request, and who asks."""

import hashlib
import json

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.request import RequestFingerprinterProtocol

from crawlproj.cache.entry import Ref
from crawlproj.utils.text import redact

KEY_SIZE = 20
_COOKIES = "_cache_cookies"
_META = frozenset({"cookiejar", "cache_identity", _COOKIES})
_HEADERS = frozenset({b"Authorization", b"Cookie"})


class Keys:
    def __init__(self, fingerprinter: RequestFingerprinterProtocol, settings: BaseSettings) -> None:
        self._fingerprinter = fingerprinter
        self._has_jar = settings.getbool("COOKIES_ENABLED")

    def ref(self, request: Request) -> Ref:
        key = self._fingerprinter.fingerprint(request)
        if (asker := self._asker(request)) or len(key) != KEY_SIZE:
            key = hashlib.sha256(key + asker).digest()[:KEY_SIZE]
        return Ref(key, redact(request.url))

    def is_plain(self, ref: Ref) -> bool:
        """Whether `ref` is the key of a GET request for its URL from nobody in particular."""
        try:
            return self.ref(Request(ref.url)).key == ref.key
        except ValueError:
            return False

    def is_anonymous(self, request: Request) -> bool:
        """Whether anyone who asks would be shown the same page, as far as the request tells."""
        return (
            request.method == "GET"
            and b"Cookie" not in request.headers
            and redact(request.url) == request.url
            and not self._asker(request)
        )

    def _asker(self, request: Request) -> bytes:
        meta, headers = request.meta, request.headers
        if not request.cookies and _META.isdisjoint(meta) and _HEADERS.isdisjoint(headers):
            return b""
        # The jar's own Cookie header changes from session to session, so it is left out.
        by_hand = not self._has_jar or meta.get("dont_merge_cookies")
        parts = [
            meta.get("cookiejar"),
            meta.get("cache_identity"),
            headers.getlist(b"Authorization") or None,
            _explicit_cookies(request) or meta.get(_COOKIES),
            (headers.getlist(b"Cookie") or None) if by_hand else None,
        ]
        if parts.count(None) == len(parts):
            return b""
        return json.dumps([None if part is None else repr(part) for part in parts]).encode()


def remember_cookies(request: Request) -> None:
    """A redirect keeps a request's meta and drops its `cookies=`, which the jar still sends."""
    request.meta[_COOKIES] = _explicit_cookies(request)


def _explicit_cookies(request: Request) -> str | None:
    cookies = request.cookies
    if not cookies:
        return None
    pairs = (
        cookies.items()
        if isinstance(cookies, dict)
        else [(cookie.get("name"), cookie.get("value")) for cookie in cookies]
    )
    return hashlib.sha256(repr(sorted(map(repr, pairs))).encode()).hexdigest()


def cookie_identity(lines: list[bytes]) -> str:
    return hashlib.sha256(b"; ".join(lines)).hexdigest()
