"""`scrapy status`. Installed as an entry point, so any project can use it."""

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] [spider]"

    def short_desc(self) -> str:
        return "Say how each spider is doing, and why"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cli.frame import exit_code_with_state
        from crawlproj.cli.status import show_status

        if len(args) > 1:
            raise UsageError(f"Name one spider, or none. Got: {' '.join(args)}")
        settings = self.settings
        assert settings is not None
        self.exitcode = exit_code_with_state(
            settings, lambda: show_status(settings, *args, as_json=opts.json), is_verdict=True
        )
