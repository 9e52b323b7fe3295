"""Runs `scrapy fixture`, and says what it has saved."""

import argparse
import re
from contextlib import suppress
from pathlib import Path

from scrapy.crawler import CrawlerProcessBase
from scrapy.settings import Settings
from scrapy.utils.conf import closest_scrapy_cfg

from crawlproj.reparse import history
from crawlproj.reparse.options import Options
from crawlproj.run.launch import create_crawler
from crawlproj.run.past import find_run, set_clock
from crawlproj.run.record.runs import last_run
from crawlproj.run.state import fetch_state
from crawlproj.testing.making import Wish, make_fixture
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import FINAL_PRIORITY, read_as_of, read_pattern, run_number
from crawlproj.utils.terminal import say
from crawlproj.utils.text import count, size
from crawlproj.utils.times import as_of_label

_AS_OF = "HTTPCACHE_AS_OF"


def choose_run(settings: Settings, spider: str, opts: argparse.Namespace) -> None:
    """Set the clock now, since a spider's module may read it. Any error is reported later."""
    if opts.as_of is not None:
        settings.set(_AS_OF, opts.as_of, "cmdline")
    with suppress(SetupError):
        fetch_state(settings)
        own = settings.copy()
        with runs_file.reading(settings) as db:
            good = last_run(db, "spider = ? AND result = 'good'", spider)
        if good and opts.as_of is None:
            own.set(_AS_OF, good.number, "cmdline")
        set_clock(own, find_run(own, spider, None))


def save_fixture(process: CrawlerProcessBase, spider: str, opts: argparse.Namespace) -> int:
    if opts.url and opts.all:
        raise SetupError("--url chooses some pages, so it can't go with --all")
    if opts.name is not None and not re.fullmatch(r"\w[\w.-]*", opts.name):
        raise SetupError(f"--name takes letters, digits, dots and dashes, not {opts.name!r}")
    crawler = create_crawler(process, spider)
    settings, wish = crawler.settings, Wish(dict(opts.spargs), takes_all=opts.all)
    wish.pattern = read_pattern(opts.url, "--url") if opts.url else None
    if settings[_AS_OF] is None and (
        runs := history.runs_for(crawler, Options(arguments=wish.arguments))
    ):
        if not (good := [run for run in runs if run.result == "good"]):
            raise SetupError(f"No run of {spider} is good. Choose one with --as-of.")
        settings.set(_AS_OF, good[-1].number, FINAL_PRIORITY)
    number, when = run_number(settings[_AS_OF]), read_as_of(settings)
    name = f"run-{number}" if number else "last-run" if when is None else as_of_label(when)
    root = Path(closest_scrapy_cfg()).parent
    target = root / "tests/fixtures" / re.sub(r"[^\w.-]", "_", spider) / (opts.name or name)
    made = make_fixture(process, crawler, wish, target, root)
    stored = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    counts = f"{count(made.pages, 'page')}, {count(made.rows, 'row')}, {size(stored)}"
    say(f"Saved {target.relative_to(root)} ({counts}). pytest runs it.")
    if made.unlike:
        say(
            f"Warning: {made.unlike[0]} gives other rows here than in the whole run. It may need "
            "a page that is not above it, which --all would keep."
        )
    if made.missing_files:
        say(
            f"Warning: the cache lacks {count(made.missing_files, 'file')} of a files or images "
            "pipeline, so the rows lack them too. Crawl once with an empty store to get them."
        )
    if made.has_login:
        say(
            "Warning: pages from behind a login can hold private text, such as a name or an "
            "address. Passwords, tokens and cookies were replaced. Read the rest before you commit."
        )
    return 0
