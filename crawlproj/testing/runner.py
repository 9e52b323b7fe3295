"""Has fixtures replayed in other processes, which leaves this one's clock and imports alone."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from crawlproj.utils.errors import SetupError

_PATIENCE_SECS = 600


class Runner:
    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self.log = ""  # What the last replay printed.

    def play(self, folder: Path, root: Path) -> dict[str, Any]:
        """Return its `rows`, `links` and `errors`, and the pages that it `used`."""
        if not self._server or self._server.poll() is not None:
            self.close()
            self._server = subprocess.Popen(
                [sys.executable, "-B", "-m", "crawlproj.testing.server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # So that a set's order is the same in every replay.
                env=os.environ | {"PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        assert self._server.stdin and self._server.stdout
        with tempfile.TemporaryDirectory(prefix="crawlproj-") as scratch:
            result, log = Path(scratch, "result"), Path(scratch, "log")
            job = [str(path.absolute()) for path in (folder, root, result, log)]
            timer = threading.Timer(_PATIENCE_SECS, self._kill)
            timer.start()
            try:
                self._server.stdin.write(f"{json.dumps(job)}\n".encode())
                self._server.stdin.flush()
                if not self._server.stdout.readline():
                    self._server.wait()
            finally:
                timer.cancel()
            self.log = log.read_text(errors="replace") if log.exists() else ""
            if not result.exists():
                raise SetupError(f"The replay of {folder} died or hung.\n{self.log[-2000:]}")
            played: dict[str, Any] = json.loads(result.read_text())
        if "failure" in played:
            raise SetupError(played["failure"])
        return played

    def close(self) -> None:
        if self._server:
            self._kill()
            self._server.communicate()
            self._server = None

    def _kill(self) -> None:
        assert self._server
        with suppress(OSError, AttributeError):  # Windows has no groups.
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.kill()
