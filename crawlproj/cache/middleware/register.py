"""Records which callback each page was given to, and at the end that the records are whole."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from crawlproj.cache.callback_records import has_errback, record_of
from crawlproj.cache.finish_records import Finish, plan_of
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_tool
from crawlproj.utils.settings import server_url

NO_RECORDS = "_HTTPCACHE_NO_RECORDS"


class Register:
    def __init__(self, crawler: Crawler, cache: FailSafeCache, run: float) -> None:
        self._spider, self._settings = crawler.spider, crawler.settings
        self._cache, self._run = cache, run
        self.plan = plan_of(crawler.spider) if crawler.spider else ""
        self._is_off = bool(self._settings[NO_RECORDS])
        self._first, self._pages = b"", 0
        # One process sees only a part of a shared or resumed crawl.
        self._is_whole = not (
            self._settings["JOBDIR"]
            or server_url(self._settings, "REDIS_URL")
            or "redis" in str(self._settings["SCHEDULER"]).lower()
        )

    def note_page(self, request: Request, key: bytes | None, status: int) -> None:
        """`key` is None for a page that is not stored."""
        if self._is_off or not self._spider or is_from_scrapy_itself(request):
            return
        if key is None or request.callback is NO_CALLBACK or is_tool(self._settings, request):
            self.note_gap()
            return
        self._first, self._pages = self._first or key, self._pages + 1
        self._cache.record(record_of(key, self._spider, request, status, self._run))

    def note_failure(self, request: Request, *, is_loss: bool) -> None:
        is_heard = self._spider and has_errback(request, self._spider)
        if (is_loss or is_heard) and not is_from_scrapy_itself(request):
            self.note_gap()

    def note_gap(self) -> None:
        """The spider got something, or gave something, that no record tells of."""
        self._is_whole = False

    def finish(self) -> None:
        if self._is_whole and self._first and self._spider:
            finish = Finish(self.plan, self._run, self._pages, self._settings.getint("DEPTH_LIMIT"))
            self._cache.record(finish.record(self._first, self._spider.name))
