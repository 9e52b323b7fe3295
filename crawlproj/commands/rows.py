"""`scrapy rows`. Installed as an entry point, so any project can use it."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Show or export a spider's rows, now or as they were"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--as-of", metavar="WHEN", help="the rows at a date, a time, an age or a run")
        add("--history", action="store_true", help="every version of every row")
        add("--table", metavar="NAME", help="only the rows of this item class")
        add("-O", dest="output", metavar="FILE", help="write a .csv, .jsonl, .json or .parquet")
        add("--json", action="store_true", help="print one JSON object a line")
        add(
            "-a",
            dest="arguments",
            action="append",
            metavar="NAME=VALUE",
            help="the runs with these arguments (default: those of the last run)",
        )

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.frame import exit_code_with_state
        from crawlproj.cli.rows import show_rows

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        settings = self.settings
        assert settings is not None
        self.exitcode = exit_code_with_state(settings, lambda: show_rows(settings, args[0], opts))
