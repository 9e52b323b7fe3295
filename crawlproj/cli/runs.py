"""Prints the runs on record."""

from dataclasses import asdict
from typing import Any

from scrapy.settings import Settings

from crawlproj.cli.output import JsonArray, table
from crawlproj.cli.record import settings_for
from crawlproj.run.record.runs import Run, find_runs
from crawlproj.utils import runs_file
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.terminal import say
from crawlproj.utils.text import duration
from crawlproj.utils.times import timestamp

_HEADINGS = ["run", "spider", "started", "result", "took", "fetched", "cached", "rows"]
_COUNTS = ("added", "changed", "gone")


def list_runs(settings: Settings, spider: str | None = None, *, as_json: bool) -> int:
    settings = settings_for(settings, spider)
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


def _cells(run: Run) -> list[str]:
    name = " ".join([run.spider, *map("=".join, without_secrets(run.arguments).items())])
    took = "" if run.ended is None else duration(run.ended - run.started)
    counts = run.fetched, run.cached, run.row_count, run.added, run.changed, run.gone
    cells = [f"{number:,}" if run.ended else "" for number in counts]
    result = f"{run.result}, not delivered" if run.delivery in ("begun", "failed") else run.result
    return [str(run.number), name, timestamp(run.started), result, took, *cells]


def _described(run: Run) -> dict[str, Any]:
    described = asdict(run)
    del described["crawl"], described["code"]
    described["tables"] = {
        name or run.spider: {figure: table[figure] for figure in ("key", "rows", *_COUNTS)}
        for name, table in described["tables"].items()
    }
    times = {"started": timestamp(run.started), "ended": run.ended and timestamp(run.ended)}
    return described | times | {"arguments": without_secrets(run.arguments)}
