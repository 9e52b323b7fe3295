"""Files and folders that only their owner can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

TEMPORARY_SUFFIX = ".crawlproj-tmp"


def make_folder(folder: Path) -> None:
    # `mkdir(parents=True)` would give the parents the default mode.
    if not folder.is_dir():
        if folder.parent != folder:
            make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` atomically, if the block ends well."""
    make_folder(path.parent)
    handle, temporary = tempfile.mkstemp(TEMPORARY_SUFFIX, ".", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
