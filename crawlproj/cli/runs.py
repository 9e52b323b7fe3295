"""Prints the runs and their changes."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from scrapy.settings import Settings

from crawlproj.cli.output import JsonArray, short, table
from crawlproj.run.record.changes import Change, changes_in, runs_between
from crawlproj.run.record.runs import Run, find_runs
from crawlproj.run.record.stage import is_key_by_content
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.settings import read_when, with_own_settings
from crawlproj.utils.terminal import say
from crawlproj.utils.text import duration, printable
from crawlproj.utils.times import timestamp

_HEADINGS = ["run", "spider", "started", "result", "took", "fetched", "cached", "rows"]
_COUNTS = ("added", "changed", "gone")


def list_runs(settings: Settings, spider: str | None = None, *, as_json: bool) -> int:
    settings = with_own_settings(settings, spider)
    with runs_file.reading(settings) as db:
        runs = find_runs(db, "spider = ifnull(?, spider)", spider)
    if as_json:
        array = JsonArray()
        for run in runs:
            array.add(_described(run))
        array.close()
    elif runs:
        print(*table([*_HEADINGS, *_COUNTS], list(map(_cells, runs)), text_columns=4), sep="\n")
    else:
        whose = f" of {spider}" if spider else ""
        say(f"There is no run{whose} on record in {runs_file.runs_path(settings)}.")
    return 0


def show_changes(settings: Settings, spider: str, opts: argparse.Namespace) -> int:
    settings = with_own_settings(settings, spider)
    since, until = (
        None if text is None else read_when(settings, text, name)
        for name, text in (("--since", opts.since), ("--until", opts.until))
    )
    if since is not None and until is not None and since > until:
        raise SetupError("--since is later than --until")
    if not all("=" in pair for pair in opts.arguments or ()):
        raise SetupError("Write -a as NAME=VALUE")
    given = opts.arguments and without_secrets(dict(p.split("=", 1) for p in opts.arguments))
    shown = 0
    with runs_file.reading(settings) as db:
        for run in runs_between(db, spider, given, since, until):
            for number, change in enumerate(changes_in(db, run, opts.key)):
                shown += 1
                if opts.json:
                    print(json.dumps(_as_json(change, run)))
                    continue
                for line in [*[_heading(run)] * (not number), *_lines(change)]:
                    print(printable(line))
    if not shown:
        say("No row was added, changed or gone.")
    return 0


def _cells(run: Run) -> list[str]:
    name = " ".join([run.spider, *map("=".join, run.arguments.items())])
    took = "" if run.ended is None else duration(run.ended - run.started)
    counts = run.fetched, run.cached, run.row_count, run.added, run.changed, run.gone
    cells = [f"{number:,}" if run.ended else "" for number in counts]
    return [str(run.number), name, timestamp(run.started), run.result, took, *cells]


def _described(run: Run) -> dict[str, Any]:
    times = {"started": timestamp(run.started), "ended": run.ended and timestamp(run.ended)}
    return {name: value for name, value in (asdict(run) | times).items() if name != "crawl"}


def _heading(run: Run) -> str:
    against = f"against run {run.baseline}" if run.baseline else "with no good run before it"
    doubt = "" if run.result == "good" else f". It is {run.result}, so no row counts as gone"
    return f"Run {run.number} of {timestamp(run.ended or 0)}, {against}{doubt}:"


def _lines(change: Change) -> list[str]:
    name = short(change.row) if is_key_by_content(change.key) else change.key
    fields = [f"    {n}: {short(old)} → {short(new)}" for n, (old, new) in change.fields.items()]
    return [f"  {change.change:8}{name}", *fields]


def _as_json(change: Change, run: Run) -> dict[str, Any]:
    fields = {name: {"old": old, "new": new} for name, (old, new) in change.fields.items()}
    described = {name: value for name, value in change._asdict().items() if name != "entry"}
    return described | {"fields": fields, "time": timestamp(run.ended or 0)}
