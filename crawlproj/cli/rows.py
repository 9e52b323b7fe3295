"""Prints or writes a spider's rows, from the record of runs."""

import argparse
import sqlite3
from datetime import datetime
from itertools import islice

from scrapy.settings import Settings

from crawlproj.cli.output import table
from crawlproj.cli.record import check_table, given_arguments, settings_for
from crawlproj.pipelines.cells import cell
from crawlproj.pipelines.export import export, read_target
from crawlproj.run.record.runs import Run, runs_between
from crawlproj.run.tables.reading import Rows, good_run_by
from crawlproj.run.tables.values import valid_json
from crawlproj.utils import runs_file
from crawlproj.utils.arguments import lasting
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.settings import read_flag, read_when, run_number
from crawlproj.utils.terminal import say
from crawlproj.utils.text import count, cut
from crawlproj.utils.times import timestamp

_ROWS_UNDER_A_HEADING = 1000
_WIDEST_CELL = 50


def show_rows(settings: Settings, spider: str, opts: argparse.Namespace) -> int:
    settings = settings_for(settings, spider)
    target = read_target(opts.output) if opts.output else None
    if target and opts.json:
        raise SetupError("--json prints the rows, so it can't go with -O")
    until = None if opts.as_of is None else read_when(settings, opts.as_of, "--as-of")
    with runs_file.reading(settings, at_leisure=not target) as db:
        number = run_number(opts.as_of)
        [last] = runs_between(db, spider, given_arguments(opts), until=until, number=number)
        if number and number != last.number:
            raise SetupError(f"Run {number} is not one of {spider} with these arguments.")
        run = _good_run(db, last)
        name = opts.table
        if name is not None:
            with_rows = Rows(db, run, history=opts.history).tables
            name = check_table(name, with_rows + [n for n in run.tables if n], spider)
        rows = Rows(db, run, name, history=opts.history)
        if target:
            export(rows, *target, excel=read_flag(settings, "CSV_EXCEL", True))
        elif opts.json:
            for row in rows:
                print(valid_json(row))
        else:
            _print_table(rows)
        sql = "SELECT count(*) FROM runs WHERE spider = ? AND series != ? AND result = 'good'"
        [(others,)] = db.execute(sql, (spider, run.series))
    shown = without_secrets(lasting(run.arguments, run.volatile_arguments)).items()
    arguments = "".join(f" -a {name}={value}" for name, value in shown)
    say(
        f"{count(rows.count, 'version' if opts.history else 'row')} of {spider}{arguments}, as of "
        f"run {run.number} of {timestamp(run.ended or 0)}{f': {target[0]}' if target else ''}"
    )
    if others and not opts.arguments:
        say(f"{count(others, 'good run')} with other arguments left out. -a chooses those.")
    return 0


def _good_run(db: sqlite3.Connection, last: Run) -> Run:
    if not (run := good_run_by(db, last)):
        raise SetupError(
            f"Run {last.number} is {last.result}, and no good run with its arguments is on record "
            "before it. See `scrapy runs`."
        )
    if run.number != last.number:
        say(f"Run {last.number} is {last.result}, so its rows are left out.")
    return run


def _print_table(rows: Rows) -> None:
    """In parts, so that memory stays flat."""
    columns, unread = rows.columns(), iter(rows)
    while part := list(islice(unread, _ROWS_UNDER_A_HEADING)):
        cells = [[_shown(row.get(name)) for name in columns] for row in part]
        print(*table(columns, cells, text_columns=len(columns)), sep="\n")


def _shown(value: object) -> str:
    if isinstance(value, datetime):
        value = value.isoformat(" ", "seconds")
    return cut(cell(value, excel=False), _WIDEST_CELL)
