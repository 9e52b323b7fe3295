"""Records the exchanges of a live crawl."""

import asyncio
import itertools
import json
import secrets
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.exchanges import calls, failures
from crawlproj.cache.exchanges.codec import PART_ID_SIZE
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.plan import hashed_arguments, hashed_attributes, plan_of
from crawlproj.cache.exchanges.records import (
    NAME_SIZE,
    RESPONSE_FIELDS,
    Exchange,
    ExchangeOutcome,
    Parent,
    Part,
)
from crawlproj.cache.exchanges.writer import Writer
from crawlproj.cache.keys import Address
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.notes import note
from crawlproj.cache.storage.codec import name_of
from crawlproj.utils.arguments import declared_names
from crawlproj.utils.files import write_file
from crawlproj.utils.scrapy_internals import download_task, is_from_scrapy_itself, is_tool
from crawlproj.utils.settings import GIVEN

_FLUSH_SECS = 0.25
JOB_RUN_FILE, _JOB_VERSION = "cache-run.json", 1


class ExchangeRecorder:
    def __init__(self, crawler: Crawler, spider: Spider, cache: FailSafeCache) -> None:
        self._settings, self._spider, self._cache = crawler.settings, spider, cache
        given, now = self._settings[GIVEN], time.time()
        scheduler = str(self._settings["SCHEDULER"]).lower()
        self.part = Part(
            id=secrets.token_hex(PART_ID_SIZE),
            run="",
            spider=spider.name,
            arguments=None if given is None else hashed_arguments(given),
            attributes=hashed_attributes(spider),
            plan=plan_of(spider),
            depth_limit=self._settings.getint("DEPTH_LIMIT"),
            started=now,
            ended=now,
            volatile_arguments=declared_names(spider, "volatile_arguments"),
            has_strangers="scrapy_redis" in scheduler,
        )
        self._writer, self._numbers = Writer(Log(cache.storage.store), self.part), itertools.count()
        self._open: dict[Request, Exchange] = {}
        self._is_crawl: bool | None = None  # The first request shows whether it is a tool's.
        self._timer: asyncio.TimerHandle | None = None

    def join(self, run: str) -> None:
        """Give the run the id that it has on the record of runs, and in its other parts."""
        self.part.run = run

    def note_arrival(self, request: Request) -> None:
        if self._is_crawl is None:
            self._is_crawl = not is_tool(self._settings, request)
            if self._is_crawl and not self.part.run:
                self.join(self._run_of_job())

    def begin(self, request: Request, address: Address, stored: Address) -> None:
        """The exchange is recorded when the request leaves the downloader, if it has an outcome.

        It is known by `address`, which has the request's tokens, and keeps the URL of `stored`.
        """
        if not self._is_crawl or not (task := download_task()):
            return
        self._open[request] = Exchange(
            part=self.part.id,
            number=next(self._numbers),
            parent=Parent.of(request),
            method=request.method,
            url=stored.url,
            fingerprint=address.fingerprint[:NAME_SIZE],
            traits=address.traits,
            ignored=address.ignored_names,
            call=calls.NO_CALL,
            retries=request.meta.get("retry_times", 0),
        )
        task.add_done_callback(partial(self._end, request, self._open[request]))

    def note_outcome(self, request: Request, outcome: ExchangeOutcome) -> Exchange | None:
        """A later call replaces it. From here on, a copy of the request is the exchange's child."""
        if exchange := self._open.get(request):
            exchange.outcome, exchange.time, exchange.error = outcome, time.time(), ""
            exchange.key, exchange.body_name, exchange.response = b"", b"", {}
            note(request, parent=[exchange.id, 0])
        return exchange

    def note_response(
        self, request: Request, outcome: ExchangeOutcome, ref: Ref, entry: Entry
    ) -> None:
        if exchange := self.note_outcome(request, outcome):
            exchange.key, exchange.body_name = ref.key, name_of(entry.body)[:NAME_SIZE]
            exchange.body_size, exchange.validated = len(entry.body), entry.validated
            exchange.is_refusal = entry.no_reuse == "failure"
            exchange.response = {name: getattr(entry, name) for name in RESPONSE_FIELDS}
            if entry.response_url == entry.url:  # Which may lack this one's tokens.
                exchange.response["response_url"] = exchange.url

    def note_error(self, request: Request, error: BaseException) -> None:
        if exchange := self.note_outcome(request, "failed"):
            exchange.error = failures.encode_failure(error)
        elif calls.has_errback(request, self._spider):
            self.note_gap()

    def note_delivery(self, request: Request) -> None:
        if request not in self._open and not is_from_scrapy_itself(request):
            self.note_gap()  # Another middleware has made the response.

    def note_gap(self) -> None:
        self.part.has_gaps = True

    async def flush(self, reason: str = "") -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        await self._cache.attempt(partial(self._writer.flush, reason))

    async def close(self, reason: str) -> None:
        await self.flush(reason or "closed")
        if reason == "finished" and (path := self._job_file()):
            with suppress(OSError):
                path.unlink(missing_ok=True)

    def _end(self, request: Request, exchange: Exchange, task: asyncio.Task[Any]) -> None:
        if self._open.get(request) is exchange:
            del self._open[request]
        if task.cancelled() or not exchange.time:  # It has been sent back to wait for its turn.
            return
        error = task.exception()
        result = None if error else task.result()
        if exchange.outcome in ("unstored", "failed") and _is_retry(request, result):
            exchange.outcome = "retried"
        elif exchange.outcome == "unstored" and error:
            exchange.outcome, exchange.error = "failed", failures.encode_failure(error)
        status = result.status if isinstance(result, Response) else 200
        exchange.is_delivered = not (isinstance(result, Request) or is_from_scrapy_itself(request))
        exchange.call = calls.call_of(request, self._spider, status)
        if error and exchange.key:  # A middleware has dropped the response.
            exchange.is_delivered = False
            self.note_gap()
        self._writer.add(exchange)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECS, self._flush_soon)

    def _flush_soon(self) -> None:
        self._cache.spawn(self.flush())

    def _run_of_job(self) -> str:
        """A new id or, with a JOBDIR, that of the crawl which was paused there."""
        run = uuid.uuid4().hex
        if path := self._job_file():
            with suppress(OSError, ValueError, LookupError, TypeError):
                return str(json.loads(path.read_bytes())["run"])
            with suppress(OSError):  # Scrapy names a JOBDIR that can't be written.
                write_file(path, json.dumps({"version": _JOB_VERSION, "run": run}).encode())
        return run

    def _job_file(self) -> Path | None:
        return Path(self._settings["JOBDIR"], JOB_RUN_FILE) if self._settings["JOBDIR"] else None


def _is_retry(request: Request, result: object) -> bool:
    if not isinstance(result, Request):
        return False
    return (result.url, result.method, result.body) == (request.url, request.method, request.body)
