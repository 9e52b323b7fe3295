"""Checks the arguments of `scrapy reparse`, runs it, and prints what it found."""

import argparse
import sys
import time
from collections import defaultdict

from scrapy.crawler import Crawler, CrawlerProcessBase

from crawlproj.cli.filters import filter_of
from crawlproj.cli.output import JsonArray
from crawlproj.cli.summary import Reporter
from crawlproj.reparse.diff import DiffPipeline, shown
from crawlproj.reparse.launch import reparse
from crawlproj.reparse.options import Options
from crawlproj.run.launch import create_crawler
from crawlproj.run.outcome import Tally, outcome_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.terminal import say
from crawlproj.utils.text import count, printable
from crawlproj.utils.workers import this_worker

_SHOWN_CHANGES = 5


def run_reparse(process: CrawlerProcessBase, name: str, opts: argparse.Namespace) -> int:
    """Return the exit code."""
    began, crawler = time.monotonic(), create_crawler(process, name)
    options = _options_of(crawler, opts)
    if opts.every_run:
        from crawlproj.reparse.backfill import backfill
        from crawlproj.reparse.replays import take_orders

        if not this_worker():
            # Scrapy has taken the command's name out of `sys.argv`.
            summary = backfill(process, crawler, options, ["reparse", *sys.argv[1:]])
            return Reporter(opts.json).report(summary, time.monotonic() - began)
        take_orders(crawler, options, opts.start_up)
    summary = reparse(process, crawler, options)
    diff, differs = crawler.get_item_pipeline(DiffPipeline), False
    is_compared = bool(
        diff and summary.reason == "finished" and not summary.errors and diff.compare()
    )
    if diff and not is_compared and not summary.exit_code:
        summary.errors.append(
            f"Nothing was compared, since the run ended early ({summary.reason})."
        )
    if diff and is_compared:
        differs = (
            _print_json(diff) if opts.json else _print_text(diff, outcome_of(crawler).narrowed)
        )
        if ignored := [name for name in diff.source.ignored if name]:
            say(f"These columns are not the spider's, and were left out: {', '.join(ignored)}")
    code = Reporter(opts.json and not is_compared).report(summary, time.monotonic() - began)
    return code or int(differs and opts.exit_code)


def _options_of(crawler: Crawler, opts: argparse.Namespace) -> Options:
    diff = bool(opts.diff or opts.against or opts.field or opts.exit_code)
    has_feed, chosen = opts.output or opts.overwrite_output, filter_of(opts)
    has_date = crawler.settings["HTTPCACHE_AS_OF"] is not None
    writes_feeds = not (diff or has_feed or opts.every_run) and crawler.settings.getdict("FEEDS")
    for is_wrong, message in (
        (opts.jobs is not None and opts.jobs < 1, f"--jobs must be 1 or more, not {opts.jobs}"),
        (diff and has_feed, "--diff writes nothing, so it can't go with -o or -O"),
        (opts.restore and not has_date, "--restore needs --as-of, to say which rows to restore"),
        (opts.restore and diff, "--diff writes nothing, so it can't go with --restore"),
        (
            opts.every_run and (diff or opts.restore or (has_date and not this_worker())),
            "--every-run can't go with --diff, --as-of or --restore",
        ),
        (
            chosen.is_set and writes_feeds,
            "A filtered run would put a part of the rows into FEEDS. Give -O FILE.",
        ),
    ):
        if is_wrong:
            raise SetupError(message)
    return Options(
        arguments=dict(opts.spargs),
        filter=chosen,
        jobs=opts.jobs,
        restore=opts.restore,
        diff=diff,
        against=opts.against,
        key=opts.field,
    )


def _print_json(diff: DiffPipeline) -> bool:
    """Return whether anything differs."""
    differs = False
    for opening, kind in (("{", "added"), (", ", "gone"), (", ", "changed")):
        print(f'{opening}"{kind}": ', end="")
        array = JsonArray()
        for each in diff.differences():
            differs = True
            if each.kind == kind:
                for change in each.changes or (None,):
                    array.add(change._asdict() if change else each.key)
        array.close(end="")
    print("}")
    return differs


def _print_text(diff: DiffPipeline, narrowed: str) -> bool:
    rows = {kind: Tally() for kind in ("added", "gone", "changed")}
    fields: defaultdict[str, Tally] = defaultdict(Tally)
    for kind, key, changes in diff.differences():
        rows[kind].add(key)
        for change in changes:
            fields[f"{change.field} changed"].add(shown(change))
    added, gone, changed = rows.values()
    print(
        printable(f"Against {diff.source.name}: {count(added.count, 'row')} added, ")
        + f"{gone.count:,} gone, {changed.count:,} changed"
    )
    if narrowed:
        print(f"Rows that are gone are not shown, since {narrowed}.")
    for title, tally in ({"added": added, "gone": gone} | fields).items():
        if tally.count:
            first = tally.examples[:_SHOWN_CHANGES]
            print(printable(f"{title}: {count(tally.count, 'row')}"))
            print(*(printable(f"  {example}") for example in first), sep="\n")
            if tally.count > len(first):
                print(f"  and {tally.count - len(first):,} more (--json lists them all)")
    return any(tally.count for tally in rows.values())
