"""Drops links that the duplicate filter has met, before requests are built for them.

On a real site nine links in ten are such repeats, and each would pass every spider middleware.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import load_object

from crawlproj.run.record.recorder import RunRecorder
from crawlproj.utils.scrapy_internals import spider_middlewares

_MOST_REMEMBERED = 20_000  # Forgetting costs only time, since the filter still knows them.


class KnownLinks:
    def __init__(self, crawler: Crawler, makers: Iterable[Callable[..., object]]) -> None:
        """`makers` are the spider's methods that a link passes on its way to being a request."""
        self._crawler, self._makers = crawler, makers
        self._urls: set[str] = set()

    def add(self, request: Request) -> None:
        """The duplicate filter is about to see `request`."""
        is_like_a_link = request.method == "GET" and not request.body and not request.dont_filter
        if is_like_a_link and self._is_unobserved:
            if len(self._urls) >= _MOST_REMEMBERED:
                self._urls.clear()
            self._urls.add(request.url)

    def new_among(self, links: Iterable[str], response: Response) -> Iterator[str]:
        """The rest are counted as they would have been."""
        request, known = response.request, 0
        is_direct = request and request.callback is None  # Or its own callback has called `parse`.
        for url in links:
            if is_direct and url in self._urls:
                known += 1
            else:
                yield url
        if known:
            self._crawler.stats.inc_value("dupefilter/filtered", known)
            if (recorder := self._crawler.get_item_pipeline(RunRecorder)) and request:
                recorder.take_output(request, 0, known, is_form=False)

    @cached_property
    def _is_unobserved(self) -> bool:
        """Whether no code of the user's could see a repeated request, or make it a new one."""
        crawler, settings = self._crawler, self._crawler.settings
        parts = [
            *self._makers,
            *spider_middlewares(crawler),
            crawler.request_fingerprinter,
            load_object(settings["DUPEFILTER_CLASS"]),
            load_object(settings["SCHEDULER"]),
        ]
        is_stock = all(part.__module__.startswith(("scrapy.", "crawlproj.")) for part in parts)
        return is_stock and not settings.getbool("DUPEFILTER_DEBUG")
