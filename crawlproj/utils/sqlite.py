"""Opens a SQLite file that is in WAL mode."""

import os
import sqlite3
import time
from pathlib import Path


def is_read_only(path: Path) -> bool:
    return path.exists() and not all(os.access(each, os.W_OK) for each in (path, path.parent))


def open_file(path: Path, timeout: float) -> sqlite3.Connection:
    options = ""
    if is_read_only(path):
        # SQLite would make -wal and -shm files to read it. That fails in a read-only folder,
        # and beside a read-only file it leaves ones that block every later write.
        has_log, has_index = (Path(f"{path}-{end}").exists() for end in ("wal", "shm"))
        options = "?immutable=1"
        if has_log:
            options = "?mode=ro" if has_index else "?mode=ro&vfs=unix-none"
    uri = path.absolute().as_uri() + options
    db = sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)
    if "vfs" in options:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # The index stays in memory.
    return db


def use_wal(db: sqlite3.Connection, timeout: float) -> None:
    """For this one statement SQLite does not wait for another writer."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
