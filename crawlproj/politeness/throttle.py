"""Lets a request that the cache couldn't answer go to the network, when it is its turn."""

import asyncio
from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from crawlproj.politeness.hosts import Host, hosts_of
from crawlproj.run.errors import HostGivenUp
from crawlproj.utils.scrapy_internals import download_task, skip_slot_delay

# A host that answers this often is about to free a connection. Waiting for it here is cheaper than
# a second trip through the scheduler and the middlewares.
_LIVELY_SECS = 0.1
_POLL_SECS = 0.25


class Interrupted(IgnoreRequest):
    """The crawl was stopped before it was this request's turn."""


class ThrottleMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._hosts = crawler, hosts_of(crawler)
        crawler.signals.connect(self._reached_slot, signals.request_reached_downloader)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | None:
        if not _is_throttled(request):
            return None
        host = self._hosts.of(request)
        offered = self._hosts.arrived(host, request)
        patience = self._hosts.now() + _POLL_SECS
        while not await self._enter(host, request):
            now, can_go_back = self._hosts.now(), self._hosts.can_go_back(request)
            crowded = host.is_full and host.ready_at <= now
            lively = crowded and now - host.last_answer < _LIVELY_SECS and now < patience
            if can_go_back and not lively:
                return self._hosts.send_back(request, host)
            # robots.txt and media downloads don't come from the scheduler, so they wait here.
            if not can_go_back and self._hosts.is_stopping():
                raise Interrupted("the crawl was stopped")
            if crowded:
                await self._hosts.connection_freed(host, _POLL_SECS)
            else:
                await asyncio.sleep(min(host.ready_at - now, _POLL_SECS))
        if offered:
            self._hosts.wake_engine(max(0, host.ready_at - self._hosts.now()))
        return None

    def _reached_slot(self, request: Request) -> None:
        # The slot must not wait as well, or this request would close up on the next one.
        if _is_throttled(request):
            skip_slot_delay(self._crawler, request)

    async def _enter(self, host: Host, request: Request) -> bool:
        if host.given_up:
            raise HostGivenUp(host.given_up)
        if not await self._hosts.take_turn(host, request):
            return False
        # The task is this passage through the downloader. It ends after a 429 has been acted on.
        if task := download_task():
            self._watch(task, host, request)
        return True

    def _watch(self, task: asyncio.Task[Any], host: Host, request: Request) -> None:
        was_silent, is_page = False, not request.url.endswith("/robots.txt")
        request.meta.pop("download_latency", None)  # Only an answer sets it.

        def went_silent() -> None:
            nonlocal was_silent
            was_silent = self._hosts.went_silent(host)

        def ended(_: object) -> None:
            timer.cancel()
            is_alive = ("download_latency" in request.meta) if is_page else None
            self._hosts.download_ended(host, was_silent=was_silent, is_alive=is_alive)

        timer = task.get_loop().call_later(host.patience, went_silent)
        task.add_done_callback(ended)


def _is_throttled(request: Request) -> bool:
    return request.url.startswith(("http:", "https:"))
