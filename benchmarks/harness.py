"""Runs whole processes against a site, and measures them."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COUNTRIES = "plain_spider.py"
NO_DELAYS = {"DOWNLOAD_DELAY": 0, "AUTOTHROTTLE_ENABLED": False}
PLAIN = {
    "HTTPCACHE_ENABLED": True,
    "HTTPCACHE_DIR": "cache",
    "ROBOTSTXT_OBEY": True,
    "LOG_LEVEL": "WARNING",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
}


class Measure(NamedTuple):
    seconds: float
    peak_mb: float


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="crawlproj-bench-") as folder:
        yield Path(folder)


def serving(command: list[str], countries: int, *options: object) -> AbstractContextManager[str]:
    return running([*command, "--countries", str(countries), *map(str, options)])


@contextmanager
def running(command: list[str]) -> Iterator[str]:
    """Run a site that prints its address."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


def measure(
    folder: Path,
    module: str,
    *arguments: object,
    python: object = sys.executable,
    **settings: object,
) -> Measure:
    command = [str(python), "-m", module, *map(str, arguments)]
    for name, value in settings.items():
        command += ["-s", f"{name}={value}"]
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("CRAWLPROJ_", "SCRAPY_"))
    }
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()[-3000:]}")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Measure(seconds, peak_mb)


def ours(folder: Path, url: str, *command: object, **settings: object) -> Measure:
    arguments = [*(command or ["crawl"]), "countries", "-a", f"start_url={url}"]
    return measure(folder, "crawlproj", *arguments, **NO_DELAYS | settings)


def plain(folder: Path, url: str, spider: str = COUNTRIES, **settings: object) -> Measure:
    arguments = [
        "runspider",
        ROOT / "benchmarks" / spider,
        "-a",
        f"start_url={url}",
        "-O",
        "plain.csv",
    ]
    return measure(folder, "scrapy", *arguments, **PLAIN | NO_DELAYS | settings)


def hishel(folder: Path, url: str, kind: str) -> Measure:
    folder.mkdir(exist_ok=True)
    shutil.copy(ROOT / "benchmarks/hishel_peer.py", folder)
    return measure(folder, "hishel_peer", kind, url)


def plain_with_cache(
    folder: Path, url: str, *command: object, spider: str = COUNTRIES, our_links: bool = False
) -> Measure:
    """The same spider in a project whose only line of ours is the cache add-on."""
    folder.mkdir(exist_ok=True)
    settings = (
        PLAIN | NO_DELAYS | {"SPIDER_MODULES": ["spider"], "ADDONS": {"crawlproj.cache.Addon": 0}}
    )
    (folder / "stock.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = stock\n")
    source = (ROOT / "benchmarks" / spider).read_text()
    module = "crawlproj.links" if our_links else "scrapy.linkextractors"
    (folder / "spider.py").write_text(source.replace("scrapy.linkextractors", module))
    return measure(folder, "scrapy", *command, "plain", "-a", f"start_url={url}", "-O", "plain.csv")


def our_rows(folder: Path) -> list[dict[str, str]]:
    rows = _by_iso(folder / "output/countries.csv")
    return [{k: text.removeprefix("'") for k, text in row.items() if k != "url"} for row in rows]


def plain_rows(folder: Path) -> list[dict[str, str]]:
    """The displayed text, turned into numbers and lists as ours are."""
    rows = [{k: text.strip() for k, text in row.items()} for row in _by_iso(folder / "plain.csv")]
    for row in rows:
        for name in ("area", "population"):
            row[name] = row[name].partition(" ")[0].replace(",", "")
        for name in ("languages", "neighbours"):
            row[name] = "|".join(row[name].replace(",", " ").split())
    return rows


def check(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(f"The benchmark is void: {message}")


def disk_bytes(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def page_times(log: Path) -> list[float]:
    """When each page was asked for, from the first country page on."""
    hits = map(json.loads, log.read_text().splitlines())
    return [hit["time"] for hit in dropwhile(lambda hit: "/view/" not in hit["path"], hits)]


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _by_iso(path: Path) -> list[dict[str, str]]:
    return sorted(read_csv(path), key=lambda row: row["iso"])
