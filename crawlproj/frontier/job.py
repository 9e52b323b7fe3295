"""Makes JOBDIR safe: only state that was closed cleanly is ever resumed."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import default_settings

from crawlproj.cache.middleware.recording import JOB_RUN_FILE
from crawlproj.run.outcome import JOB_ROWS_FILE, JOB_STAGE_FILE, OUTPUT_FAILED, Tally, outcome_of
from crawlproj.utils.arguments import declared_names, lasting
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import make_folder, write_file
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.settings import GIVEN
from crawlproj.utils.terminal import say
from crawlproj.utils.text import redact

BLOOM_FILE = "requests.bloom"
EXACT_FILTER = "crawlproj.frontier.dupefilter.ExactDupeFilter"
_VERSION = 1
_STATE_FILE = "job.json"
_SESSION_FILE = "session.json"
_DISCARDED = (
    "requests.seen",
    "spider.state",
    _SESSION_FILE,
    BLOOM_FILE,
    JOB_RUN_FILE,
    JOB_ROWS_FILE,
    f"{JOB_ROWS_FILE}-journal",
    JOB_STAGE_FILE,
    f"{JOB_STAGE_FILE}-journal",
)


class Job:
    """After a crash Scrapy remembers having seen the requests that it forgot to fetch.

    So such state is thrown away. The crawl starts again, and the cache makes that cheap.
    """

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings["JOBDIR"] or not crawler.spider:
            raise NotConfigured
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._folder = Path(crawler.settings["JOBDIR"])
        self._commands = describe_crawl(crawler.spider)
        volatile = declared_names(crawler.spider, "volatile_arguments")
        self._arguments = lasting(without_secrets(crawler.settings[GIVEN] or {}), volatile)
        self._filter = str(crawler.settings["DUPEFILTER_CLASS"])
        if self._filter == EXACT_FILTER:  # Its file is that of Scrapy's.
            self._filter = default_settings.DUPEFILTER_CLASS
        self._state = state_of(crawler)
        self._state.send = lambda key, value: None  # It is saved at the pause.
        self._lock = FileLock(self._folder / "job.lock", timeout=0)
        try:
            make_folder(self._folder)
            self._lock.acquire()
            self._resume_or_discard()
        except Timeout:
            raise SetupError(f"Another crawl is using JOBDIR {self._folder}") from None
        except OSError as error:
            raise SetupError(f"Can't use JOBDIR {self._folder}: {error}") from None
        crawler.signals.connect(self._started, signals.engine_started)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _resume_or_discard(self) -> None:
        saved = self._saved()
        if saved.get("state") == "paused":
            if saved["command"] not in self._commands:
                raise SetupError(
                    f"JOBDIR {self._folder} holds a paused crawl of `{saved['command']}`. "
                    "Finish that, or choose another folder."
                )
            self._check_arguments(saved.get("arguments", self._arguments))
            if saved["filter"] == self._filter and saved["files"] == self._checksums():
                self._outcome.resumed(Tally(**saved["lost"]), saved["items"], saved["rejected"])
                self._restore_session()
                return
        if saved.get("state") != "finished" and (self._folder / "requests.queue").exists():
            say(f"The state in {self._folder} can't be resumed, so the crawl replays the cache.")
        if (self._folder / "requests.queue").exists():
            shutil.rmtree(self._folder / "requests.queue")
        for name in _DISCARDED:
            (self._folder / name).unlink(missing_ok=True)
        self._save("running")

    def _check_arguments(self, earlier: dict[str, str]) -> None:
        """A plain spider may be resumed without its arguments, since its requests are queued."""
        for name, value in self._arguments.items():
            if earlier.get(name) != value:
                said = (
                    f"with -a {name}={earlier[name]}" if name in earlier else f"without -a {name}"
                )
                raise SetupError(
                    f"JOBDIR {self._folder} holds a crawl that was paused {said}. Finish that, "
                    f"choose another folder, or list {name} in the spider's volatile_arguments."
                )
        self._arguments = earlier

    def _restore_session(self) -> None:
        with suppress(FileNotFoundError):
            for key, value in json.loads((self._folder / _SESSION_FILE).read_bytes()).items():
                self._state.receive(key, value)

    def _saved(self) -> dict[str, Any]:
        try:
            saved = dict(json.loads((self._folder / _STATE_FILE).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        if saved.get("version") != _VERSION:
            raise SetupError(f"JOBDIR {self._folder} was written by a newer release of crawlproj")
        return saved

    def _started(self) -> None:
        self._save("running")

    def _stopped(self) -> None:
        # Requests that could not be encoded were kept in memory, and are gone now.
        whole = not self._crawler.stats.get_value("scheduler/unserializable")
        if self._outcome.reason == "finished":
            (self._folder / _SESSION_FILE).unlink(missing_ok=True)
            self._save("finished")
        elif whole and self._outcome.reason not in (None, OUTPUT_FAILED):
            if self._state.values:
                (path := self._folder / _SESSION_FILE).touch(0o600)
                path.write_text(json.dumps(self._state.values))
            self._save("paused")
        self._lock.release()

    def _save(self, state: str) -> None:
        items = self._outcome.earlier_items + self._crawler.stats.get_value("item_scraped_count", 0)
        saved = {
            "version": _VERSION,
            "state": state,
            "command": self._commands[0],
            "arguments": self._arguments,
            "filter": self._filter,
            "files": self._checksums() if state == "paused" else {},
            "items": items,
            "rejected": self._outcome.rejected_in_all,
            "lost": asdict(self._outcome.lost),
        }
        write_file(self._folder / _STATE_FILE, json.dumps(saved).encode())

    def _checksums(self) -> dict[str, str]:
        """Shows a file that was damaged or deleted after the crawl had paused."""
        paths = [*self._folder.glob("requests.queue/**/*"), *map(self._folder.joinpath, _DISCARDED)]
        checksums = {}
        for path in filter(Path.is_file, paths):
            with path.open("rb") as file:
                name = path.relative_to(self._folder).as_posix()
                checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return checksums


def describe_crawl(spider: Spider) -> list[str]:
    """Tells one crawl of a spider from another. Earlier releases stored the second form."""
    arguments = {k: v for k, v in sorted(getattr(spider, "arguments", {}).items()) if k != "_job"}
    return [
        redact(spider.name + "".join(f" -a {name}={value}" for name, value in form.items()))
        for form in (without_secrets(arguments), arguments)
    ]
