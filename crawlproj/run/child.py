"""A Scrapy command in a process of its own, which reports its summary as it goes."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from crawlproj.run.summary import Summary
from crawlproj.utils.workers import WORKER_VARIABLE, Worker


class Child:
    def __init__(
        self, arguments: list[str], worker: Worker, on_end: Callable[[], None] | None = None
    ) -> None:
        self.summary: Summary | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-m", "scrapy", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {WORKER_VARIABLE: worker.as_variable()},
        )
        self._reader = threading.Thread(target=self._read, args=[worker.group, on_end], daemon=True)
        self._reader.start()

    def has_ended(self) -> bool:
        if self.process.poll() is None:
            return False
        self.stop()
        self._reader.join(timeout=2)  # A process that it started may hold the pipe open.
        return True

    def stop(self) -> None:
        """Ask it to, as a first Ctrl-C would."""
        assert self.process.stdin
        self.process.stdin.close()

    def _read(self, mark: str, on_end: Callable[[], None] | None) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                printed, is_report, report = line.partition(mark.encode())
                with suppress(OSError, ValueError):  # A kill can cut a report short.
                    if is_report:
                        self.summary = Summary.from_json(report.decode())
                    sys.stdout.buffer.write(printed)
                    sys.stdout.flush()
        if on_end:
            self.process.wait()
            on_end()
