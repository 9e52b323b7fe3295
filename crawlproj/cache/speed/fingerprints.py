"""Scrapy's fingerprints, worked out once for each URL."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.request import RequestFingerprinter

from crawlproj.cache.speed.memo import Memo


def plain_url(request: Request) -> str | None:
    """All that Scrapy's fingerprint depends on, for a request that is like a link."""
    is_plain = request.method == "GET" and not request.body and "verbatim_url" not in request.meta
    return request.url.partition("#")[0] if is_plain else None


class Fingerprinter(RequestFingerprinter):
    def __init__(self, crawler: Crawler | None = None) -> None:
        super().__init__(crawler)
        self._known = Memo[bytes]()

    def fingerprint(self, request: Request) -> bytes:
        if (url := plain_url(request)) is None:
            return super().fingerprint(request)
        if url not in self._known:
            self._known.remember(url, super().fingerprint(request))
        return self._known[url]
