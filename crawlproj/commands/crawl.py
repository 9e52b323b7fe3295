"""`scrapy crawl`, with a summary, an honest exit code and `--workers`."""

import argparse
import sys
import time

from scrapy.commands import crawl
from scrapy.exceptions import UsageError

from crawlproj.utils.workers import this_worker


class Command(crawl.Command):
    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--workers", type=int, metavar="N", help="run N local processes on REDIS_URL")
        add("--as-of", metavar="WHEN", help="crawl offline, with the pages as they were then")
        add(
            "--accept",
            action="store_true",
            help="take what the checks find, or lost pages, as real",
        )
        add(
            "--fail-on",
            action="append",
            default=[],
            choices=["stale", "unchecked"],
            help="exit with 1 if old copies stood in for the site, or if there is no baseline",
        )
        add(
            "--json", action="store_true", help="also print the summary as JSON, on standard output"
        )

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.past import process_options
        from crawlproj.run.record.verdict import ACCEPT, NEEDS_CHECKS

        assert self.settings is not None
        self.settings.set(ACCEPT, opts.accept, "cmdline")
        self.settings.set(NEEDS_CHECKS, "unchecked" in opts.fail_on, "cmdline")
        process_options(self.settings, args, opts, super().process_options)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cache import SetupError
        from crawlproj.cli.summary import Reporter
        from crawlproj.run import launch

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        assert self.crawler_process
        began, reporter = time.monotonic(), Reporter(opts.json, "stale" in opts.fail_on)
        try:
            crawler = launch.create_crawler(self.crawler_process, args[0])
            launch.ensure_addon(crawler.settings)
            if opts.workers is None or this_worker():
                summary = launch.run(self.crawler_process, crawler, opts.spargs)
            else:
                from crawlproj.run.workers import Workers

                # Scrapy has taken the command's name out of `sys.argv`.
                summary = Workers(crawler, sys.argv[1:]).run(opts.workers)
            self.exitcode = reporter.report(summary, time.monotonic() - began)
        except SetupError as error:
            self.exitcode = reporter.refuse(args[0], error)
