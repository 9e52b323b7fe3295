"""The cache's middlewares that see a request first, and a response only after the last retry."""

from scrapy import Request
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response

from crawlproj.cache import policy
from crawlproj.cache.middleware.companion import Companion


class ArrivalMiddleware(Companion):
    """Sees a request as the spider made it."""

    async def process_request(self, request: Request) -> None:
        if self.cache:
            self.cache.keys.traits.note_arrival(request)
            if self.cache.recorder:
                self.cache.recorder.note_arrival(request)


class FallbackMiddleware(Companion):
    """Makes up for a download that has failed for good, and notes what the spider is given."""

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        if not (cache := self.cache):
            return response
        if policy.is_transient(response.status) or "banned" in response.flags:
            response = cache.fall_back(request) or response
        elif _is_refusal(response.status) and (retry := await cache.retry_form(request)):
            return retry
        if response.status in (401, 403, 429) or "banned" in response.flags:
            cache.evict_redirects(request)
        await cache.deliver(request, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> Response | None:
        is_meant = isinstance(exception, IgnoreRequest | StopDownload)
        return None if is_meant or not self.cache else self.cache.fall_back(request)


def _is_refusal(status: int) -> bool:
    return status >= 400 and not policy.is_lasting(status)
