"""Runs several workers of a shared crawl as child processes, and reports on them as one."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from scrapy.crawler import Crawler

from crawlproj.run.progress import REFRESH_SECS
from crawlproj.run.summary import Summary
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import has_addon, read_as_of, server_url
from crawlproj.utils.terminal import StatusLine
from crawlproj.utils.text import count
from crawlproj.utils.workers import WORKER_VARIABLE

_RESTARTS_PER_WORKER = 10


class Workers:
    def __init__(self, crawler: Crawler, arguments: list[str]) -> None:
        if not has_addon(crawler.settings, "crawlproj.addon.ProjectAddon"):
            raise SetupError("--workers needs crawlproj's own scheduler, which ProjectAddon sets")
        if not server_url(crawler.settings, "REDIS_URL"):
            raise SetupError("--workers needs REDIS_URL, for the queue that the workers share")
        if read_as_of(crawler.settings) is not None:
            raise SetupError("A crawl as of a date stays out of the shared queue. Drop --workers.")
        if crawler.settings.getdict("FEEDS"):
            raise SetupError("Workers would overwrite each other's -o or -O file. Use the CSV.")
        self._spider = crawler.spidercls.name
        self._command = [sys.executable, "-m", "scrapy", "crawl", *arguments]
        self._running: dict[Path, subprocess.Popen[bytes]] = {}
        self._files: list[Path] = []  # In the order in which the workers ended.
        self._stops = self._deaths = 0

    def run(self, number: int) -> Summary:
        if number < 1:
            raise SetupError(f"--workers must be 1 or more, not {number}")
        line = StatusLine()
        for name in (signal.SIGINT, signal.SIGTERM):
            signal.signal(name, self._on_signal)
        with tempfile.TemporaryDirectory(prefix="crawlproj-") as folder:
            for _ in range(number):
                self._start(Path(folder))
            while self._running:
                time.sleep(REFRESH_SECS)
                self._tend(Path(folder), number * _RESTARTS_PER_WORKER)
                line.show(f"{self._summary().line()}, {count(len(self._running), 'worker')}")
            summary = self._summary()
        line.clear()
        if summary.errors and not summary.reason:
            raise SetupError(summary.errors[0])
        if self._deaths:
            summary.notes["workers"] = f"{count(self._deaths, 'worker')} died on the way."
        return summary

    def _on_signal(self, *_: object) -> None:
        self._stops += 1

    def _start(self, folder: Path) -> None:
        path = folder / f"{len(self._files) + len(self._running) + 1}.json"
        environment = os.environ | {WORKER_VARIABLE: str(path)}
        self._running[path] = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, env=environment
        )

    def _tend(self, folder: Path, restarts: int) -> None:
        for path, process in list(self._running.items()):
            ended = process.poll() is not None
            if (ended or self._stops) and process.stdin:
                process.stdin.close()
            if self._stops > 1:
                process.kill()
            if ended:
                del self._running[path]
                self._files.append(path)
                summary = _read(path)
                if not self._stops and not (summary and (summary.reason or summary.errors)):
                    self._deaths += 1
                    # One that dies before its first report would only die again.
                    if self._deaths <= restarts and (summary or process.returncode < 0):
                        self._start(folder)

    def _summary(self) -> Summary:
        summaries = filter(None, map(_read, [*self._files, *self._running]))
        return Summary.of_workers(self._spider, list(summaries))


def _read(path: Path) -> Summary | None:
    with suppress(OSError):
        return Summary.from_json(path.read_text())
    return None
