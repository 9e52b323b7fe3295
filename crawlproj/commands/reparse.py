"""`scrapy reparse`. Installed as an entry point, so any project can use it."""

import argparse
from functools import partial
from pathlib import Path

from scrapy.commands import BaseRunSpiderCommand
from scrapy.exceptions import UsageError


class Command(BaseRunSpiderCommand):
    requires_project = True

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Run a spider again over its cached pages, with no network"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        from crawlproj.cli.filters import add_filter_options

        super().add_options(parser)
        add = parser.add_argument
        add("--as-of", metavar="WHEN", help="parse the pages as they were then")
        add("--restore", action="store_true", help="with --as-of, write to today's outputs")
        add("--every-run", action="store_true", help="parse the pages of every run")
        add("--diff", action="store_true", help="write nothing; compare with the last CSV")
        add("--against", type=Path, metavar="FILE", help="compare with this CSV or JSON Lines file")
        add("--key", dest="field", metavar="FIELD", help="compare rows that share this field")
        add("--exit-code", action="store_true", help="compare, and exit with 1 if rows differ")
        add("--jobs", type=int, metavar="N", help="go page by page, in N processes")
        add("--json", action="store_true", help="print the summary or the diff as JSON")
        add_filter_options(parser)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.past import process_options
        from crawlproj.reparse.watching import ClockWatch

        assert self.settings is not None
        process_options(self.settings, args, opts, super().process_options, is_reparse=True)
        if opts.every_run:  # Scrapy loads the spiders next.
            opts.start_up = ClockWatch()

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.frame import exit_code_with_state
        from crawlproj.cli.reparse import run_reparse
        from crawlproj.cli.summary import Reporter

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        assert self.crawler_process and self.settings is not None
        work = partial(run_reparse, self.crawler_process, args[0], opts)
        self.exitcode = exit_code_with_state(
            self.settings,
            work,
            partial(Reporter(opts.json).refuse, args[0]),
            is_verdict=opts.exit_code,
        )
