"""Follows a replay of a run, and keeps what its spider asked, got and gave."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings

from crawlproj.cache.convert import KINDS, header_pairs, to_headers
from crawlproj.cache.exchanges import failures
from crawlproj.cache.exchanges.calls import callback_name
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.middleware.replay import NotInCache
from crawlproj.cache.session.logins import is_login
from crawlproj.run.rows import is_filled
from crawlproj.testing.fixture import FixturePage
from crawlproj.testing.watching import PAGE, ParentMiddleware, described_item, page_of
from crawlproj.utils.scrapy_internals import handler_encoding, is_robots_txt

FOLDER = "_FIXTURE_TAPE_FOLDER"  # A setting.
_QUEUED = "_fixture_queued"  # A meta key.
Shape = tuple[str, str, frozenset[str]]  # A callback, an item's class, and its filled fields.


@dataclass
class Taped:
    page: FixturePage
    request: Request  # With no callback and no meta.
    callback: str
    is_login: bool
    shapes: set[Shape] = field(default_factory=set)
    rows: list[int] = field(default_factory=list)  # The number of filled fields in each.


class Tape:
    """A downloader middleware, next to the cache. The bodies go to files, to spare memory."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self.folder = crawler, Path(crawler.settings[FOLDER])
        self.missing_files = 0
        self.taped: dict[int, Taped] = {}
        crawler.signals.connect(self._note_queued, signals.request_scheduled)
        crawler.signals.connect(self._take_item, signals.item_scraped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_response(self, request: Request, response: Response) -> Response:
        if page := self._add(request):
            page.url, page.status = response.url, response.status
            page.headers = [": ".join(pair) for pair in header_pairs(response.headers)]
            page.kind = next(kind for kind, cls in KINDS.items() if type(response) is cls)
            page.encoding = (
                handler_encoding(response) if isinstance(response, TextResponse) else None
            )
            (self.folder / str(page.number)).write_bytes(response.body)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if isinstance(exception, NotInCache):
            self.missing_files += request.callback is NO_CALLBACK and not is_robots_txt(request)
        elif page := self._add(request):
            page.error = failures.encode_failure(exception)

    def response_of(self, page: FixturePage) -> Response:
        body = (self.folder / str(page.number)).read_bytes()
        return Response(page.url, page.status, to_headers(page.header_pairs()), body)

    def _add(self, request: Request) -> FixturePage | None:
        if is_robots_txt(request) or request.url.startswith(("data:", "file:")):
            return None
        assert self._crawler.spider
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        page = FixturePage(number=len(self.taped) + 1, parent=page_of(request), request="")
        page.is_queued = bool(request.meta.pop(_QUEUED, False))
        page.time = round((cache and cache.time_of(request)) or time.time(), 3)
        bare = Request(request.url, NO_CALLBACK, request.method, request.headers, request.body)
        callback = callback_name(request, self._crawler.spider)
        self.taped[page.number] = Taped(page, bare, callback, is_login(request))
        request.meta[PAGE] = page.number
        return page

    def _note_queued(self, request: Request) -> None:
        request.meta[_QUEUED] = True

    def _take_item(self, item: Any, response: object) -> None:
        if taped := self.taped.get(page_of(response)):
            described = described_item(self._crawler, item)
            filled = frozenset(name for name, v in described["row"].items() if is_filled(v))
            taped.shapes.add((taped.callback, described["class"], filled))
            taped.rows.append(len(filled))


class TapeAddon:
    def update_settings(self, settings: BaseSettings) -> None:
        settings.set_in_component_priority_dict("DOWNLOADER_MIDDLEWARES", Tape, 899)
        settings.set_in_component_priority_dict("SPIDER_MIDDLEWARES", ParentMiddleware, -998)
