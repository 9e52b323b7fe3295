"""`scrapy crawl`, with a summary, an honest exit code and `--workers`."""

import argparse
import sys

from scrapy.commands import crawl
from scrapy.exceptions import UsageError

from crawlproj.utils.workers import worker_file


class Command(crawl.Command):
    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--workers", type=int, metavar="N", help="run N local processes on REDIS_URL"
        )
        parser.add_argument(
            "--as-of", metavar="WHEN", help="crawl offline, with the pages as they were then"
        )

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        if opts.as_of is not None:
            opts.set.append(f"HTTPCACHE_AS_OF={opts.as_of}")
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cache import SetupError
        from crawlproj.run import launch

        if len(args) != 1:
            raise UsageError(f"Name one spider. Got: {' '.join(args) or 'none'}")
        assert self.crawler_process
        try:
            crawler = launch.create_crawler(self.crawler_process, args[0])
            if opts.workers is None or worker_file():
                self.exitcode = launch.run_and_report(self.crawler_process, crawler, opts.spargs)
            else:
                from crawlproj.run.workers import Workers

                # Scrapy has taken the command's name out of `sys.argv`.
                self.exitcode = Workers(crawler, sys.argv[1:]).run(opts.workers)
        except SetupError as error:
            self.exitcode = launch.report_error(error)
