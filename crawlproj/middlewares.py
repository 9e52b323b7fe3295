"""Scrapy's browser-like middlewares, made more lenient, and cheap where they are not needed."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.http import Headers, Response
from scrapy.http.request import VerboseCookie
from scrapy.responsetypes import responsetypes
from scrapy.utils.httpobj import urlparse_cached

from crawlproj.cache.keys.traits import cookie_identity
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.jars import Jars
from crawlproj.utils.sites import site_of
from crawlproj.utils.suffixes import BundledSuffixesMiddleware

_FROM_THE_JAR = "_jar_cookie"
# Scrapy reads 4,096 characters, of up to 4 bytes each.
_REFRESH_WINDOW = 4 * 4096
# IANA's registry of content codings, without `identity`.
_CODINGS = (
    b"aes128gcm br compress dcb dcz deflate exi gzip pack200-gzip x-compress x-gzip zstd".split()
)


class PastedCookiesMiddleware(BundledSuffixesMiddleware):
    """Puts a hand-written Cookie header into the jar, where Scrapy would drop it in silence."""

    is_built_in = True
    jars: Jars
    _default: bytes | None
    _seeded: set[tuple[str, str | None]]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        self = super().from_crawler(crawler)
        self._default = Headers(crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")).get("Cookie")
        self._seeded = set()
        self.jars = Jars(state_of(crawler), self._seeded.add)
        return self

    async def process_request(self, request: Request) -> None:  # type: ignore[override]
        if request.meta.get("dont_merge_cookies"):
            return
        if b"Cookie" in request.headers:
            self._adopt(request, request.headers.getlist(b"Cookie"))
        elif not self.jars.by_name and not request.cookies:
            return
        super().process_request(request)
        if lines := request.headers.getlist(b"Cookie"):
            request.meta[_FROM_THE_JAR] = cookie_identity(lines)
            if not request.url.endswith("/robots.txt"):
                self._seeded.add(_scope(request))

    async def process_response(self, request: Request, response: Response) -> Response | Request:  # type: ignore[override]
        if b"Set-Cookie" in response.headers or b"Set-Cookie2" in response.headers:
            return super().process_response(request, response)
        return response

    def _adopt(self, request: Request, lines: list[bytes]) -> None:
        header, identity = b"; ".join(lines), cookie_identity(lines)
        came_from = request.meta.get("redirect_urls", [request.url])[0]
        # Another site's robots.txt is fetched before a redirect to that site is followed.
        if site_of(came_from) != site_of(request.url) or came_from.endswith("/robots.txt"):
            return
        # A retry, or a request that has waited, carries the header of its first try.
        carried = request.meta.get(_FROM_THE_JAR) == identity
        if not carried:
            request.meta.setdefault("cache_identity", identity)
        # Such a header and the default one only fill an empty jar, as in a crawl that has resumed.
        # After that, a cookie which the server renews stays renewed.
        if (carried or header == self._default) and _scope(request) in self._seeded:
            return
        pairs = (pair.strip().partition(b"=") for pair in header.split(b";"))
        cookies = [VerboseCookie(name=n, value=value, path="/") for n, _, value in pairs if n]
        super().process_request(request.replace(cookies=cookies))


class QuickMetaRefreshMiddleware(MetaRefreshMiddleware):
    is_built_in = True

    async def process_response(self, request: Request, response: Response) -> Response | Request:  # type: ignore[override]
        # Scrapy decodes every page to look. The word may also hide in entities or in UTF-16.
        start = response.body[:_REFRESH_WINDOW].lower()
        if b"refresh" in start or b"\0" in start or (b"http-equiv" in start and b"&#" in start):
            result = super().process_response(request, response)
            # A page that reloads itself would be dropped as its own duplicate.
            return response if result.url.partition("#")[0] == response.url else result
        return response


class LenientCompressionMiddleware(HttpCompressionMiddleware):
    """Passes over a Content-Encoding such as `none` or `UTF-8`, as browsers do."""

    is_built_in = True

    async def process_response(self, request: Request, response: Response) -> Response | Request:  # type: ignore[override]
        if not (lines := response.headers.getlist(b"Content-Encoding")):
            return response
        named = [part.strip() for part in b",".join(lines).lower().split(b",")]
        if (codings := [name for name in named if name in _CODINGS]) != named:
            headers = response.headers.copy()
            headers.pop(b"Content-Encoding")
            cls = responsetypes.from_args(headers=headers, url=response.url, body=response.body)
            if codings:
                headers[b"Content-Encoding"], cls = b", ".join(codings), type(response)
            response = response.replace(cls=cls, headers=headers)
        return super().process_response(request, response)


def _scope(request: Request) -> tuple[str, str | None]:
    return repr(request.meta.get("cookiejar")), urlparse_cached(request).hostname
