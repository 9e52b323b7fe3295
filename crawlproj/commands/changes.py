"""`scrapy changes`. Installed as an entry point, so any project can use it."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Show the rows that a spider's runs added, changed and lost"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--since", metavar="WHEN", help="each run after a date, a time, an age or a run")
        add("--until", metavar="WHEN", help="end with the last run by then (default: the latest)")
        add("--net", action="store_true", help="with --since, only the change from start to end")
        add("--table", metavar="NAME", help="only the rows of this item class")
        add("--key", metavar="VALUE", help="only the row with this key")
        add("--json", action="store_true", help="print one JSON object a line")
        add(
            "-a",
            dest="arguments",
            action="append",
            metavar="NAME=VALUE",
            help="the runs with these arguments (default: those of the last run)",
        )

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.changes import show_changes
        from crawlproj.cli.frame import exit_code_with_state

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        settings = self.settings
        assert settings is not None
        self.exitcode = exit_code_with_state(
            settings, lambda: show_changes(settings, args[0], opts)
        )
