"""Makes the links of a replay pass the duplicate filter in the order in which the run's did."""

import asyncio
from collections import defaultdict
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider, IgnoreRequest

from crawlproj.cache.exchanges.index import Index
from crawlproj.cache.exchanges.records import Parent
from crawlproj.cache.keys import Keys


class Races:
    """Of two links to one page, the first to be scheduled wins, and brings its own `cb_kwargs`.

    So a link waits if the run reached its page from another parent. It goes on once that parent's
    link is scheduled or, after an edit, once nothing else is left to do.
    """

    def __init__(self, crawler: Crawler, keys: Keys, index: Index) -> None:
        self._crawler, self._keys, self._index = crawler, keys, index
        self._waiting: defaultdict[bytes, list[Request]] = defaultdict(list)
        self._freed: WeakSet[Request] = WeakSet()
        crawler.signals.connect(self._check, signals.request_scheduled)
        crawler.signals.connect(self._free_all, signals.spider_idle)

    def _check(self, request: Request) -> None:
        fingerprint = self._keys.fingerprint(request)
        if request in self._freed or not self._index.is_awaited(fingerprint):
            return
        parent = Parent.of(request).exchange
        if self._index.schedule(fingerprint, parent):
            if fingerprint in self._waiting:  # After this one, which is not in the queue yet.
                asyncio.get_running_loop().call_soon(self._schedule_again, fingerprint)
        elif parent and not request.dont_filter:
            self._waiting[fingerprint].append(request)
            raise IgnoreRequest

    def _schedule_again(self, fingerprint: bytes) -> None:
        for request in self._waiting.pop(fingerprint, ()):
            if self._crawler.engine.spider:
                self._crawler.engine.crawl(request)

    def _free_all(self) -> None:
        if not self._waiting:
            return
        for fingerprint in list(self._waiting):
            self._freed.update(self._waiting[fingerprint])
            self._schedule_again(fingerprint)
        raise DontCloseSpider
