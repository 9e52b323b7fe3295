"""What a reparse is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from scrapy.crawler import Crawler

from crawlproj.cache.query.filters import EVERYTHING, Filter
from crawlproj.reparse.watching import ClockWatch
from crawlproj.run.record.runs import Run

OPTIONS = "_REPARSE_OPTIONS"
FILTERED = "the filters chose only some pages"


@dataclass(kw_only=True)
class Options:
    arguments: dict[str, str] = field(default_factory=dict)
    filter: Filter = EVERYTHING
    jobs: int | None = None
    restore: bool = False
    diff: bool = False
    is_dry: bool = False  # It writes nothing, and goes through the engine.
    secret_for: Callable[[str], str] | None = None  # Makes up a secret argument, by its name.
    against: Path | None = None
    key: str | None = None
    rows_file: Path | None = None  # For one run of a backfill, the spool that takes its rows.
    many_runs: list[int] = field(default_factory=list)  # To go page by page through, beside it.
    needs_figures: bool = True  # Whether the backfill checks one run against the others.
    start_up: ClockWatch | None = None  # With `many_runs`, from before the spider's module loads.
    # `history.settle` works out the rest.
    runs: list[Run] = field(default_factory=list)  # The last ones with these arguments.
    knows_start: bool = True  # False if only the site is known.
    may_guess_start: bool = True


def options_of(crawler: Crawler) -> Options:
    options: Options = crawler.settings[OPTIONS]
    return options
