"""Starts the bundled practice site, and sends its requests there."""

from typing import Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from crawlproj.practice import COUNTRIES_PATH, HOST, MOVIES_PATH
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_flag, read_number
from crawlproj.utils.terminal import say

__all__ = ["COUNTRIES_PATH", "MOVIES_PATH", "ORIGIN", "SETTINGS", "PracticeMiddleware"]

ORIGIN = f"http://{HOST}"
# The site is ours and on loopback, so there is nobody to wait for.
SETTINGS = {"DOWNLOAD_DELAY": 0, "AUTOTHROTTLE_ENABLED": False}


class PracticeMiddleware:
    """Stands past the cache, so that the pages' keys don't depend on which port was free."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        if not getattr(crawler.spider, "is_practice", False):
            raise NotConfigured
        settings, self._port = crawler.settings, 0
        if not settings.getbool("HTTPCACHE_IGNORE_MISSING"):
            from crawlproj.practice.server import PracticeServer

            day, is_bad = (
                read_number(settings, "PRACTICE_DAY", 1),
                read_flag(settings, "PRACTICE_BAD_DAY"),
            )
            try:
                self._server = PracticeServer(day=int(day), bad_day=is_bad)
            except ValueError as error:
                raise SetupError(f"PRACTICE_DAY: {error}") from None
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
        self._port = self._server.start()
        say("No start_url was given, so this crawls the bundled practice site, on loopback.")

    def _stop(self) -> None:
        self._server.stop()
