"""Tells a process whether another of ours started it, and lets it report back."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

WORKER_VARIABLE = "CRAWLPROJ_WORKER"


class Worker(NamedTuple):
    group: str  # Shared by those that one process started. It also marks their reports.
    speaks: bool  # One worker prints the notices for all.
    is_in_fleet: bool = False  # Then it has a crawl of its own, as one spider of `--all`.

    def as_variable(self) -> str:
        return " ".join(map(str, self))


def this_worker() -> Worker | None:
    group, *flags = os.environ.get(WORKER_VARIABLE, "").split(" ")
    return Worker(group, *(flag == "True" for flag in flags)) if group else None


def tell_parent(report: str) -> None:
    """On standard output, which works even where every disk is full."""
    if worker := this_worker():
        with suppress(OSError), open(1, "wb", closefd=False) as pipe:
            pipe.write(f"{worker.group}{report}\n".encode())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
