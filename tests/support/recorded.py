"""The recorded pages beside the checkout, which belong to other people and are not shipped."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.project import ROOT

SHARED = ROOT.parent / "shared"
needs_recordings = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the recorded pages are not in ../shared"
)


@contextmanager
def recorded_site(*options):
    command = [sys.executable, SHARED / "tools/recorded_site.py", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()
