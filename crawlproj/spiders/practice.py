"""Starts the bundled practice site, and sends its requests there."""

from typing import TYPE_CHECKING, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from crawlproj.practice import COUNTRIES_PATH, HOST, MOVIES_PATH
from crawlproj.utils.terminal import say

if TYPE_CHECKING:
    from crawlproj.practice.server import PracticeServer

__all__ = ["COUNTRIES_PATH", "MOVIES_PATH", "ORIGIN", "SETTINGS", "PracticeMiddleware"]

ORIGIN = f"http://{HOST}"
# The site is ours and on loopback, so there is nobody to wait for.
SETTINGS = {"DOWNLOAD_DELAY": 0, "AUTOTHROTTLE_ENABLED": False}


class PracticeMiddleware:
    """Stands past the cache, so that the pages' keys don't depend on which port was free."""

    def __init__(self, crawler: Crawler) -> None:
        if not getattr(crawler.spider, "is_practice", False):
            raise NotConfigured
        self._server: PracticeServer | None = None
        self._port = 0
        if not crawler.settings.getbool("HTTPCACHE_IGNORE_MISSING"):
            crawler.signals.connect(self._start, signals.engine_started)
            crawler.signals.connect(self._stop, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> None:
        if request.url.startswith(f"{ORIGIN}/"):
            request.meta["proxy"] = f"http://127.0.0.1:{self._port}"

    async def process_response(self, request: Request, response: Response) -> Response:
        request.meta.pop("proxy", None)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        request.meta.pop("proxy", None)

    def _start(self) -> None:
        from crawlproj.practice.server import PracticeServer

        self._server = PracticeServer()
        self._port = self._server.start()
        say("No start_url was given, so this crawls the bundled practice site, on loopback.")

    def _stop(self) -> None:
        if self._server:
            self._server.stop()
