"""`scrapy reparse`. Installed as an entry point, so any project can use it."""

import argparse
from pathlib import Path

from scrapy.commands import BaseRunSpiderCommand
from scrapy.exceptions import UsageError


class Command(BaseRunSpiderCommand):
    requires_project = True

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Run a spider's parsing over its cached pages, with no network"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        from crawlproj.cli.filters import add_filter_options

        super().add_options(parser)
        add = parser.add_argument
        add("--diff", action="store_true", help="write nothing; compare with the last CSV")
        add("--against", type=Path, metavar="FILE", help="compare with this CSV (implies --diff)")
        add("--jobs", type=int, metavar="N", help="parse in N processes (default: if it pays)")
        add("--json", action="store_true", help="print the summary or the diff as JSON")
        add_filter_options(parser)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.run.feeds import add_parquet

        assert self.settings is not None
        add_parquet(self.settings)
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cache import CacheError, SetupError
        from crawlproj.cli.summary import report_error
        from crawlproj.reparse.command import reparse

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        assert self.crawler_process
        try:
            self.exitcode = reparse(self.crawler_process, args[0], opts)
        except (SetupError, CacheError) as error:
            self.exitcode = report_error(error)
