"""Prints the rows that runs added, changed and lost."""

import argparse
import sqlite3
from collections.abc import Iterator
from typing import Any

from scrapy.settings import Settings

from crawlproj.cli.record import check_table, given_arguments, settings_for
from crawlproj.run.record.runs import Run, last_run, runs_between
from crawlproj.run.tables.changes import Change, changes_in, net_changes
from crawlproj.run.tables.items import is_key_by_content
from crawlproj.run.tables.values import valid_json
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_when, run_number
from crawlproj.utils.terminal import say
from crawlproj.utils.text import as_json, cut, differing, printable
from crawlproj.utils.times import timestamp

Section = tuple[Run, str, Iterator[Change]]  # With its heading.


def show_changes(settings: Settings, spider: str, opts: argparse.Namespace) -> int:
    settings = settings_for(settings, spider)
    since, until = (
        None if text is None else read_when(settings, text, name)
        for name, text in (("--since", opts.since), ("--until", opts.until))
    )
    if since is not None and until is not None and since > until:
        raise SetupError("--since is later than --until")
    if opts.net and since is None:
        raise SetupError("--net needs --since, to say where the span of runs begins")
    shown = 0
    with runs_file.reading(settings, at_leisure=True) as db:
        runs = runs_between(db, spider, given_arguments(opts), since, until, run_number(opts.until))
        if since is not None and runs and _has_lost_its_past(db, first := runs[0]):
            say(f"The runs before run {first.number} have been pruned, so the changes begin there.")
        for run, heading, changes in _sections(db, runs, opts):
            for number, change in enumerate(changes):
                shown += 1
                if opts.json:
                    print(valid_json(_as_json(change, run)))
                    continue
                for line in _lines(change) if number else [heading, *_lines(change)]:
                    print(printable(line))
    if not shown:
        say("No row was added, changed or gone.")
    return 0


def _has_lost_its_past(db: sqlite3.Connection, run: Run) -> bool:
    earlier = last_run(db, "series = ? AND number < ?", run.series, run.number)
    return bool(run.baseline) and not earlier


def _sections(db: sqlite3.Connection, runs: list[Run], opts: argparse.Namespace) -> list[Section]:
    if not runs:
        return []
    tables = list(dict.fromkeys(name for run in runs for name in run.tables))
    table = check_table(opts.table, tables, runs[0].spider)
    if not opts.net:
        return [(run, _heading(run), changes_in(db, run, opts.key, table=table)) for run in runs]
    if not (good := [run for run in runs if run.result == "good"]):
        return []
    heading = f"Run {good[-1].number} of {timestamp(good[-1].ended or 0)}, {_against(good[0])}:"
    return [(good[-1], heading, net_changes(db, good, opts.key, table))]


def _heading(run: Run) -> str:
    doubt = "" if run.result == "good" else f". It is {run.result}, so no row counts as gone"
    return f"Run {run.number} of {timestamp(run.ended or 0)}, {_against(run)}{doubt}:"


def _against(run: Run) -> str:
    return f"against run {run.baseline}" if run.baseline else "with no good run before it"


def _lines(change: Change) -> list[str]:
    name = cut(as_json(change.row)) if is_key_by_content(change.key) else change.key
    fields = [f"    {n}: {' → '.join(differing(*pair))}" for n, pair in change.fields.items()]
    return [f"  {change.change:8}{f'{change.table} ' if change.table else ''}{name}", *fields]


def _as_json(change: Change, run: Run) -> dict[str, Any]:
    fields = {name: {"old": old, "new": new} for name, (old, new) in change.fields.items()}
    described = {"change": change.change, "key": change.key, "run": change.run}
    described |= {"url": change.source.url, "row": change.row, "fields": fields}
    table = {"table": change.table} if change.table else {}
    return described | table | {"time": timestamp(run.ended or 0)}
