"""The local files that travel, and the note of which snapshot they are."""

import json
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings

from crawlproj.cache import config
from crawlproj.cache.stores import sqlite_path
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import write_file
from crawlproj.utils.settings import server_url
from crawlproj.utils.sqlite import open_file

RUNS, CACHE = "runs.sqlite", "cache.sqlite"
CARRIED = "CRAWLPROJ_CARRIED_FILES"  # In the environment, so that child processes have it too.
_PATIENCE_SECS = 600
_NOTE_VERSION = 1


def travelling_files(settings: BaseSettings) -> dict[str, Path]:
    """The cache comes first, so that a run is never there without its pages."""
    cache = sqlite_path(config.cache_url(settings))
    return ({CACHE: cache} if cache else {}) | {RUNS: runs_file.runs_path(settings).absolute()}


def check_is_carried(settings: BaseSettings) -> None:
    """A run that stayed on this machine would be lost without a word."""
    if not server_url(settings, "STATE_URL"):
        return
    if CARRIED not in os.environ:
        raise SetupError(
            "STATE_URL is set, but this crawl would not carry it. Use crawlproj's `crawl` command "
            "or, in a script, `with crawlproj.run.carried_state(settings):`."
        )
    for path in travelling_files(settings).values():
        if str(path) not in json.loads(os.environ[CARRIED]):
            raise SetupError(
                f"STATE_URL carries the project's files, and this spider has its own {path}. "
                "Give that setting to the whole project, or with -s."
            )


class Note:
    """What this machine last had from a bucket."""

    def __init__(self, settings: BaseSettings, url: str) -> None:
        self.path, self._url = runs_file.output_folder(settings) / ".state.json", url
        self.said: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError, KeyError):  # It only saves work.
            said = json.loads(self.path.read_bytes())
            self.said = said if (said["version"], said["url"]) == (_NOTE_VERSION, url) else {}

    def update(self, **facts: Any) -> None:
        self.said |= {"version": _NOTE_VERSION, "url": self._url, **facts}
        write_file(self.path, json.dumps(self.said).encode())


def runs_in(path: Path) -> dict[str, tuple[int, float]]:
    """By id, each with its number and the time of its end, or 0."""
    with closing(runs_file.connect(path)) as db, runs_file.explained(path):
        found = db.execute("SELECT crawl, number, ifnull(ended, 0) FROM runs")
        return {crawl: (number, ended) for crawl, number, ended in found}


def copy_database(source: Path, target: Path) -> None:
    """One state of `source` replaces `target` in one transaction, whoever has either open."""
    with (
        closing(open_file(source, _PATIENCE_SECS)) as origin,
        closing(sqlite3.connect(target, timeout=_PATIENCE_SECS)) as copy,
    ):
        origin.backup(copy)


def install(download: Path, target: Path) -> None:
    if target.exists():
        copy_database(download, target)
        return
    for ending in ("-wal", "-shm"):  # They would be taken for the new file's.
        Path(f"{target}{ending}").unlink(missing_ok=True)
    download.chmod(0o600)
    download.replace(target)
