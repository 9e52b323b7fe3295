"""Runs the benchmarks that are named, and prints their tables."""

import argparse
import compileall
import importlib
import multiprocessing
import shlex
import sys
from pathlib import Path

MODULES = {
    "compare": "compare",
    "real": "real_site",
    "daily": "real_site",
    "backfill": "backfill",
    "backends": "scaling",
    "growth": "scaling",
    "latency": "scaling",
    "filters": "memory",
    "commands": "memory",
    "history": "history",
    "exchanges": "exchanges",
    "year": "record",
    "million": "record",
    "checks": "checks",
    "fleet": "fleet",
    "state": "fleet",
    "recompress": "history",
    "sites": "history",
    "incremental": "incremental",
    "browse": "browse",
}
DEFAULT = ["checks", "compare", "real", "daily", "backfill", "growth"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(MODULES)} (default: {' '.join(DEFAULT)})",
    )
    add("--countries", type=int, default=2000, help="default: %(default)s")
    add("--spiders", type=int, default=200, help="for fleet (default: %(default)s)")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    practice = [sys.executable, "-m", "crawlproj", "practice"]
    add("--site", type=shlex.split, default=practice, help="a command to use as `scrapy practice`")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the comparison")
    add("--versions", type=Path, metavar="FILE.tar.xz", help="for history: <page>/<time>.html")
    add(
        "--html",
        type=Path,
        action="append",
        metavar="FOLDER",
        help="for real, daily and recompress (may repeat)",
    )
    add(
        "--other-python",
        type=Path,
        metavar="PATH",
        help="for real and backfill: one with another release",
    )
    add("--changes", type=Path, metavar="FILE.csv", help="for incremental: page,change_days")
    add(
        "--tables",
        type=Path,
        default=Path(__file__).parents[2] / "shared/data/tables",
        metavar="FOLDER",
        help="for checks: keys.json, and the versions of each table in NAME.jsonl.xz",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - MODULES.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}")
    # As pip does for Scrapy and for an installed crawlproj, whatever the environment says.
    compileall.compile_dir(Path(__file__).parent.parent / "crawlproj", quiet=1)
    for name in options.names or DEFAULT:
        print(f"\n## {name}\n", flush=True)
        process = multiprocessing.get_context("fork").Process(target=_run, args=(name, options))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(1)


def _run(name: str, options: argparse.Namespace) -> None:
    """In a process of its own: a child's peak memory is never below that of its parent."""
    getattr(importlib.import_module(f"benchmarks.{MODULES[name]}"), name)(options)


if __name__ == "__main__":
    main()
