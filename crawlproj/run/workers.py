"""Runs several workers of a shared crawl as child processes, and reports on them as one."""

import os
import signal
import sys
import threading
import time
import uuid
from dataclasses import replace

from scrapy.crawler import Crawler

from crawlproj.run.child import Child
from crawlproj.run.holding import on_undelivered
from crawlproj.run.progress import REFRESH_SECS
from crawlproj.run.record import holds_output
from crawlproj.run.record.runs import find_runs
from crawlproj.run.summary import LACKS_ARGUMENT, Summary
from crawlproj.utils import runs_file
from crawlproj.utils.errors import MissingArgument, SetupError
from crawlproj.utils.settings import has_addon, read_as_of, server_url
from crawlproj.utils.terminal import StatusLine
from crawlproj.utils.text import count
from crawlproj.utils.workers import Worker, tell_parent, this_worker

_RESTARTS_PER_WORKER = 10


class Workers:
    def __init__(self, crawler: Crawler, arguments: list[str]) -> None:
        if not has_addon(crawler.settings, "crawlproj.addon.ProjectAddon"):
            raise SetupError("--workers needs crawlproj's own scheduler, which ProjectAddon sets")
        if not server_url(crawler.settings, "REDIS_URL"):
            raise SetupError("--workers needs REDIS_URL, for the queue that the workers share")
        if read_as_of(crawler.settings) is not None:
            raise SetupError("A crawl as of a date stays out of the shared queue. Drop --workers.")
        if crawler.settings.getdict("FEEDS") and not holds_output(crawler.settings):
            raise SetupError(
                "Workers would overwrite each other's -o or -O file. Use the CSV, or set "
                "RUN_HOLD_OUTPUT."
            )
        self._settings, self._began = crawler.settings, time.time()
        self._spider = crawler.spidercls.name
        self._command, self._group = ["crawl", *arguments], uuid.uuid4().hex
        self._running: list[Child] = []
        self._ended: list[Child] = []  # In the order in which they did.
        self._stops = self._deaths = 0

    def run(self, number: int) -> Summary:
        if number < 1:
            raise SetupError(f"--workers must be 1 or more, not {number}")
        line = StatusLine()
        for name in (signal.SIGINT, signal.SIGTERM):
            signal.signal(name, self._on_signal)
        if this_worker():  # `--all` closes this pipe to stop it.
            threading.Thread(target=self._stop_with_parent, daemon=True).start()
        for _ in range(number):
            self._start()
        while self._running:
            time.sleep(REFRESH_SECS)
            self._tend(number * _RESTARTS_PER_WORKER)
            line.show(f"{self._summary().line()}, {count(len(self._running), 'worker')}")
            tell_parent(replace(self._summary(), reason=None).to_json())
        summary = self._summary()
        line.clear()
        if summary.reason == LACKS_ARGUMENT:
            raise MissingArgument(summary.errors[0])
        if summary.errors and not summary.reason:
            raise SetupError(summary.errors[0])
        if self._deaths:
            summary.notes["workers"] = f"{count(self._deaths, 'worker')} died on the way."
            with runs_file.reading(self._settings) as db:
                cut_off = "spider = ? AND delivery = 'begun' AND ended > ?"
                summary.errors += map(
                    on_undelivered, find_runs(db, cut_off, self._spider, self._began)
                )
        return summary

    def _stop_with_parent(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._stops = self._stops or 1

    def _on_signal(self, *_: object) -> None:
        self._stops += 1

    def _start(self) -> None:
        is_first = not (self._running or self._ended or this_worker())
        self._running.append(Child(self._command, Worker(self._group, speaks=is_first)))

    def _tend(self, restarts: int) -> None:
        for child in list(self._running):
            if self._stops:
                child.stop()
            if self._stops > 1:
                child.process.kill()
            if child.has_ended():
                self._running.remove(child)
                self._ended.append(child)
                summary = child.summary
                if not self._stops and not (summary and (summary.reason or summary.errors)):
                    self._deaths += 1
                    # One that dies before its first report would only die again.
                    if self._deaths <= restarts and (summary or child.process.returncode < 0):
                        self._start()

    def _summary(self) -> Summary:
        summaries = [child.summary for child in (*self._ended, *self._running)]
        return Summary.of_workers(self._spider, list(filter(None, summaries)))
