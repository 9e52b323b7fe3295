"""`scrapy browse`. Installed as an entry point, so any project can use it."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def short_desc(self) -> str:
        return "See the runs, the changes and the cached pages in a browser"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--port", type=int, default=0, metavar="N", help="default: any that is free")
        add("--no-open", action="store_true", help="print the address, and open no browser")
        add("--spider", help="apply this spider's own settings too")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.browse import browse
        from crawlproj.cli.frame import exit_code_with_state

        if args:
            raise UsageError(f"Unknown arguments: {' '.join(args)}")
        if not 0 <= opts.port <= 65535:
            raise UsageError(f"--port must be from 1 to 65535, not {opts.port}")
        settings = self.settings
        assert settings is not None
        self.exitcode = exit_code_with_state(settings, lambda: browse(settings, opts))
