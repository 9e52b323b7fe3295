"""The cache's spider middleware, which sees what each callback is given and what it yields."""

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache.middleware import redirects
from crawlproj.cache.middleware.helper import HelperMiddleware
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.session import rebuild
from crawlproj.utils import clock


class LineageMiddleware(HelperMiddleware):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        cache = self.cache
        async for value in start:
            if cache and isinstance(value, Request):
                lineage = cache.session.lineage
                lineage.note_yielded(value, lineage.outside)
            elif cache and cache.recorder:
                cache.recorder.note_gap()
            yield value

    def process_spider_input(self, response: Response) -> None:
        if not self.cache or not response.request:
            return
        if moment := self.cache.begin_callback(response.request, response):
            clock.set_for_task(moment)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        if not self.cache or not response.request:
            async for value in result:
                yield value
            return
        lineage = self.cache.session.lineage
        call, wanted = lineage.current_call(), notes_of(response.request).get("wanted")
        async for value in rebuild.only_wanted(result, wanted[0]) if wanted else result:
            if isinstance(value, Request):
                lineage.note_yielded(value, call)
                # A link that is built again has a new URL, unless it is another product's.
                if wanted and (wanted[1:] or value.method != "GET"):
                    redirects.pass_filter_once(value)
                if wanted and wanted[1:]:  # Its own items have been given too.
                    note(value, purpose="rebuild", wanted=wanted[1:])
            yield value
        if call is not lineage.outside:
            call.is_running = False
