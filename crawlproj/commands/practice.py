"""`scrapy practice`."""

import argparse
import time
from contextlib import suppress
from pathlib import Path

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options]"

    def short_desc(self) -> str:
        return "Serve the practice site on loopback, and print its address"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--port", type=int, default=0, help="default: any free one")
        add("--countries", type=int, default=252, metavar="N", help="default: %(default)s")
        add("--latency", type=float, default=0, metavar="SECS", help="the wait before each reply")
        add("--day", type=int, default=1, metavar="N", help="each day changes a few countries")
        add("--bad-day", action="store_true", help="put most index pages under maintenance")
        add("--log", type=Path, metavar="FILE", help="write one JSON line for each request")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.practice import MOVIES_PATH
        from crawlproj.practice.server import PracticeServer
        from crawlproj.utils.terminal import say

        if args:
            raise UsageError(f"Unknown arguments: {' '.join(args)}")
        try:
            with PracticeServer(
                opts.port, opts.countries, opts.latency, opts.log, opts.day, opts.bad_day
            ) as server:
                print(server.url, flush=True)
                say(f"The films are at {server.url}{MOVIES_PATH[1:]}. Press Ctrl-C to stop.")
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(3600)
        except (ValueError, OSError) as error:
            say(f"Error: can't serve the practice site: {error}")
            self.exitcode = 1
