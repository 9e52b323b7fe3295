"""Tells whether going page by page through a run is sure to give the rows of a replay."""

from collections.abc import Iterable

from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.misc import load_object

from crawlproj.cache.entry import Entry
from crawlproj.cache.exchanges.calls import callback_of, own_data_of
from crawlproj.cache.exchanges.records import Exchange, Recording
from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.middleware.replay import Script
from crawlproj.cache.storage import Storage
from crawlproj.reparse.options import options_of
from crawlproj.utils import scrapy_internals
from crawlproj.utils.origins import is_our_code, is_stock
from crawlproj.utils.secrets import HIDDEN, without_secrets
from crawlproj.utils.settings import read_as_of

_ROUNDING_SECS = 0.002  # An exchange's times are whole milliseconds.


class NoShortcut(Exception):
    """The message says why."""


class OwnData(NoShortcut):
    pass


async def check_fitness(crawler: Crawler, cache: CacheMiddleware, plan: str) -> None:
    """Raise `NoShortcut` if it is not. `plan` is that of today's spider."""
    check_setup(crawler, cache)
    script = cache.replay.script if cache.replay else None
    if not script or not script.choice.fits:
        raise NoShortcut("the cache has the exchanges of no run with these arguments")
    if script.choice.newer == "any":
        raise NoShortcut("the pages are looked up by time, and may have other links than the run's")
    check_run(crawler, script.choice.recording, plan)
    if script.index.has_doubles():
        raise NoShortcut("two parts of the run made the same request")
    check_exchanges(crawler, script.choice.recording, script.index)
    if script.choice.newer == "put in":
        await _check_put_in(Storage(cache.store), script)


def check_setup(crawler: Crawler, cache: CacheMiddleware) -> None:
    options = options_of(crawler)
    if name := _foreign_middleware(crawler):
        raise NoShortcut(f"the middleware {name} may change requests, pages or items")
    dupefilter = load_object(crawler.settings["DUPEFILTER_CLASS"])
    if dupefilter is not RFPDupeFilter and not is_our_code(dupefilter):
        raise NoShortcut("the project has a duplicate filter of its own, or none")
    if HIDDEN in without_secrets(options.arguments).values():
        raise NoShortcut("no crawl's secret arguments are on record, to compare with these")
    if cache.keys.traits.ignored:
        raise NoShortcut(
            "HTTPCACHE_IGNORED_PARAMETERS keeps parts of the requests out of the cache"
        )
    last = options.runs[-1] if options.runs and read_as_of(crawler.settings) is None else None
    if last and last.result != "good":
        raise NoShortcut(f"run {last.number} is {last.result}")


def check_run(crawler: Crawler, recording: Recording, plan: str) -> None:
    if not recording.is_finished or not recording.is_closed:
        raise NoShortcut("the run did not finish, or lost a process on the way")
    if any(part.plan != plan for part in recording.parts):
        raise NoShortcut("the run had other arguments, attributes or link rules")
    if crawler.settings.getint("DEPTH_LIMIT") not in (0, recording.first.depth_limit):
        raise NoShortcut("the run had another DEPTH_LIMIT")


def check_exchanges(crawler: Crawler, recording: Recording, exchanges: Iterable[Exchange]) -> None:
    assert crawler.spider
    callbacks: dict[str, str] = {}
    cause = ""
    for exchange in exchanges:
        if not exchange.is_delivered:
            continue
        url, call = exchange.url, exchange.call
        if data := own_data_of(call, exchange.method, bool(exchange.traits)):
            raise OwnData(f"the request for {url} had {data}")
        if not exchange.has_page:
            cause = f"the run got no page to keep from {url}"
        elif call.callback not in callbacks:
            callbacks[call.callback] = url
            if not callback_of(call, crawler.spider)[0]:
                cause = f"the callback that took {url} has changed"
    if any(part.has_gaps for part in recording.parts):
        cause = cause or "the spider got or gave something that the run's exchanges don't tell"
    if cause:
        raise NoShortcut(cause)


async def _check_put_in(storage: Storage, script: Script) -> None:
    async for info in storage.store.scan():
        seen = script.index.last_seen(info.key)
        if seen is not None and info.validated > seen + _ROUNDING_SECS:
            [entry] = await storage.read_many([info.ref])
            if isinstance(entry, Entry) and entry.put_in > script.choice.put_in_since:
                raise NoShortcut(f"a copy of {info.url} has been put in, and may have other links")


def _foreign_middleware(crawler: Crawler) -> str:
    def is_foreign(middleware: object, hooks: list[str]) -> bool:
        methods = (getattr(middleware, hook, None) for hook in hooks)
        return any(method and not is_stock(method) for method in methods)

    spider_hooks = [f"process_spider_{h}" for h in ("input", "output", "output_async", "exception")]
    spider_hooks += ["get_processed_item", "get_processed_request"]
    for middlewares, hooks in (
        (scrapy_internals.spider_middlewares(crawler), spider_hooks),
        (scrapy_internals.downloader_middlewares(crawler), ["process_response"]),
    ):
        for middleware in middlewares:
            if is_foreign(middleware, hooks):
                return type(middleware).__name__
    return ""
