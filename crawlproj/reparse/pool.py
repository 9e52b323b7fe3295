"""Runs callbacks in forked processes, where that is faster."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing
from typing import Any, NamedTuple

from scrapy.crawler import Crawler

from crawlproj.reparse.callbacks import Batch, Callbacks, Parsed
from crawlproj.run.outcome import Reports, outcome_of
from crawlproj.utils.workers import cores

# Below this the pipelines, which stay in the first process, take most of the time anyway.
_WORTHWHILE_SECS_PER_PAGE = 0.0001
_SAMPLE_PAGES = 100


class Result(NamedTuple):
    items: list[Parsed]
    reports: Reports
    counters: dict[str, Any]


_inherited: tuple[Crawler, Callbacks]


async def parse_all(
    crawler: Crawler,
    callbacks: Callbacks,
    batches: AsyncIterator[Batch],
    jobs: int | None,
) -> AsyncGenerator[list[Parsed], None]:
    """Start here, and move to `jobs` processes. With None, do that only if a sample says so."""
    seconds, pages = 0.0, 0
    # Only a forked process has the spider as it is, and only Linux forks safely.
    processes = (jobs or cores()) if sys.platform == "linux" else 1
    while not jobs or processes == 1:
        if (batch := await anext(batches, None)) is None:
            return
        began = time.perf_counter()
        items = await callbacks.run(batch)
        seconds, pages = seconds + time.perf_counter() - began, pages + len(items)
        yield items
        if processes > 1 and pages >= _SAMPLE_PAGES:
            if seconds / pages >= _WORTHWHILE_SECS_PER_PAGE:
                break
            processes = 1
    async with aclosing(_in_processes(crawler, callbacks, batches, processes)) as results:
        async for parsed in results:
            yield parsed


async def _in_processes(
    crawler: Crawler, callbacks: Callbacks, batches: AsyncIterator[Batch], processes: int
) -> AsyncGenerator[list[Parsed], None]:
    global _inherited
    _inherited = crawler, callbacks
    crawler.stats.set_value("reparse/processes", processes)
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start_child)
    pending: deque[tuple[Batch, asyncio.Future[Result]]] = deque()

    async def submit(batch: Batch) -> Result:
        return await asyncio.wrap_future(pool.submit(_run_in_child, batch))

    async def oldest() -> list[Parsed]:
        batch, future = pending.popleft()
        try:
            return _merge(crawler, await future)
        except Exception:  # The items can't be sent, or the process has died.
            return await callbacks.run(batch)

    try:
        async for batch in batches:
            pending.append((batch, asyncio.ensure_future(submit(batch))))
            if len(pending) > processes:
                yield await oldest()
        while pending:
            yield await oldest()
    finally:
        for _, future in pending:
            future.cancel()
        pool.shutdown(cancel_futures=True)


def _start_child() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_in_child(batch: Batch) -> Result:
    crawler, callbacks = _inherited
    outcome = outcome_of(crawler)
    outcome.take_reports()  # The parent has those from before the fork.
    crawler.stats.clear_stats()
    items = asyncio.run(callbacks.run(batch))
    return Result(items, outcome.take_reports(), crawler.stats.get_stats())


def _merge(crawler: Crawler, result: Result) -> list[Parsed]:
    outcome_of(crawler).merge(result.reports)
    for name, value in result.counters.items():
        if isinstance(value, int):
            crawler.stats.inc_value(name, value)
    return result.items
