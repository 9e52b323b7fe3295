"""Runs every spider of a project, each in a process of its own."""

import re
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from scrapy import Spider
from scrapy.settings import Settings

from crawlproj.run.child import Child
from crawlproj.run.progress import CLOSING, REFRESH_SECS
from crawlproj.run.record import is_recorded
from crawlproj.run.record.runs import begin_run, last_run, note_cause
from crawlproj.run.status import needs
from crawlproj.run.summary import LACKS_ARGUMENT, Summary
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import HOST_CLOCK, read_number
from crawlproj.utils.spiders import has_own_loader, missing_arguments, settings_of
from crawlproj.utils.text import duration
from crawlproj.utils.workers import Worker

_IDLE_SECS = 20  # After that long with no page, a spider leaves its place to the next.
_GRACE_SECS = 15  # For a spider that should stop.


class Ended(NamedTuple):
    summary: Summary
    seconds: float
    is_skipped: bool = False


class Member:
    def __init__(self, name: str, settings: Settings, child: Child) -> None:
        self.name, self.settings, self.child = name, settings, child
        self.started, self.began = time.time(), time.monotonic()
        self.hang = ""  # Why it is being stopped, if it is.
        self._progress: object = None
        self._moved = self._stopped = self.began
        self._timeout = settings.getfloat("CLOSESPIDER_TIMEOUT")

    @property
    def idle_secs(self) -> float:
        if (summary := self.child.summary) and self._progress != (
            progress := (summary.counts, summary.lost.count, summary.reason)
        ):
            self._progress, self._moved = progress, time.monotonic()
        return time.monotonic() - self._moved

    def stop_if_hung(self, patience: float) -> None:
        now, summary = time.monotonic(), self.child.summary
        if self.hang:
            if now - self._stopped > _GRACE_SECS:
                self.child.process.kill()
            return
        is_late = self._timeout and now - self.began > self._timeout + _GRACE_SECS
        if patience and self.idle_secs > patience:
            self.hang, self._stopped = f"it hung: no page or item for {duration(patience)}", now
            self.child.stop()
        elif is_late and self.idle_secs > _GRACE_SECS and not (summary and summary.reason):
            self.hang = "it hung, and did not stop at CLOSESPIDER_TIMEOUT"
            self.child.process.kill()


class Fleet:
    def __init__(
        self, settings: Settings, spiders: Mapping[str, type[Spider]], options: list[str]
    ) -> None:
        """`options` go to each crawl."""
        self._settings, self._spiders, self._options = settings, spiders, options
        self._patience = read_number(settings, "RUN_STALL_SECS", 3600)
        self.running: list[Member] = []
        self.stops = 0
        self._has_news = threading.Event()
        _check_feeds(settings, spiders)

    def run(
        self, jobs: int, given: Mapping[str, object], on_tick: Callable[[], None]
    ) -> Iterator[Ended]:
        """Yield each crawl as it ends. `given` are the spiders' arguments."""
        waiting = []
        for name, cls in self._spiders.items():
            if missing := missing_arguments(cls, given):
                yield Ended(Summary(name, errors=[needs(missing)]), 0, is_skipped=True)
            else:
                waiting.append(name)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        with tempfile.TemporaryDirectory(prefix="crawlproj-") as folder:
            try:
                while self.running or (waiting and not self.stops):
                    while waiting and not self.stops and self._has_room(jobs):
                        self._start(waiting.pop(0), Path(folder, "hosts.sqlite"))
                    self._has_news.wait(REFRESH_SECS)
                    self._has_news.clear()
                    yield from self._tend()
                    on_tick()
            finally:
                for member in self.running:
                    member.child.process.kill()
                    member.child.process.wait()

    def _on_signal(self, *_: object) -> None:
        self.stops += 1

    def _has_room(self, jobs: int) -> bool:
        busy = sum(member.idle_secs < _IDLE_SECS for member in self.running)
        return busy < jobs and len(self.running) < 2 * jobs + 2

    def _start(self, name: str, clock: Path) -> None:
        cls, own = self._spiders[name], {HOST_CLOCK: str(clock)}
        if not has_own_loader(self._settings):  # It is quicker, and no other module can break it.
            own["SPIDER_MODULES"] = cls.__module__
        if folder := self._settings["JOBDIR"]:
            own["JOBDIR"] = str(Path(folder, name))
        command = ["crawl", name, *self._options, *(f"-s{key}={v}" for key, v in own.items())]
        worker = Worker(uuid.uuid4().hex, speaks=False, is_in_fleet=True)
        settings = settings_of(cls, self._settings)
        self.running.append(Member(name, settings, Child(command, worker, self._has_news.set)))

    def _tend(self) -> Iterator[Ended]:
        for member in list(self.running):
            if self.stops:
                member.child.stop()
            if self.stops > 1:
                member.child.process.kill()
            member.stop_if_hung(self._patience)
            if member.child.has_ended():
                self.running.remove(member)
                yield self._end(member)

    def _end(self, member: Member) -> Ended:
        summary, code = member.child.summary or Summary(""), member.child.process.returncode
        summary.name, seconds = member.name, time.monotonic() - member.began
        if summary.reason == LACKS_ARGUMENT and not _has_started_before(member):
            return Ended(summary, seconds, is_skipped=True)
        if summary.reason in (CLOSING, LACKS_ARGUMENT):
            summary.reason = None
        if member.hang:
            summary.errors.insert(0, member.hang)
        elif not summary.errors and (not summary.reason or code != summary.exit_code):
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            summary.errors.append("it was stopped" if self.stops else f"it died with {how}")
        if summary.errors and is_recorded(member.settings) and not self.stops:
            try:
                _put_on_record(member, summary.errors[0])
            except SetupError as error:
                summary.errors.append(str(error))
        return Ended(summary, seconds)


def _check_feeds(settings: Settings, spiders: Mapping[str, type[Spider]]) -> None:
    writers: dict[str, str] = {}
    for name, cls in spiders.items():
        own = settings_of(cls, settings)
        for uri, options in own.getdict("FEEDS").items():
            if str(uri).startswith("stdout:") or own["FEED_URI_PARAMS"] or "uri_params" in options:
                continue
            values = [getattr(cls, each, None) for each in re.findall(r"%\((\w+)\)", str(uri))]
            if (other := writers.setdefault(f"{uri} {values}", name)) != name:
                raise SetupError(
                    f"{other} and {name} would both write the feed {uri}. Put %(name)s in its name."
                )


def _put_on_record(member: Member, cause: str) -> None:
    """A crawl that failed before its run began gets one, or an earlier run would stand for it."""
    with runs_file.writing(runs_file.runs_path(member.settings)) as db:
        own = "spider = ? AND started >= ?", member.name, member.started
        if not last_run(db, *own):
            begin_run(db, member.name, {}, [], uuid.uuid4().hex)
        if run := last_run(db, *own):
            note_cause(db, run.number, cause, replace=bool(member.hang))


def _has_started_before(member: Member) -> bool:
    """With no argument. Then its failure is a bug."""
    with runs_file.reading(member.settings) as db:
        return bool(last_run(db, "spider = ? AND arguments = '{}' AND ended", member.name))
