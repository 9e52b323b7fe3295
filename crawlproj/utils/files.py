"""Files and folders that only their owner can read."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

TEMPORARY_SUFFIX = ".crawlproj-tmp"
_PAUSES = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5)
T = TypeVar("T")


def make_folder(folder: Path) -> None:
    # `mkdir(parents=True)` would give the parents the default mode.
    if not folder.is_dir():
        if folder.parent != folder:
            make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def patiently(action: Callable[[], T]) -> T:
    """Windows refuses to replace, open or delete a file for the moment that another has it open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` atomically, if the block ends well."""
    make_folder(path.parent)
    handle, temporary = tempfile.mkstemp(TEMPORARY_SUFFIX, ".", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
        patiently(lambda: Path(temporary).replace(path))
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
