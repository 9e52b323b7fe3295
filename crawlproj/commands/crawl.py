"""`scrapy crawl`, with a summary, an honest exit code, `--workers` and `--all`."""

import argparse

from scrapy.commands import crawl
from scrapy.exceptions import UsageError

from crawlproj.utils.workers import this_worker


class Command(crawl.Command):
    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--all", action="store_true", help="run every spider, each in a process of its own")
        add("--jobs", type=int, metavar="N", help="with --all, N at a time (default: one a core)")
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
        # Scrapy would load every spider for it, and fail on a broken module.
        self.requires_crawler_process = not _runs_all(opts)
        process_options(self.settings, args, opts, super().process_options)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if _runs_all(opts):
            from crawlproj.cli.fleet import crawl_all
            from crawlproj.cli.frame import exit_code_of

            if args:
                raise UsageError(f"--all runs every spider, so name none. Got: {' '.join(args)}")
            settings = self.settings
            assert settings is not None
            self.exitcode = exit_code_of(lambda: crawl_all(settings, opts), is_verdict=True)
            return
        from crawlproj.cli.crawl import crawl_one

        if len(args) != 1:
            raise UsageError(f"Name one spider, or give --all. Got: {' '.join(args) or 'none'}")
        if opts.jobs is not None and not opts.all:
            raise UsageError("--jobs goes with --all. For one spider there is --workers.")
        assert self.crawler_process
        self.exitcode = crawl_one(self.crawler_process, args[0], opts)


def _runs_all(opts: argparse.Namespace) -> bool:
    """Each spider's process gets the same options."""
    return opts.all and not this_worker()
