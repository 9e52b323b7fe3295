"""Sends a command `kill -9` while it is inside given functions, however short they are.

A command that survives counts the lines that it ran inside them. The next is killed at one of those
lines, or a moment after it, so that a kill can also land within a write.
"""

import functools
import inspect
import json
import os
import pkgutil
import signal
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "SOAK_TRIPWIRE"
_WATCHED = (
    "/cache/stor",
    "/cache/exchanges/",
    "/run/holding",
    "/run/record/",
    "/run/tables/",
    "/run/state/",
    "/utils/files",
    "/utils/runs_",
)


class Tripwire:
    """The trial's side. The project's settings must call `arm`."""

    def __init__(self, project, chance, *functions):
        """A function is named as `module:function` or `module:Class.method`."""
        self._project, self._chance, self._functions = project, chance, functions
        self._report, self._visits = project.folder / "tripwire.json", {}

    def run(self, start):
        """Call `start`, and wait for its run. Return that, and whether it was killed."""
        plan = {"functions": self._functions, "report": str(self._report), "goal": None, "fuse": 0}
        if self._visits:
            line = self._chance.choice(sorted(self._visits))
            # Early visits are likelier, since a kill may have left the next command less to do.
            plan["goal"] = line, 1 + int(self._visits[line] * self._chance.random() ** 2)
            plan["fuse"] = self._chance.choice([0, self._chance.uniform(0, 0.002)])
        self._report.unlink(missing_ok=True)
        self._project.environment[_VARIABLE] = json.dumps(plan)
        try:
            run = start()
        finally:
            del self._project.environment[_VARIABLE]
        if not (is_killed := run.wait().code == -signal.SIGKILL):
            assert self._report.exists(), f"It never reached {self._functions}:\n{run.err}"
            self._visits = json.loads(self._report.read_text())
        return run, is_killed


def arm():
    if plan := os.environ.get(_VARIABLE):
        _Watcher(**json.loads(plan))


class _Watcher:
    """The command's side."""

    def __init__(self, functions, report, goal, fuse):
        self._report, self._goal, self._fuse = Path(report), goal, fuse
        self._visits, self._depth, self._is_tripped = Counter(), 0, False
        for function in functions:
            module, _, path = function.partition(":")
            *classes, name = path.split(".")
            owner = pkgutil.resolve_name(f"{module}:{'.'.join(classes)}")
            setattr(owner, name, self._watched(getattr(owner, name)))
        threading.settrace(self._on_call)  # MySQL is spoken to from a thread.

    def _watched(self, function):
        def call(*arguments, **options):
            with self._inside():
                return function(*arguments, **options)

        async def await_call(*arguments, **options):
            with self._inside():
                return await function(*arguments, **options)

        is_async = inspect.iscoroutinefunction(function)
        return functools.wraps(function)(await_call if is_async else call)

    @contextmanager
    def _inside(self):
        self._depth += 1
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            if self._is_tripped:  # The fuse was longer than the rest of the function.
                _die()
            self._depth -= 1
            if not self._depth:
                sys.settrace(None)
                self._report.write_text(json.dumps(dict(self._visits)))

    def _on_call(self, frame, event, argument):
        file = frame.f_code.co_filename
        return self._on_line if self._depth and any(part in file for part in _WATCHED) else None

    def _on_line(self, frame, event, argument):
        if event == "line":
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            self._visits[line] += 1
            if [line, self._visits[line]] == self._goal:
                self._is_tripped = True
                threading.Timer(self._fuse, _die).start() if self._fuse else _die()
        return self._on_line


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
