"""Stops a block of code before it writes to a file, a connection or another program.

Python's audit hook is told of what is opened. It is not told of what was open already, of what a
database driver does in C, or of work that is handed to a thread, so those are stopped otherwise.
"""

import atexit
import gc
import io
import logging
import os
import socket
import sqlite3
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from threading import Thread
from types import FrameType
from typing import Any, NoReturn

from scrapy.signalmanager import SignalManager
from twisted.python.threadpool import ThreadPool

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_DESTROYING = frozenset({"os.remove", "os.rename", "os.rmdir", "os.truncate"})
_CHANGING = _DESTROYING | {
    *("os.mkdir", "os.link", "os.symlink", "os.system", "os.posix_spawn", "os.exec", "os.fork"),
    *("subprocess.Popen", "socket.connect", "socket.sendto", "socket.sendmsg"),
}
# What these are given runs later, outside the barrier.
_HANDING_OVER = frozenset(
    function.__code__
    for function in (
        Thread.start,
        ThreadPoolExecutor.submit,
        ThreadPool.callInThreadWithCallback,
        SignalManager.connect,
    )
)
_READING = frozenset(
    getattr(sqlite3, f"SQLITE_{action}")
    for action in ("SELECT", "READ", "FUNCTION", "RECURSIVE", "TRANSACTION")
)


class WriteRefused(PermissionError):
    pass


class Barrier:
    def __init__(self, *, is_import: bool = False) -> None:
        """A module may open files and connections as it loads, but not empty or delete a file."""
        self.is_import = is_import
        self.attempt = ""  # The first that was refused, even if the code caught the error.

    def refuse(self, attempt: str) -> NoReturn:
        self.attempt = self.attempt or attempt
        raise WriteRefused(f"a dry run may not {attempt}")

    @contextmanager
    def raised(self) -> Iterator[None]:
        """It holds for the block, and for the tasks that the block starts."""
        global _blocks
        _install_audit_hook()
        token, _blocks = _current.set(self), _blocks + 1
        sys.setprofile(_watch_call)
        try:
            yield
        finally:
            _current.reset(token)
            _blocks -= 1
            sys.setprofile(_watch_call if _blocks else None)


_current: ContextVar[Barrier | None] = ContextVar("barrier", default=None)
_blocks = 0


@cache
def disarm_open_handles() -> None:
    """Cut off the files and connections that are open now, apart from logs and the terminal."""
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    kept = {0, 1, 2}
    for handler in (each for each in objects if issubclass(type(each), logging.StreamHandler)):
        with suppress(OSError, ValueError, AttributeError):
            kept.add(handler.stream.fileno())
    with Path(os.devnull).open("wb") as nowhere:
        for each in objects:
            with suppress(OSError, ValueError, sqlite3.Error):  # It is closed.
                if issubclass(type(each), sqlite3.Connection):
                    _make_read_only(each)
                elif _can_be_written(each) and each.fileno() not in kept:
                    os.dup2(nowhere.fileno(), each.fileno())


def _can_be_written(handle: Any) -> bool:
    if issubclass(type(handle), socket.socket):
        return bool(handle.getpeername())  # The event loop's own pair has no names.
    return issubclass(type(handle), io.FileIO) and handle.writable()


def _make_read_only(connection: sqlite3.Connection) -> None:
    def authorize(action: int, *names: str | None) -> int:
        if action not in _READING and (barrier := _current.get()):
            barrier.refuse("change an SQLite database")  # SQLite takes an exception for a denial.
        return sqlite3.SQLITE_OK

    if any(file for _, _, file in connection.execute("PRAGMA database_list")):
        connection.set_authorizer(authorize)


@cache
def _install_audit_hook() -> None:
    sys.dont_write_bytecode = True
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not (barrier := _current.get()):
        return
    if event == "open":
        path, _, flags = arguments
        if flags & (os.O_TRUNC if barrier.is_import else _WRITING) and path != os.devnull:
            barrier.refuse(f"write to {path}")
    elif event == "sqlite3.connect":
        name = os.fsdecode(arguments[0])
        if not barrier.is_import and name and ":memory:" not in name and "mode=ro" not in name:
            barrier.refuse(f"open {name} for writing")
    elif event in (_DESTROYING if barrier.is_import else _CHANGING):
        barrier.refuse(f"call {event}")


def _watch_call(frame: FrameType, event: str, function: Any) -> None:
    if not (barrier := _current.get()) or barrier.is_import:
        return
    if event == "call":
        hands_over, module = frame.f_code in _HANDING_OVER, frame.f_globals.get("__name__")
    elif event == "c_call":
        hands_over = function is atexit.register
        module = function.__module__ or type(function.__self__).__module__
    else:
        return
    if hands_over:
        barrier.refuse("leave work to a thread or a signal")
    # PEP 249 has every database driver name its level. The audit hook sees SQLite's.
    package = str(module).partition(".")[0].lstrip("_")
    if package != "sqlite3" and "apilevel" in getattr(sys.modules.get(package), "__dict__", ()):
        barrier.refuse(f"use {package}")
