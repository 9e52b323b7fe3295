"""All that we rely on in Scrapy and that its docs don't promise, or that its versions differ in.

tests/utils/test_scrapy_internals.py has a test for each function, so an upgrade of Scrapy fails
there and not silently.
"""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydispatch import dispatcher
from scrapy import Request, signals, version_info
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.exporters import BaseItemExporter
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.robotstxt import RobotParser
from scrapy.settings import BaseSettings
from scrapy.spiders import CrawlSpider
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.deprecate import argument_is_required
from twisted.python.failure import Failure

_IS_TOOL = "_IS_TOOL"
TOOL_SETTINGS = {_IS_TOOL: True}
_MEDIA_META = frozenset({"handle_httpstatus_all", "handle_httpstatus_list"})
_TOOL_MODULES = ("scrapy.commands", "scrapy.contracts", "scrapy.shell", "twisted.")


def is_tool(settings: BaseSettings, request: Request | None = None) -> bool:
    """Whether `fetch`, `view`, `parse`, `check` or `shell` is trying a page out, and no crawl is.

    Our own copies of those commands say so in the settings. Other projects run Scrapy's, which
    show it only in the callback that they put on a request.
    """
    module = getattr(request.callback, "__module__", None) or "" if request else ""
    return module.startswith(_TOOL_MODULES) or bool(settings[_IS_TOOL])


def is_run_by_command() -> bool:
    """Whether the `scrapy` command owns this process, and no script or server does."""
    modules = (frame.f_globals.get("__spec__") for frame, _ in traceback.walk_stack(None))
    return any(getattr(module, "name", None) == "scrapy.cmdline" for module in modules)


def receivers_of(crawler: Crawler, signal: object) -> Iterable[object]:
    receivers: Iterable[object] = dispatcher.getAllReceivers(crawler.signals.sender, signal)
    return list(dispatcher.liveReceivers(receivers))


def scheduler_of(crawler: Crawler) -> Any:
    """None before the spider has opened. `engine.scheduler` is new in Scrapy 2.19."""
    engine = crawler.engine
    return engine.scheduler if version_info >= (2, 19) else getattr(engine._slot, "scheduler", None)


def stop_opening(crawler: Crawler, reason: str) -> None:
    """On `spider_opened`. Before Scrapy 2.19, a spider can be closed only once the engine runs."""
    if version_info >= (2, 19):
        raise CloseSpider(reason)

    async def close() -> None:
        while not crawler.engine.running:
            await asyncio.sleep(0)
        await crawler.engine.close_spider_async(reason=reason)

    crawler.engine.pause()
    deferred_from_coro(close())


async def announce_robots(crawler: Crawler, parser: RobotParser, request: Request) -> None:
    """The signal is new in Scrapy 2.18."""
    if signal := getattr(signals, "robots_parsed", None):
        await crawler.signals.send_catch_log_async(signal, robotparser=parser, request=request)


def crawl_delay(parser: RobotParser, agent: bytes) -> float:
    """Before Scrapy 2.18 only the library's parser, inside Scrapy's, has the method."""
    if hasattr(parser, "crawl_delay"):
        return parser.crawl_delay(agent) or 0
    ask = getattr(getattr(parser, "rp", None), "crawl_delay", None)
    return float(ask(agent.decode(errors="replace")) or 0) if ask else 0


def serialized_fields(exporter: BaseItemExporter, item: Any) -> Iterable[tuple[str, Any]]:
    """With the empty ones. The method is public since Scrapy 2.18."""
    name = "get_serialized_fields" if version_info >= (2, 18) else "_get_serialized_fields"
    return list(getattr(exporter, name)(item, include_empty=True))


def download_task() -> asyncio.Task[Any] | None:
    """In a downloader middleware, the task that is this request's passage through them all.

    Other middlewares can skip our hooks, but the task always ends, with the response or the error.
    """
    return asyncio.current_task()


def slot_key(crawler: Crawler, request: Request) -> str:
    return crawler.engine.downloader.get_slot_key(request)


def slot_delay(crawler: Crawler, request: Request) -> float | None:
    """DOWNLOAD_DELAY as AutoThrottle has adjusted it, or None if the host has no slot yet."""
    slot = crawler.engine.downloader.slots.get(slot_key(crawler, request))
    return slot.delay if slot else None


def skip_slot_delay(crawler: Crawler, request: Request) -> None:
    """Make the request's slot send it at once. Call it on `request_reached_downloader`.

    A host has no slot before that signal, and a new slot counts its delay from 0 on the monotonic
    clock, which is when the machine started.
    """
    if slot := crawler.engine.downloader.slots.get(slot_key(crawler, request)):
        slot.close()
        slot.lastseen = -math.inf


def downloads_under_way(crawler: Crawler) -> int:
    return len(crawler.engine.downloader.active)


def close_idle_connections(crawler: Crawler) -> None:
    for handler in crawler.engine.downloader.handlers._handlers.values():
        if close := getattr(getattr(handler, "_pool", None), "closeCachedConnections", None):
            close()


def requests_under_way(crawler: Crawler) -> set[Request]:
    """The requests whose links are not all scheduled, or whose items are not all through.

    The engine has no signal for that. But a request is in the downloader or in the scraper until
    then, however it ends: as a page, an error, a retry or a redirect.
    """
    engine = crawler.engine
    return engine.downloader.active | (engine.scraper.slot.active if engine.scraper.slot else set())


def is_closing(crawler: Crawler) -> bool:
    """Scrapy has no signal for the start of a close, but it backs out with room to spare."""
    engine = crawler.engine
    full = engine.downloader.needs_backout() or (
        engine.scraper.slot is not None and engine.scraper.slot.needs_backout()
    )
    return not engine.running or (engine.needs_backout() and not full)


def item_pipelines(crawler: Crawler) -> Sequence[Any]:
    return crawler.engine.scraper.itemproc.middlewares


def spider_middlewares(crawler: Crawler) -> Sequence[Any]:
    return crawler.engine.scraper.spidermw.middlewares


def downloader_middlewares(crawler: Crawler) -> Sequence[Any]:
    return crawler.engine.downloader.middleware.middlewares


def stop_following_rules(spider: CrawlSpider) -> None:
    """The setting for this is deprecated, and a rule's `follow` misses the start pages."""
    spider._follow_links = False


def process_item(crawler: Crawler, item: Any, response: Response) -> Awaitable[None]:
    """Give an item to the pipelines and the feeds."""
    return crawler.engine.scraper.start_itemproc_async(item, response=response)


async def run_as_errback(crawler: Crawler, work: Callable[[Failure], Awaitable[None]]) -> None:
    """Run `work` so that a closing engine waits for it. An errback passes through no middleware."""
    failure = Failure(IgnoreRequest())  # type: ignore[no-untyped-call]
    scraping = crawler.engine.scraper.enqueue_scrape(failure, Request("data:,", errback=work))
    await asyncio.shield(maybe_deferred_to_future(scraping))


async def feed_items(crawler: Crawler, items: Iterable[Any]) -> None:
    """One at a time. Scrapy does not wait for those of `start()`, and so holds all in memory."""

    async def feed(_: Failure) -> None:
        for item in items:
            await process_item(crawler, item, Response("data:,"))
            if crawler.engine.needs_backout():
                return

    await run_as_errback(crawler, feed)


def wants_spider(method: Callable[..., Any]) -> bool:
    """Whether Scrapy would pass the spider to this method of a pipeline."""
    return argument_is_required(method, "spider")


def is_redirect_limit(error: BaseException) -> bool:
    return "max redirections" in str(error)


def is_forbidden_by_scrapy(error: BaseException) -> bool:
    """By Scrapy's own robots middleware."""
    return type(error) is IgnoreRequest and str(error) == "Forbidden by robots.txt"


def is_dropped_on_purpose(error: BaseException) -> bool:
    """Scrapy gives up on a page with the same exception that a middleware uses to drop one."""
    gave_up = is_redirect_limit(error) or "DOWNLOAD_MAXSIZE" in str(error)
    return type(error) is IgnoreRequest and not gave_up


def handler_encoding(response: Response) -> str | None:
    """The encoding that a download handler has set. `response.encoding` would run a slow guess."""
    return getattr(response, "_encoding", None)


def has_environment_proxy(request: Request) -> bool:
    """Whether `meta["proxy"]` came from a variable such as `http_proxy`."""
    return "_scheme_proxy" in request.meta


def tunnel_error() -> type[Exception]:
    """What a proxy's refusal of CONNECT raises. Its module is slow to load."""
    from scrapy.core.downloader.handlers.http11 import TunnelError

    return TunnelError


def is_expired_media(crawler: Crawler, request: Request, fetched: float) -> bool:
    """Whether a files or images pipeline asks because its file, or our copy, is past its expiry."""
    if request.callback is not NO_CALLBACK or _MEDIA_META.isdisjoint(request.meta):
        return False
    for pipeline in item_pipelines(crawler):
        if hasattr(pipeline, "media_to_download") and hasattr(pipeline, "expires"):
            with suppress(Exception):  # The path may depend on the item, or not be a local one.
                path = pipeline.file_path(request, info=pipeline.spiderinfo, item=None)
                fetched = min(fetched, Path(pipeline.store.basedir, path).stat().st_mtime)
            if time.time() - fetched > pipeline.expires * 86400:
                return True
    return False


def is_start_request(request: Request) -> bool:
    """Scrapy's mark alone won't do, since `meta=response.meta` hands it on to a link."""
    return bool(request.meta.get("is_start_request")) and not request.meta.get("depth")


def is_yielded(request: Request) -> bool:
    """Whether it has passed the spider middlewares, which mark all that a spider yields."""
    return "depth" in request.meta or "is_start_request" in request.meta


def is_robots_txt(request: Request) -> bool:
    """Whether it is the robots middleware's, and no spider's."""
    return request.callback is NO_CALLBACK and request.url.endswith("/robots.txt")


def as_from_scrapy_itself(request: Request) -> Request:
    """A copy that is for no callback, and that robots.txt has allowed already."""
    meta = {k: v for k, v in request.meta.items() if k not in ("depth", "is_start_request")}
    meta["dont_obey_robotstxt"] = True
    return request.replace(callback=NO_CALLBACK, errback=None, meta=meta)


def is_from_scrapy_itself(request: Request) -> bool:
    """Whether it is for a robots.txt, or for a pipeline's file or image."""
    marks = (*_MEDIA_META, "dont_obey_robotstxt")
    return request.callback is NO_CALLBACK and any(mark in request.meta for mark in marks)
