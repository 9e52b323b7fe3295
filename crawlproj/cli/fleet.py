"""Runs `scrapy crawl --all`, and prints how it went."""

import argparse
import sys

from scrapy.settings import Settings

from crawlproj.cli.crawl import state_for_crawl
from crawlproj.cli.status import status_table
from crawlproj.cli.summary import print_if_read, print_json
from crawlproj.run.fleet import Ended, Fleet
from crawlproj.run.record import is_recorded
from crawlproj.run.status import SKIPPED, statuses
from crawlproj.utils.errors import SetupError
from crawlproj.utils.spiders import Found, find_spiders
from crawlproj.utils.terminal import StatusLine, say
from crawlproj.utils.text import count
from crawlproj.utils.workers import cores


def crawl_all(settings: Settings, opts: argparse.Namespace) -> int:
    """Return the exit code."""
    if opts.jobs is not None and opts.jobs < 1:
        raise SetupError(f"--jobs must be 1 or more, not {opts.jobs}")
    found, errors = find_spiders(settings), list[str]()
    if not found.spiders and not found.broken:
        raise SetupError("The project has no spider. SPIDER_MODULES says where they are.")
    # Scrapy has taken the command's name out of `sys.argv`.
    fleet = Fleet(settings, found.spiders, sys.argv[1:])
    with state_for_crawl(settings, errors):
        ended = _run(fleet, len(found.spiders), opts)
    if is_recorded(settings):
        lines = _table(settings, found, ended)
        say("\n".join(lines)) if opts.json else print_if_read(*lines)
    if fleet.stops:
        left = count(len(found.spiders) - len(ended), "spider")
        errors.append(f"The crawls were stopped, and {left} did not start.")
    errors += [f"{module} can't be loaded: {why}" for module, why in found.broken.items()]
    for error in errors:
        say(f"Error: {error}")
    return int(bool(errors) or any(e.summary.exit_code for e in ended if not e.is_skipped))


def _run(fleet: Fleet, total: int, opts: argparse.Namespace) -> list[Ended]:
    ended: list[Ended] = []
    line = StatusLine()

    def show() -> None:
        running = ", ".join(member.name for member in fleet.running)
        line.show(f"{len(ended):,} of {count(total, 'spider')} done. Running: {running}")

    for each in fleet.run(opts.jobs or cores(), opts.spargs, show):
        ended.append(each)
        summary, place = each.summary, f"[{len(ended)}/{total}]"
        if each.is_skipped:
            say(f"{place} {summary.name} is skipped: {summary.errors[0]}")
            continue
        said = summary.text(each.seconds)
        say(f"{place} {said if summary.exit_code else said.splitlines()[0]}")
        if opts.json:
            print_json(summary, each.seconds)
    line.clear()
    return ended


def _table(settings: Settings, found: Found, ended: list[Ended]) -> list[str]:
    skipped = {each.summary.name: each.summary.errors[0] for each in ended if each.is_skipped}
    listed = statuses(settings, found)
    for status in listed:
        if status.spider in skipped:
            status.result, status.cause = SKIPPED, skipped[status.spider]
            status.is_failing, status.failing_since, status.run = False, None, None
    return status_table(sorted(listed, key=lambda status: status.rank))
