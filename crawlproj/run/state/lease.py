"""One machine's right to make the next snapshot. It lapses unless it is renewed."""

import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from crawlproj.run.state.bucket import Bucket
from crawlproj.run.state.manifests import KEPT_SNAPSHOTS, Manifest, read_manifest, write_manifest
from crawlproj.utils.errors import SetupError
from crawlproj.utils.times import timestamp


class Lease:
    def __init__(self, bucket: Bucket, seconds: float) -> None:
        self._bucket, self._seconds = bucket, seconds
        self.id, self._since = uuid.uuid4().hex, time.time()
        self.manifest = Manifest()
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep, daemon=True)

    def take(self, abandoned: list[str]) -> None:
        """`abandoned` are the ids of leases that this machine has had. Any such process is dead."""
        while True:
            self.manifest = read_manifest(self._bucket)
            other = self.manifest.lease
            if other and other["id"] not in abandoned and other["until"] > time.time():
                raise SetupError(
                    f"{other['machine']} has been using STATE_URL {self._bucket.url} since "
                    f"{timestamp(other['since'])}. Try again when it has finished. If it is dead, "
                    f"its hold ends at {timestamp(other['until'] + 1)}."
                )
            if self._write(lease=self._described()):
                self._renewer.start()
                return

    def end(self, snapshot: dict[str, Any] | None = None) -> bool:
        """Make `snapshot` current. Return False if another machine has taken over."""
        self._ended.set()
        self._renewer.join()
        if not self._is_ours():
            return False
        snapshots = [snapshot, *self.manifest.snapshots] if snapshot else self.manifest.snapshots
        return self._write(lease=None, snapshots=snapshots[:KEPT_SNAPSHOTS])

    def _keep(self) -> None:
        while not self._ended.wait(self._seconds / 4):
            with suppress(SetupError):  # The bucket may be back in time.
                if self._is_ours():
                    self._write(lease=self._described())

    def _is_ours(self) -> bool:
        """Read anew, since a write whose answer was lost may have counted.

        A machine that took over, and then left the state as it was, has cost us nothing.
        """
        latest = read_manifest(self._bucket)
        is_held = latest.lease and latest.lease["id"] != self.id
        if latest.current != self.manifest.current or is_held:
            return False
        self.manifest = latest
        return True

    def _described(self) -> dict[str, Any]:
        times = {"since": self._since, "until": time.time() + self._seconds}
        return {"id": self.id, "machine": socket.gethostname(), **times}

    def _write(self, **changes: Any) -> bool:
        following = replace(self.manifest, number=self.manifest.number + 1, **changes)
        if is_written := write_manifest(self._bucket, following):
            self.manifest = following
        return is_written
