"""The processes that make the views.

A thread would not do: a typed pattern or selector can run for hours inside one C call, which
holds up every other thread and can't be stopped.
"""

import asyncio
import json
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple, Self

_MOST_BUSY = 12
_MOST_IDLE = 3
_TICK_SECS = 0.5
_LONGEST_MESSAGE = 2**28


class Piece(NamedTuple):
    """A part of an answer. The first one's status is the answer's."""

    status: int
    text: str
    entries: int  # How many the view has gone through.
    is_last: bool
    download: str = ""  # In place of a view: the path of a file in the pool's folder.


class WorkerDied(Exception):
    """The system ended it, as it does when memory runs out."""


class Pool:
    def __init__(self, overrides: dict[str, str], spider: str | None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="crawlproj-", ignore_cleanup_errors=True)
        self._set_up = {"overrides": overrides, "spider": spider, "folder": self._folder.name}
        self._idle: list[Process] = []  # The last is the first to be used.
        self._room = asyncio.Semaphore(_MOST_BUSY)

    async def __aenter__(self) -> Self:
        self._idle = [await self._start(), await self._start()]
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.gather(*map(_end, self._idle))
        self._folder.cleanup()

    async def answer(self, screen: str, query: str) -> AsyncGenerator[Piece | None]:
        """Gives None twice a second while it is slow. Closing it early stops the work."""
        async with self._room:
            worker, is_done = await self._take(), False
            assert worker.stdout
            clock = asyncio.get_running_loop().time
            try:
                _send(worker, [screen, query])
                tick = clock() + _TICK_SECS
                while not is_done:
                    try:
                        line = await asyncio.wait_for(worker.stdout.readline(), tick - clock())
                    except TimeoutError:
                        tick = clock() + _TICK_SECS
                        yield None
                        continue
                    if not line.endswith(b"\n"):
                        raise WorkerDied
                    piece = Piece(*json.loads(line))
                    is_done = piece.is_last
                    yield piece
            finally:
                if is_done and len(self._idle) < _MOST_IDLE:
                    self._idle.append(worker)
                else:
                    await _end(worker)

    async def _take(self) -> Process:
        """One is always left over, since it takes a second to be ready."""
        self._idle = [worker for worker in self._idle if worker.returncode is None]
        while len(self._idle) < 2:
            worker = await self._start()
            self._idle.insert(0, worker)
        return self._idle.pop()

    async def _start(self) -> Process:
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "crawlproj.browse.worker"),
            stdin=PIPE,
            stdout=PIPE,
            limit=_LONGEST_MESSAGE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        _send(worker, self._set_up)
        return worker


def _send(worker: Process, message: object) -> None:
    assert worker.stdin
    worker.stdin.write(json.dumps(message).encode() + b"\n")


async def _end(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()
