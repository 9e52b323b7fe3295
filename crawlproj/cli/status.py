"""Prints how the spiders are doing."""

import asyncio
import json
import shlex
from typing import Any

from scrapy.settings import Settings

from crawlproj.cli.output import table
from crawlproj.run.checks.wording import program
from crawlproj.run.evidence import LONGEST_LINE, PageChange, page_change
from crawlproj.run.status import Status, statuses
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN
from crawlproj.utils.spiders import Found, find_spiders
from crawlproj.utils.terminal import say
from crawlproj.utils.text import cut, printable
from crawlproj.utils.times import timestamp

_HEADINGS = ["spider", "result", "rows", "usual", "last good run", "failing since", "cause"]
_SHOWN_LINES = 24


def show_status(settings: Settings, spider: str | None = None, *, as_json: bool) -> int:
    found = find_spiders(settings)
    if spider:
        return _show_one(settings, spider, found, as_json=as_json)
    listed = statuses(settings, found)
    if as_json:
        for status in listed:
            print(json.dumps(described(status)))
    elif listed:
        print(*status_table(listed), sep="\n")
    else:
        say("There is no spider here, and no run on record.")
    return int(any(status.is_failing for status in listed))


def status_table(listed: list[Status]) -> list[str]:
    lines = table(_HEADINGS, list(map(_cells, listed)), text_columns=len(_HEADINGS))
    return [line.rstrip() for line in lines]


def described(status: Status) -> dict[str, Any]:
    run, good, since = status.run, status.last_good, status.failing_since
    return {
        "spider": status.spider,
        "result": status.result,
        "failing": status.is_failing,
        "running": status.is_running,
        "cause": status.cause,
        "warning": status.warning,
        "run": run.number if run else None,
        "rows": run.row_count if run and run.ended else None,
        "usual_rows": status.usual_rows,
        "last_good_run": good.number if good else None,
        "last_good_time": timestamp(good.ended or 0) if good else None,
        "failing_since": None if since is None else timestamp(since),
    }


def _cells(status: Status) -> list[str]:
    said = described(status)
    counts = ["" if said[name] is None else f"{said[name]:,}" for name in ("rows", "usual_rows")]
    good = f"{said['last_good_run']}, {said['last_good_time']}" if status.last_good else ""
    result = f"{status.result}, running" if status.is_running else status.result
    cause = cut(status.cause or status.warning)
    return [status.spider, result, *counts, good, said["failing_since"] or "", cause]


def _show_one(settings: Settings, spider: str, found: Found, *, as_json: bool) -> int:
    own = {name: cls for name, cls in found.spiders.items() if name == spider}
    listed = [each for each in statuses(settings, Found(own, {})) if each.spider == spider]
    if not listed:
        broken = "".join(f" {name} can't be loaded: {why}." for name, why in found.broken.items())
        raise SetupError(f"There is no spider {spider!r}, and no run of it on record.{broken}")
    status, change = listed[0], None
    if run := status.run:
        has_spider = bool(own) and not found.broken
        change = asyncio.run(page_change(settings, run, status.last_good, has_spider=has_spider))
    details = {
        "findings": run.findings if run else [],
        "failures": run.failures if run else [],
        "remarks": run.remarks if run else [],
        "page": change._asdict() if change else None,
        "commands": _commands(status, change),
    }
    if as_json:
        print(json.dumps(described(status) | details))
    else:
        print(*map(printable, _screen(status, details, change)), sep="\n")
    return int(status.is_failing)


def _screen(status: Status, details: dict[str, Any], change: PageChange | None) -> list[str]:
    lines = status_table([status])
    failures = details["failures"] and ["Failures:", *(f"  {f}" for f in details["failures"])]
    for section in (details["findings"], failures, details["remarks"]):
        lines += ["", *section] if section else []
    if change and status.run and status.last_good:
        span = f"from run {status.last_good.number} to run {status.run.number}"
        lines += ["", f"{change.url}, {span}:"]
        lines += [f"  {cut(line, LONGEST_LINE)}" for line in change.lines[:_SHOWN_LINES]]
        if change.lines[_SHOWN_LINES:]:
            lines.append(f"  and {len(change.lines) - _SHOWN_LINES:,} more lines")
    for purpose, command in details["commands"].items():
        lines += ["", f"{purpose}:", f"  {command}"]
    return lines


def _commands(status: Status, change: PageChange | None) -> dict[str, str]:
    run, good = status.run, status.last_good
    if not run or not status.is_failing:
        return {}
    commands: dict[str, list[object]] = {}
    url = change.url if change else next((url for url, entry, _ in run.blamed if entry), "")
    if url and HIDDEN not in url:
        shell = ["shell", "--spider", run.spider, "--as-of"]
        commands["To open that page offline"] = [*shell, run.number, url]
        if change and good:
            commands["To open it as it was"] = [*shell, good.number, url]
    reparse = ["reparse", run.spider, "--diff", "--as-of"]
    if run.reason == "finished":
        commands["To check a fix on this run's pages"] = [*reparse, run.number]
    if good and good.number != run.number:
        commands["To check it on the last good run's"] = [*reparse, good.number]
    return {name: shlex.join([program(), *map(str, words)]) for name, words in commands.items()}
