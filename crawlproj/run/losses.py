"""Judges how each request ended, for any spider of the project."""

import asyncio
from functools import cached_property, partial
from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from twisted.python.failure import Failure

from crawlproj.cache.policy import is_transient
from crawlproj.cache.session.logins import is_login
from crawlproj.run.errors import Forbidden, HostGivenUp
from crawlproj.run.funnels import Funnels
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.utils.scrapy_internals import (
    download_task,
    is_dropped_on_purpose,
    is_forbidden_by_scrapy,
    is_from_scrapy_itself,
    is_robots_txt,
    is_start_request,
    is_tool,
)
from crawlproj.utils.text import describe, describe_bug, name_bug

_GONE = (404, 410)


class LossMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._is_first, self._funnels = True, Funnels(crawler)
        if is_tool(crawler.settings):
            self._outcome.narrow("it was no whole crawl")
            self._outcome.leave_report_to_command()
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        crawler.signals.connect(self._closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> None:
        # `process_exception` never sees an error that is raised on the way back. The task does.
        if task := download_task():
            task.add_done_callback(partial(self._ended, request))
        if self._is_first and request.callback is not NO_CALLBACK:
            self._is_first = False
            if is_tool(self._crawler.settings, request):
                self._outcome.narrow("it was no whole crawl")

    @cached_property
    def _recorder(self) -> RunRecorder | None:
        return self._crawler.get_item_pipeline(RunRecorder)

    def _ended(self, request: Request, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            return
        is_for_spider = request.callback is not NO_CALLBACK
        if error := task.exception():
            if is_for_spider:
                self._failed(request, error)
            return
        result = task.result()
        # robots.txt is a page of the run, since a change in it can lose rows.
        if self._recorder and (is_robots_txt(request) or not is_from_scrapy_itself(request)):
            self._record(self._recorder, request, result)
        if is_login(request):
            self._funnels.note_login()
        if is_for_spider and isinstance(result, Response):
            self._answered(request, result)
        elif is_for_spider and _is_redirect(request, result):
            self._funnels.note_redirect(result)

    def _record(self, recorder: RunRecorder, request: Request, result: Request | Response) -> None:
        if isinstance(result, Response):
            recorder.take_answer(request, result.status, result.body, "stale" in result.flags)
        elif _is_redirect(request, result):
            reason = result.meta["redirect_reasons"][-1]  # A status, or "meta refresh".
            target = result.url.partition("?")[0].encode()
            recorder.take_answer(request, reason if isinstance(reason, int) else 302, target)
            recorder.take_link(request, result)

    def _answered(self, request: Request, response: Response) -> None:
        cached = "cached" in response.flags
        self._crawler.stats.inc_value("pages/cached" if cached else "pages/fetched")
        judge_answer(self._crawler, request, response)
        if "redirect_urls" in request.meta:
            self._funnels.note_arrival(request, response)

    def _failed(self, request: Request, error: BaseException) -> None:
        if isinstance(error, Forbidden):
            if is_start_request(request):
                cause = "forbidden by robots.txt"
                self._outcome.lose(request.url, f"the start URL is {cause}", request, cause)
            else:
                self._outcome.skip(request.url, str(error))
        elif is_forbidden_by_scrapy(error):
            self._outcome.skip(request.url, "forbidden by robots.txt")
        elif is_dropped_on_purpose(error):
            return
        elif isinstance(error, DownloadCancelledError):
            self._outcome.lose(request.url, "the page is larger than DOWNLOAD_MAXSIZE", request)
        elif isinstance(error, IgnoreRequest | HostGivenUp):
            self._outcome.lose(request.url, str(error), request)
        else:
            self._outcome.lose(request.url, describe(error), request, type(error).__name__)

    def _spider_error(self, failure: Failure, response: object) -> None:
        if response is None:  # `StartGuard` has reported it.
            return
        request, cause = getattr(response, "request", None), describe_bug(failure.value)
        kind = name_bug(failure.value)
        self._outcome.lose(url_of(response), f"the parser failed: {cause}", request, kind)

    def _item_error(self, failure: Failure, response: object) -> None:
        self._outcome.lose(url_of(response), f"a pipeline failed: {describe_bug(failure.value)}")

    def _closed(self, reason: str) -> None:
        self._outcome.closed(reason)


def judge_answer(crawler: Crawler, request: Request, response: Response) -> bool:
    """Report a page that is skipped or lost. Return whether it is for the callback."""
    outcome, status = outcome_of(crawler), response.status
    is_wanted = 200 <= status < 300 or _is_handled(crawler, request, status)
    if "banned" in response.flags:
        outcome.lose(request.url, "the page matches HTTPCACHE_BAN_PATTERNS", request)
    elif is_wanted:
        pass
    elif status in _GONE and not is_start_request(request):
        outcome.skip(request.url, f"HTTP {status}")
    else:
        kept = " on every try" if is_transient(status) and request.meta.get("retry_times") else ""
        outcome.lose(request.url, f"HTTP {status}{kept}", request, f"HTTP {status}")
    return is_wanted


def _is_handled(crawler: Crawler, request: Request, status: int) -> bool:
    """Whether the callback has asked for this status, as HttpErrorMiddleware sees it."""
    meta, settings = request.meta, crawler.settings
    if meta.get("handle_httpstatus_all"):
        return True
    if "handle_httpstatus_list" in meta:
        return status in meta["handle_httpstatus_list"]
    allowed = map(int, settings.getlist("HTTPERROR_ALLOWED_CODES"))
    return settings.getbool("HTTPERROR_ALLOW_ALL") or status in getattr(
        crawler.spider, "handle_httpstatus_list", allowed
    )


def _is_redirect(request: Request, result: Request) -> bool:
    return bool(result.meta.get("redirect_times", 0) > request.meta.get("redirect_times", 0))


def url_of(source: object) -> str:
    """The URL of a response, or of the request that a failure is for."""
    return str(getattr(getattr(source, "request", None) or source, "url", "start()"))
