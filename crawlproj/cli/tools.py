"""The options that point `shell`, `parse`, `fetch` and `view` at the stored copy of a page."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from crawlproj.run.state import fetch_state
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_as_of


class StoredCopy(ScrapyCommand):
    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add(
            "--offline",
            action="store_true",
            help="use the stored copy, however old, and send nothing",
        )
        add("--as-of", metavar="WHEN", help="use the stored copy of then, and send nothing")

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        opts.set += ["HTTPCACHE_IGNORE_MISSING=True"] * opts.offline
        opts.set += [f"HTTPCACHE_AS_OF={opts.as_of}"] * (opts.as_of is not None)
        super().process_options(args, opts)
        assert self.settings is not None
        if not getattr(opts, "output", None) and not getattr(opts, "overwrite_output", None):
            self.settings.set("FEEDS", {}, "cmdline")  # One page's items would replace a crawl's.
        try:
            fetch_state(self.settings)
            read_as_of(self.settings)
        except SetupError as error:
            raise UsageError(str(error), print_help=False) from None
