"""Recorded pages, which belong to other people and are not shipped."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.project import ROOT

SHARED = Path(os.environ.get("RECORDINGS", ROOT.parent / "shared"))
needs_recordings = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="RECORDINGS names no folder of recorded pages"
)


@contextmanager
def recorded_site(*options):
    command = [sys.executable, SHARED / "tools/recorded_site.py", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()
