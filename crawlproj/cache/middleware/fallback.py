"""The cache's middlewares that see a request first, and a response only after the last retry."""

from scrapy import Request
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response

from crawlproj.cache.middleware.helper import HelperMiddleware


class ArrivalMiddleware(HelperMiddleware):
    """Sees a request as the spider made it."""

    async def process_request(self, request: Request) -> None:
        if self.cache:
            self.cache.note_arrival(request)


class FallbackMiddleware(HelperMiddleware):
    """Sees a response as the spider will, and the error of a download that has failed for good."""

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        return await self.cache.last_word(request, response) if self.cache else response

    def process_exception(self, request: Request, exception: Exception) -> Response | None:
        is_meant = isinstance(exception, IgnoreRequest | StopDownload)
        return None if is_meant or not self.cache else self.cache.fall_back(request)
