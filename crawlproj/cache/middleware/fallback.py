"""The cache's second middleware, which sees a response only after the last retry."""

from functools import cached_property
from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, NotConfigured, StopDownload
from scrapy.http import Response

from crawlproj.cache import policy
from crawlproj.cache.middleware.downloader import CacheMiddleware


class FallbackMiddleware:
    """Serves the old copy when a download has failed for good, and records who takes a page."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _cache(self) -> CacheMiddleware | None:
        return self._crawler.get_downloader_middleware(CacheMiddleware)

    async def process_response(self, request: Request, response: Response) -> Response:
        if self._cache:
            if policy.is_transient(response.status) or "banned" in response.flags:
                response = self._cache.fall_back(request) or response
            if response.status in (401, 403, 429) or "banned" in response.flags:
                self._cache.evict_redirects(request)
            self._cache.deliver(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> Response | None:
        if not self._cache or isinstance(exception, IgnoreRequest | StopDownload):
            return None
        return self._cache.fall_back(request)
