"""Tells a process whether `--workers` started it."""

import os
from pathlib import Path

WORKER_VARIABLE = "CRAWLPROJ_WORKER_FILE"


def worker_file() -> Path | None:
    """Where this process reports to, if it is a worker."""
    return Path(path) if (path := os.environ.get(WORKER_VARIABLE)) else None
