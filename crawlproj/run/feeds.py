"""Makes a failed `-o` or `-O` feed fail the run, which Scrapy only logs."""

import tempfile
from pathlib import Path

from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter

from crawlproj.run.outcome import outcome_of
from crawlproj.utils.errors import SetupError


def check_feed_paths(crawler: Crawler) -> None:
    for uri in map(str, crawler.settings.getdict("FEEDS")):
        if "%" in uri or ":" in uri[2:]:  # A template, or not a local file.
            continue
        path = Path(uri)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() or path.is_dir():
                path.open("ab").close()
            elif not path.exists():
                tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise SetupError(f"Can't write the feed {uri}: {error.strerror}") from None


def judge_feeds(crawler: Crawler) -> None:
    stats = crawler.stats.get_stats()
    failed = any(name.startswith("feedexport/failed_count/") for name in stats)
    stored = any(name.startswith("feedexport/success_count/") for name in stats)
    due = crawler.get_extension(FeedExporter) and stats.get("item_scraped_count")
    if failed or (due and not stored):
        outcome_of(crawler).fail("A feed could not be written. The log above has the cause.")
