"""The options that `crawl` and `reparse` share, for a look at the past."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from scrapy.settings import Settings

from crawlproj.run.feeds import add_parquet, drop_project_feeds
from crawlproj.run.past import find_run, set_clock
from crawlproj.run.state import fetch_state
from crawlproj.utils.errors import SetupError

_AS_OF = "HTTPCACHE_AS_OF"


def process_options(
    settings: Settings,
    args: list[str],
    opts: argparse.Namespace,
    process_as_scrapy: Callable[[list[str], argparse.Namespace], None],
    *,
    is_reparse: bool = False,
) -> None:
    add_parquet(settings)
    if opts.as_of is not None:
        opts.set.append(f"{_AS_OF}={opts.as_of}")
    project_feeds = list(settings.getdict("FEEDS"))
    process_as_scrapy(args, opts)
    has_date, is_backfill = settings[_AS_OF] is not None, is_reparse and opts.every_run
    is_past = (has_date or is_backfill) and not (is_reparse and opts.restore)
    if is_past and (named := opts.output or opts.overwrite_output):
        drop_project_feeds(settings, project_feeds, named)
    if args and (has_date or (is_reparse and not is_backfill)):
        # Now, since a spider's module may read the clock as it loads. The spider's own settings
        # may yet choose another run, and any error is reported then.
        with suppress(SetupError):
            fetch_state(settings)
            set_clock(settings, find_run(settings, args[0], opts.spargs or None))
