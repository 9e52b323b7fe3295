"""Tells a run that is still going from one that was killed, by a lock that its processes hold."""

import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    def __init__(self, record: Path, crawl: str) -> None:
        self._path = record.with_name(f"{record.name}-{crawl}.{uuid.uuid4().hex[:8]}.lock")
        self._lock = FileLock(self._path)
        self._lock.acquire()

    def end(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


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
                path.unlink()
    return running
