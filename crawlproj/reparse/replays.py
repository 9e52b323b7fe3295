"""Runs the processes of a backfill."""

import math
import threading
import uuid
from collections import defaultdict
from pathlib import Path

from scrapy.crawler import Crawler

from crawlproj.reparse import rows
from crawlproj.reparse.options import Options
from crawlproj.reparse.watching import ClockWatch
from crawlproj.run.child import Child
from crawlproj.run.progress import REFRESH_SECS
from crawlproj.run.record.runs import Run
from crawlproj.run.summary import Summary
from crawlproj.utils.errors import SetupError
from crawlproj.utils.terminal import StatusLine, say
from crawlproj.utils.text import count
from crawlproj.utils.workers import Worker

# Settings, for a child.
_ROWS_FILE, _MANY_RUNS = "_REPARSE_ROWS_FILE", "_REPARSE_MANY_RUNS"
_NEEDS_FIGURES = "_REPARSE_NEEDS_FIGURES"
_MOST_IN_A_GROUP = 32  # Each run keeps a few files open.

Group = tuple[int, ...]  # The numbers of the runs that one process takes.


def take_orders(crawler: Crawler, options: Options, start_up: ClockWatch) -> None:
    """In a child. `start_up` has watched the spiders' modules load."""
    settings = crawler.settings
    options.rows_file, options.jobs = Path(settings[_ROWS_FILE]), None
    options.needs_figures = settings.getbool(_NEEDS_FIGURES)
    options.many_runs = list(map(int, settings.getlist(_MANY_RUNS)))
    if options.many_runs:
        options.start_up = start_up
    else:
        start_up.stop()


class Replays:
    def __init__(self, files: list[tuple[Run, Path]], command: list[str]) -> None:
        """`command` runs this same reparse. Each child gets an `--as-of` on top of it."""
        self._runs, self._paths = [r for r, _ in files], {r.number: path for r, path in files}
        self._command, self._worker = command, Worker(uuid.uuid4().hex, speaks=False)
        self._ended: dict[int, Summary | None] = {}
        self._has_news = threading.Event()

    def run(self, processes: int, goes_by_page: bool) -> dict[int, Summary | None]:
        waiting = self._groups(processes) if goes_by_page else [(n,) for n in self._paths]
        running: dict[Group, Child] = {}
        line = StatusLine()
        try:
            while waiting or running:
                while waiting and len(running) < processes:
                    group = waiting.pop(0)
                    running[group] = self._start(group)
                self._has_news.wait(REFRESH_SECS)
                self._has_news.clear()
                for group in [group for group, child in running.items() if child.has_ended()]:
                    waiting += self._finish(group, running.pop(group))
                line.show("; ".join(self._progress(*pair) for pair in running.items()))
        except KeyboardInterrupt:
            raise SetupError("The backfill was stopped, and nothing was written.") from None
        finally:
            line.clear()
            for child in running.values():
                child.process.kill()
                child.process.wait()
        return self._ended

    def _groups(self, processes: int) -> list[Group]:
        """Runs that follow each other share most of their versions."""
        alike = defaultdict(list)
        for run in self._runs:
            alike[run.series, frozenset(run.arguments.items())].append(run.number)
        size = min(math.ceil(len(self._runs) / processes), _MOST_IN_A_GROUP)
        return [
            tuple(ns[at : at + size]) for ns in alike.values() for at in range(0, len(ns), size)
        ]

    def _start(self, group: Group) -> Child:
        path, own = self._paths[group[-1]], ["--as-of", str(group[-1])]
        if len(group) > 1:
            path = path.with_suffix(".unused")
            own += ["-s", f"{_MANY_RUNS}={','.join(map(str, group))}"]
        is_checked = any(run.result != "good" for run in self._runs)
        own += ["-s", f"{_ROWS_FILE}={path}", "-s", f"{_NEEDS_FIGURES}={is_checked}"]
        return Child([*self._command, *own], self._worker, self._has_news.set)

    def _finish(self, group: Group, child: Child) -> list[Group]:
        """Return the runs that the child has left to processes of their own."""
        left: list[Group] = []
        for number in group:
            summary = child.summary if len(group) == 1 else rows.summary_in(self._paths[number])
            if not summary and len(group) > 1:
                left.append((number,))
                continue
            self._ended[number] = summary
            items = count(summary.counts["items"] if summary else 0, "item")
            say(f"Run {number}: {items} ({len(self._ended)} of {len(self._paths)} runs)")
        return left

    def _progress(self, group: Group, child: Child) -> str:
        if len(group) > 1:
            pages = count(child.summary.counts["cached"] if child.summary else 0, "page")
            return f"runs {group[0]} to {group[-1]}, {pages}"
        return f"run {group[0]}" + (f", {child.summary.line()}" if child.summary else "")
