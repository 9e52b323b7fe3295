"""Drops links that the duplicate filter has met, before our spiders build requests for them."""

from collections.abc import Callable, Iterable, Iterator

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache.speed.memo import Memo
from crawlproj.cache.speed.repeats import Observers
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.utils.origins import is_stock


class KnownLinks:
    def __init__(self, crawler: Crawler, makers: Iterable[Callable[..., object]]) -> None:
        """`makers` are the spider's methods that a link passes on its way to being a request."""
        self._crawler, self._observers = crawler, Observers(crawler)
        self._has_stock_makers = all(map(is_stock, makers))
        self._urls = Memo[None]()

    def add(self, request: Request) -> None:
        """The duplicate filter is about to see `request`."""
        is_like_a_link = request.method == "GET" and not request.body and not request.dont_filter
        if is_like_a_link and self._has_stock_makers:
            self._urls.remember(request.url, None)

    def new_among(self, links: Iterable[str], response: Response) -> Iterator[str]:
        """The rest are counted as they would have been."""
        request, known = response.request, 0
        is_direct = request and request.callback is None  # Or its own callback has called `parse`.
        may_drop = is_direct and not self._observers.may_notice(response)
        for url in links:
            if may_drop and url in self._urls:
                known += 1
            else:
                yield url
        if known:
            self._crawler.stats.inc_value("dupefilter/filtered", known)
            if (recorder := self._crawler.get_item_pipeline(RunRecorder)) and request:
                recorder.take_output(request, 0, known, is_form=False)
