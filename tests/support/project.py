"""Runs Scrapy commands as whole processes, in a folder of their own."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import spare
from tests.support.forks import Fork

ROOT = Path(__file__).resolve().parents[2]
csv.field_size_limit(2**30)
FAST = {"DOWNLOAD_DELAY": 0, "AUTOTHROTTLE_ENABLED": False}
_STATS_EXTENSION = """
import json, os, pathlib
from scrapy import signals

class SaveStats:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        crawler.signals.connect(self.save, signals.engine_stopped)
        return self

    def save(self):
        stats = json.dumps(self.crawler.stats.get_stats(), default=str)
        path = os.environ["STATS_FILE"]
        mine = pathlib.Path(f"{path}.{os.getpid()}")  # Workers may end at the same moment.
        mine.write_text(stats)
        mine.replace(path)
"""


@dataclass
class Result:
    code: int
    out: str
    err: str
    raw: bytes
    stats: dict

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


class Run:
    """A command that is under way."""

    def __init__(self, command, folder, environment, base, popen, prepare):
        """With `popen`, even an empty one, it runs in a fresh interpreter with those options.

        Otherwise it is a fork. Either first calls `prepare`. See `conditions` for some.
        """
        self._files = [base.with_suffix(suffix) for suffix in (".out", ".err", ".stats")]
        environment = environment | {"STATS_FILE": str(self._files[2])}
        with self._files[0].open("wb") as out, self._files[1].open("wb") as err:
            if popen is None:
                self.process = Fork(command, folder, environment, *self._files[:2], prepare)
                return
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | popen
            command = [sys.executable, "-B", "-m", *command]
            options |= {"start_new_session": True, "preexec_fn": prepare}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, **options)

    @property
    def out(self):
        return self._files[0].read_text(errors="replace")

    @property
    def err(self):
        return self._files[1].read_text(errors="replace")

    def signal(self, number):
        """To the whole group, as a terminal sends Ctrl-C."""
        try:
            os.killpg(self.process.pid, number)
        except ProcessLookupError:  # It has ended, or has yet to make its group.
            if self.process.poll() is None:
                with suppress(ProcessLookupError):
                    os.kill(self.process.pid, number)

    def children(self):
        listed = subprocess.run(["pgrep", "-lP", str(self.process.pid)], capture_output=True)
        named = (line.split(maxsplit=1) for line in listed.stdout.decode().splitlines())
        return [int(pid) for pid, name in named if name != spare.NAME]

    def wait(self, timeout=120):
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.signal(9)
            raise AssertionError(f"The command hangs:\n{self.err}") from None
        out, _, stats = self._files
        assert "ScrapyDeprecationWarning" not in self.err, self.err
        stats = json.loads(stats.read_text() or "{}") if stats.exists() else {}
        return Result(code, out.read_text(errors="replace"), self.err, out.read_bytes(), stats)


class Project:
    """crawlproj with no delays or, if `foreign`, a plain Scrapy project that has the add-on."""

    def __init__(self, folder, foreign=False):
        self.folder = folder
        self.settings = {}
        self.runs = []
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CRAWLPROJ_", "SCRAPY_")) and "proxy" not in name.lower()
        } | {"PYTHONPATH": str(ROOT)}
        (folder / "runs").mkdir(parents=True)
        self.write("scrapy.cfg", "[settings]\ndefault = local.settings\n")
        self.write("local/__init__.py", _STATS_EXTENSION)
        self.write("local/spiders.py", "")
        ours = "from crawlproj.settings import *\n" + "".join(
            f"{k} = {v}\n" for k, v in FAST.items()
        )
        theirs = (
            'ADDONS = {"crawlproj.cache.Addon": 0}\nSPIDER_MODULES = []\nLOG_LEVEL = "WARNING"\n'
            "TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\n"
        )
        self.write(
            "local/settings.py",
            (theirs if foreign else ours)
            + 'SPIDER_MODULES = [*SPIDER_MODULES, "local.spiders"]\n'
            + 'EXTENSIONS = {"local.SaveStats": 0}\n',
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def spiders(self, source):
        self.write("local/spiders.py", "import scrapy\n" + textwrap.dedent(source))

    def start(self, *arguments, popen=None, prepare=None, **settings):
        """Upper-case keywords are settings, and the rest are spider arguments."""
        command = ["scrapy", *map(str, arguments)]
        for name, value in (self.settings | settings).items():
            value = json.dumps(value) if isinstance(value, dict) else value
            command += ["-s" if name.isupper() else "-a", f"{name}={value}"]
        return self._start(command, popen, prepare)

    def pytest(self, *arguments, popen=None):
        unused = ["-pno:cacheprovider", "-pno:hypothesispytest", "-pno:anyio"]
        return self._start(["pytest", *unused, *arguments], popen).wait()

    def _start(self, command, popen, prepare=None):
        base = self.folder / "runs" / str(len(self.runs))
        self.runs.append(Run(command, self.folder, self.environment, base, popen, prepare))
        return self.runs[-1]

    def run(self, *arguments, **settings):
        return self.start(*arguments, **settings).wait()

    def crawl(self, spider, site=None, *arguments, code=0, **settings):
        start = {"start_url": getattr(site, "url", site)} if site else {}
        result = self.run("crawl", spider, *arguments, **start, **settings)
        assert result.code == code, result.err
        assert "Traceback" not in result.err, result.err
        return result

    def rows(self, name="countries.csv"):
        with (self.folder / "output" / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, field="iso", name="countries.csv"):
        return [row[field] for row in self.rows(name)]

    def outputs(self):
        names = (path.name for path in (self.folder / "output").iterdir())
        return sorted(name for name in names if not name.startswith("runs.sqlite"))

    def lines(self, name):
        text = (self.folder / name).read_text(encoding="utf-8")
        return [json.loads(line) for line in text.split("\n") if line]

    @property
    def cache_file(self):
        return self.folder / ".scrapy/httpcache/cache.sqlite"

    def close(self):
        for run in self.runs:
            if run.process.poll() is None:
                run.signal(9)
                run.process.wait()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true"
        time.sleep(0.01)
    return result
