"""Shows a run's progress: on the terminal or, in a worker, to the process that started it."""

import asyncio
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro

from crawlproj.run.outcome import outcome_of
from crawlproj.run.summary import Summary
from crawlproj.utils.terminal import StatusLine, say
from crawlproj.utils.workers import tell_parent, this_worker

REFRESH_SECS = 0.2
CLOSING = "closing"  # In place of a close reason, in a report before the last.


class Progress:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._began = time.monotonic()
        self._line = StatusLine()
        self._timer = create_looping_call(self._show)
        crawler.signals.connect(self._opened, signals.engine_started)
        crawler.signals.connect(self._closed, signals.spider_closed)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _opened(self) -> None:
        if this_worker():
            self._stop_when_asked()
        if this_worker() or self._line.is_visible:
            self._timer.start(REFRESH_SECS)

    def note_closing(self) -> None:
        if self._timer.running:
            self._timer.stop()
        tell_parent(replace(Summary.of(self._crawler), reason=CLOSING).to_json())

    def _closed(self) -> None:
        if self._timer.running:
            self._timer.stop()
        self._line.clear()
        outcome = outcome_of(self._crawler)
        for name in ("lost", "skipped", "warnings"):
            self._crawler.stats.set_value(f"pages/{name}", getattr(outcome, name).count)

    def _stopped(self) -> None:
        if not outcome_of(self._crawler).is_reported:  # `runspider`, or a script.
            say(Summary.of(self._crawler).text(time.monotonic() - self._began))

    def _show(self) -> None:
        summary = Summary.of(self._crawler)
        if this_worker():
            tell_parent(summary.to_json())
        else:
            self._line.show(summary.line())

    def _stop_when_asked(self) -> None:
        """A worker hears of one Ctrl-C twice: from the terminal, and as its parent closes a pipe.

        Scrapy's handler would end the process at once, if the pipe had begun the stop already.
        """
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lambda: deferred_from_coro(self._stop()))

        def stop_with_parent() -> None:
            os.read(pipe, 1)
            stop()

        # On Windows a read that waits on standard input would hang the import of numpy.
        pipe = os.dup(sys.stdin.fileno())
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())
        for name in (signal.SIGINT, signal.SIGTERM):
            signal.signal(name, stop)
        threading.Thread(target=stop_with_parent, daemon=True).start()

    async def _stop(self) -> None:
        while self._crawler.crawling and not self._crawler.engine.running:
            await asyncio.sleep(0.05)
        await self._crawler.stop_async()


class ClosingNotice:
    """The first pipeline to close. It tells `--all` that the rest is no overrun of the crawl."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def close_spider(self) -> None:
        worker, progress = this_worker(), self._crawler.get_extension(Progress)
        if progress and worker and worker.is_in_fleet:
            progress.note_closing()
