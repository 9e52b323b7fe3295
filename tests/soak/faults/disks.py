"""Writes that fail for lack of room."""

import os
import re
import shutil
import subprocess

from tests.soak.trial import SMALL
from tests.support import conditions

_BLOCK = 4096
_REFUSED = re.compile(r"No space left|disk is full|disk I/O error|File too large")


def fill_the_caches_disk(trial, backend):
    return _fill(trial, backend, trial.project.folder / "caches", most_blocks=60)


def fill_the_outputs_disk(trial, backend):
    return _fill(trial, backend, trial.output, most_blocks=12)


def limit_file_sizes(trial, backend):
    """A limit on the size of files fails writes as a full disk does, and needs no root."""
    trial.begin(backend, delay=0)
    if backend in ("sqlite", "file"):
        trial.settings["HTTPCACHE_URL"] += "?compress=false"
    faults = 0
    for most in (3_500, 150_000):
        limit = conditions.file_size(trial.chance.randint(2_500, most))
        faults += _was_refused(trial, trial.start(popen={}, prepare=limit))
    trial.finish()
    return faults


def _fill(trial, backend, folder, most_blocks):
    """Each day's crawl finds a few blocks free. It is a fault only if they were too few."""
    if refusal := _mount(trial, folder):
        print(f"     No tmpfs can be mounted, so file sizes are limited instead: {refusal}")
        return limit_file_sizes(trial, backend)
    trial.begin(backend, **SMALL)
    ballast, faults = folder / "ballast", 0
    for day in range(8):
        if day == 2:  # Until then, files are still to be created.
            trial.finish()
        trial.next_day()
        left = trial.chance.randint(0, most_blocks) * _BLOCK
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free - left)
        (run := trial.start()).wait()
        ballast.unlink()
        faults += _was_refused(trial, run)
    trial.finish()
    return faults


def _was_refused(trial, run):
    result = trial.end(run, must_succeed=False)
    return bool(result.code or _REFUSED.search(result.err))


def _mount(trial, folder):
    """Put a small disk on `folder` until the trial ends. Return why not, if it can't be done."""

    def unmount():
        try:  # A failed trial's files stay to be looked at.
            shutil.copytree(folder, folder.with_name(f"{folder.name}-copy"))
        finally:
            if subprocess.call(["umount", folder]):
                subprocess.check_call(["umount", "--lazy", folder])

    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", folder]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except subprocess.CalledProcessError as error:
        return " ".join(error.stderr.split()) or str(error)
    except OSError as error:
        return str(error)
    trial.callback(unmount)
    return ""
