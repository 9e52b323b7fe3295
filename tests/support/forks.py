"""Starts a Scrapy command as a whole process, forked from one that has done the slow imports."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

from tests.support import spare

# Or cookies would make it use the network. It reads these as it is imported.
os.environ |= {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "TLDEXTRACT_CACHE": ""}
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])
_WITH_CHILDREN = {"--workers", "--all", "--every-run", "browse", "fixture", "pytest"}


class Fork:
    """As much of `subprocess.Popen` as the tests use. `command` is a module and its arguments."""

    def __init__(self, command, folder, environment, out, err, prepare):
        arguments = command, folder, environment, out, err, prepare
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        self.pid, self.terminate = self._process.pid, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("scrapy", timeout)
        return self.poll()


def _run(command, folder, environment, out, err, prepare):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate((os.devnull, out, err)):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.stdin, sys.stdout = (os.fdopen(n, mode, closefd=False) for n, mode in enumerate("rw"))
    sys.argv, sys.dont_write_bytecode = command, True
    sys.path.insert(0, str(folder))
    if prepare:
        prepare()
    has_children = sys.platform == "linux" and not _WITH_CHILDREN.isdisjoint(command)
    if has_children:
        spare.set_aside()
    runpy.run_module(sys.argv[0], run_name="__main__")
