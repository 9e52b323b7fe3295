"""What every subcommand is given."""

import argparse
import json
from typing import Any

from crawlproj.cache.query.catalog import Catalog
from crawlproj.cli.filters import filter_of
from crawlproj.utils.terminal import StatusLine
from crawlproj.utils.text import printable


class Context:
    def __init__(self, catalog: Catalog, opts: argparse.Namespace) -> None:
        self.catalog, self.opts, self.filter = catalog, opts, filter_of(opts)
        self.status = StatusLine()
        catalog.on_progress = self._show_progress

    def print(self, *lines: str) -> None:
        self.status.clear()
        for line in lines:
            print(printable(line))

    def report(self, result: dict[str, Any], *lines: str) -> None:
        """Print `result` for --json, and `lines` otherwise."""
        self.print(*([json.dumps(result)] if self.opts.json else lines))

    def _show_progress(self, entries: int) -> None:
        self.status.show(f"cache {self.opts.subcommand}: {entries:,} entries")
