"""`scrapy fixture`. Installed as an entry point, so any project can use it."""

import argparse
from functools import partial

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.utils.conf import arglist_to_dict


class Command(ScrapyCommand):
    requires_project = True

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Save a run as a test, for pytest"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--as-of", metavar="WHEN", help="the run to save (default: the last good one)")
        add("--name", help="of the fixture's folder (default: the run's number)")
        add("--url", metavar="PATTERN", help="keep the pages whose URLs match")
        add("--all", action="store_true", help="keep every page of the run")
        add(
            "-a",
            dest="spargs",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="choose the runs with this argument, or give a secret one again",
        )

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.fixture import choose_run

        super().process_options(args, opts)
        try:
            opts.spargs = arglist_to_dict(opts.spargs)
        except ValueError:
            raise UsageError("Write -a as NAME=VALUE", print_help=False) from None
        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        assert self.settings is not None
        self.settings.set("LOG_LEVEL", "WARNING", "spider")
        choose_run(self.settings, args[0], opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.fixture import save_fixture
        from crawlproj.cli.frame import exit_code_with_state

        assert self.crawler_process and self.settings is not None
        work = partial(save_fixture, self.crawler_process, args[0], opts)
        self.exitcode = exit_code_with_state(self.settings, work)
