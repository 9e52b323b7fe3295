"""Fetches the state before a command, and puts it back after one that changes it."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from scrapy.settings import BaseSettings

from crawlproj.run.record.presence import running_crawls
from crawlproj.run.state import files
from crawlproj.run.state.bucket import Bucket, OnProgress
from crawlproj.run.state.files import CACHE, CARRIED, RUNS, Note
from crawlproj.run.state.lease import Lease
from crawlproj.run.state.manifests import delete_old_snapshots, read_manifest
from crawlproj.utils import clock
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import make_folder
from crawlproj.utils.settings import read_number, server_url
from crawlproj.utils.terminal import StatusLine, say
from crawlproj.utils.text import count, size
from crawlproj.utils.times import timestamp
from crawlproj.utils.workers import this_worker

_FETCHED = "_STATE_FETCHED"  # A setting.
_NOTED_LEASES = 10  # A kill can come before or after the bucket has a lease.
_PROGRESS_SECS = 5  # Between lines in a log.


class NotSaved(SetupError):
    """The work was done, but the bucket does not have it."""


class Diverged(SetupError):
    """Both this machine and the bucket have runs that the other lacks."""


def fetch_state(settings: BaseSettings) -> None:
    """For a command that only reads."""
    url = server_url(settings, "STATE_URL")
    if not url or this_worker() or CARRIED in os.environ or settings[_FETCHED]:
        return
    state = _State(settings, url)
    # Whoever has the second lock without the first is a crawl that has fetched it.
    with _explained(url), state.fetching, suppress(Timeout), state.lock:
        try:
            state.fetch(read_manifest(state.bucket).current)
        except Diverged as error:
            say(f"{error} This command reads the local ones.")
    settings.set(_FETCHED, True)


@contextmanager
def carried_state(settings: BaseSettings) -> Iterator[None]:
    """Take the state at STATE_URL for this machine, and put it back when the block ends."""
    url = server_url(settings, "STATE_URL")
    if not url or CARRIED in os.environ:
        yield
        return
    state = _State(settings, url)
    lease = Lease(state.bucket, read_number(settings, "STATE_LEASE_SECS", 60) or 60)
    with ExitStack() as stack:
        with _explained(url), state.fetching:
            try:
                stack.enter_context(state.lock)
            except Timeout:
                raise SetupError(f"Another command here is using STATE_URL {url}.") from None
            note = Note(settings, url)
            abandoned = note.said.get("leases", [])
            note.update(leases=[lease.id, *abandoned[:_NOTED_LEASES]])
            lease.take(abandoned)
            try:
                state.fetch(lease.manifest.current)
            except BaseException:
                with suppress(SetupError):
                    lease.end()
                raise
        before = state.stamps()
        os.environ[CARRIED] = json.dumps([str(path) for path in state.files.values()])
        try:
            yield
        finally:
            del os.environ[CARRIED]
            with clock.present():
                state.put_back(lease, has_changed=state.stamps() != before)


class _State:
    def __init__(self, settings: BaseSettings, url: str) -> None:
        self._settings, self._url = settings, url
        self.bucket, self.files = Bucket(url, settings), files.travelling_files(settings)
        self.lock = FileLock(self.files[RUNS].with_name(".state.lock"), timeout=0)
        self.fetching = FileLock(self.files[RUNS].with_name(".fetch.lock"))  # It is waited for.

    def stamps(self) -> list[object]:
        """They differ once a file has been written."""
        paths = [Path(f"{path}{end}") for path in self.files.values() for end in ("", "-wal")]
        return [(s.st_mtime_ns, s.st_size) for p in paths if p.exists() and (s := p.stat()).st_size]

    def fetch(self, snapshot: dict[str, Any] | None) -> None:
        if not snapshot:
            return
        note = Note(self._settings, self._url)
        # The record may have been replaced since, as by a backup.
        has_its_runs = note.said.get("last_run") in {None, *files.runs_in(self.files[RUNS])}
        is_current = note.said.get("snapshot") == snapshot["id"] and has_its_runs
        wanted = {
            name: path
            for name, path in self.files.items()
            if name in snapshot["files"] and not (is_current and path.exists())
        }
        with ExitStack() as stack:
            downloads = {}
            for name, path in reversed(wanted.items()):  # The record may rule the cache out.
                downloads[name] = stack.enter_context(_beside(path))
                self._download(snapshot["files"][name], name, downloads[name])
                if name == RUNS:
                    self._check_local_runs(note, downloads[name])
            if CACHE in wanted and wanted[CACHE].exists() and "snapshot" not in note.said:
                kept = wanted[CACHE].with_suffix(".local.sqlite")
                if kept.exists():
                    kept = kept.with_suffix(f".{uuid.uuid4().hex[:8]}.sqlite")
                kept.touch(0o600)
                files.copy_database(wanted[CACHE], kept)
                say(f"The cache that was here is kept as {kept}.")
            for name, path in wanted.items():
                files.install(downloads[name], path)
        if RUNS in wanted:
            self._note_current(note, snapshot)
        elif wanted:  # It has no record, so any local runs are still to be sent.
            note.update(snapshot=snapshot["id"])

    def put_back(self, lease: Lease, *, has_changed: bool) -> None:
        note, earlier = Note(self._settings, self._url), lease.manifest
        try:
            with _explained(self._url):
                if not has_changed and note.said.get("runs") == self._runs_checksum():
                    lease.end()
                    return
                try:
                    snapshot = self._upload(earlier.current)
                except BaseException:
                    with suppress(SetupError):
                        lease.end()
                    raise
                if not lease.end(snapshot):
                    raise SetupError(
                        f"Another machine has taken STATE_URL {self._url} over. This one's files "
                        f"are kept for a week in its folder snapshots/{snapshot['id']}."
                    )
                self._note_current(note, snapshot)
        except SetupError as error:
            raise NotSaved(
                f"The state was not put back, and is only on this machine. {error}"
            ) from None
        with suppress(SetupError):  # The next crawl deletes them.
            delete_old_snapshots(self.bucket, earlier, lease.manifest)

    def _note_current(self, note: Note, snapshot: dict[str, Any]) -> None:
        runs = files.runs_in(self.files[RUNS])
        last_run = max(runs, key=runs.__getitem__, default=None)
        note.update(snapshot=snapshot["id"], runs=self._runs_checksum(), last_run=last_run)

    def _check_local_runs(self, note: Note, download: Path) -> None:
        if note.said.get("runs") == self._runs_checksum():  # The bucket may have pruned some since.
            return
        theirs, running = files.runs_in(download), running_crawls(self.files[RUNS])
        own = [
            number
            for crawl, (number, ended) in files.runs_in(self.files[RUNS]).items()
            if ended or crawl in running  # A killed run has no rows.
            if crawl not in theirs or theirs[crawl][1] < ended
        ]
        if own:
            raise Diverged(
                f"{self.files[RUNS]} has {count(len(own), 'run')} that the newer state at "
                f"STATE_URL {self._url} lacks, from run {min(own)} on. To take the bucket's, move "
                "that file away. To keep this one, give STATE_URL another prefix."
            )

    def _runs_checksum(self) -> str:
        runs = sorted(files.runs_in(self.files[RUNS]).items())
        return hashlib.sha256(json.dumps(runs).encode()).hexdigest()

    def _download(self, file: dict[str, Any], name: str, target: Path) -> None:
        with _progress(f"Fetching {name}", file["size"]) as on_progress:
            checksum = self.bucket.download(file["path"], file["size"], target, on_progress)
        if checksum != file["sha256"]:
            raise SetupError(f"{file['path']} at STATE_URL {self._url} is damaged")

    def _upload(self, earlier: dict[str, Any] | None) -> dict[str, Any]:
        """A file that this machine doesn't have stays as it was."""
        name = f"{timestamp(time.time()).replace(':', '')}-{uuid.uuid4().hex[:8]}"
        uploaded = dict(earlier["files"]) if earlier else {}
        for kind, path in reversed(self.files.items()):  # A run's pages are stored before it ends.
            if not path.exists():
                continue
            with _beside(path) as copy:
                files.copy_database(path, copy)
                file: dict[str, Any] = {"path": f"snapshots/{name}/{kind}"}
                file["size"] = copy.stat().st_size
                with _progress(f"Saving {kind}", file["size"]) as on_progress:
                    file["sha256"] = self.bucket.upload(copy, file["path"], on_progress)
            uploaded[kind] = file
        return {"id": name, "time": time.time(), "files": uploaded}


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A scratch file on the same disk. The lock makes it ours, and any that a kill has left."""
    folder = path.with_name(f".{path.name}.transfer")
    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder)
    try:
        yield folder / path.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _progress(work: str, total: int) -> Iterator[OnProgress]:
    line, said = StatusLine(), time.monotonic()

    def show(done: int) -> None:
        nonlocal said
        line.show(text := f"{work}: {size(done)} of {size(total)}")
        if not line.is_visible and time.monotonic() - said > _PROGRESS_SECS:
            said = time.monotonic()
            say(text)

    try:
        yield show
    finally:
        line.clear()


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"Can't copy the state of STATE_URL {url} on this machine: {error}"
        ) from None
