"""Tells a run that is still going from one that was killed, by a lock that its processes hold.

Beside its lock, each process notes how far it is.
"""

import json
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from crawlproj.utils.files import write_file

_VERSION = 1
_HEADWAY = ".headway"


class Headway(NamedTuple):
    pages: int = 0
    items: int = 0
    lost: int = 0


class Presence:
    def __init__(self, record: Path, crawl: str) -> None:
        self._path = record.with_name(f"{record.name}-{crawl}.{uuid.uuid4().hex[:8]}.lock")
        self._lock, self._noted = FileLock(self._path), Headway()
        self._lock.acquire()

    def note(self, headway: Headway) -> None:
        if headway != self._noted:
            with suppress(OSError):
                text = json.dumps({"version": _VERSION, **headway._asdict()})
                write_file(self._path.with_suffix(_HEADWAY), text.encode())
                self._noted = headway

    def end(self) -> None:
        self._lock.release()
        with suppress(OSError):
            _delete(self._path)


def running_crawls(record: Path) -> set[str]:
    """The files of processes that were killed are deleted on the way."""
    running = set()
    for path in record.parent.glob(f"{record.name}-*.lock"):
        with suppress(OSError):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                running.add(path.name.removeprefix(f"{record.name}-").partition(".")[0])
            else:
                _delete(path)
    return running


def headway_of(record: Path, crawl: str) -> Headway:
    """That of all the run's processes together."""
    total: Counter[str] = Counter()
    for path in record.parent.glob(f"{record.name}-{crawl}.*{_HEADWAY}"):
        with suppress(OSError, ValueError):
            total.update(json.loads(path.read_bytes()))
    return Headway(*(total[name] for name in Headway._fields))


def _delete(lock: Path) -> None:
    lock.with_suffix(_HEADWAY).unlink(missing_ok=True)
    lock.unlink()
