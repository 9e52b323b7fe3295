"""`scrapy cache`. Installed as an entry point, so any project can use it."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "<subcommand> [options]"

    def short_desc(self) -> str:
        return "List, search, compare, check, clean, copy, export and import the HTTP cache"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        from crawlproj.cli.cache import add_subcommands

        super().add_options(parser)
        add_subcommands(parser)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        opts.set += opts.later_settings
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.cache import run_subcommand

        if args:
            raise UsageError(f"Unknown arguments: {' '.join(args)}")
        assert self.settings is not None
        self.exitcode = run_subcommand(self.settings, opts)
