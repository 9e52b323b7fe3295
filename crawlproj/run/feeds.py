"""Sets the feeds up, and makes a failed one fail the run, which Scrapy only logs."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.settings import BaseSettings

from crawlproj.run.outcome import outcome_of
from crawlproj.utils import clock
from crawlproj.utils.errors import SetupError


class RealTimeFeedExporter(FeedExporter):
    """In a replay, `%(time)s` in a feed's name is still the real time."""

    def open_spider(self, spider: Spider) -> None:
        with clock.present():
            super().open_spider(spider)

    def item_scraped(self, item: Any, spider: Spider) -> None:
        with clock.present():
            super().item_scraped(item, spider)

    async def close_spider(self, spider: Spider) -> None:
        with clock.present():
            await super().close_spider(spider)


def drop_project_feeds(settings: BaseSettings, project_feeds: list[Any], named: list[str]) -> None:
    """Scrapy adds the project's feeds to those that `-o` or `-O` has `named`."""
    kept = {*named, *(each.rpartition(":")[0] for each in named)}
    for uri in project_feeds:
        if str(uri) not in kept:
            settings["FEEDS"].pop(uri, None)


def add_parquet(settings: BaseSettings) -> None:
    if "parquet" not in settings["FEED_EXPORTERS"]:
        settings["FEED_EXPORTERS"]["parquet"] = "crawlproj.run.parquet.ParquetExporter"


def _check_parquet(path: Path, options: dict[str, Any]) -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise SetupError('A Parquet feed needs pyarrow: pip install "crawlproj[parquet]"')
    if not options.get("overwrite") and path.is_file() and path.stat().st_size:
        raise SetupError(f"Rows can't be appended to a Parquet file. -O replaces {path}.")


def check_feed_paths(crawler: Crawler) -> None:
    for place, options in crawler.settings.getdict("FEEDS").items():
        if options.get("format") == "parquet":
            _check_parquet(Path(str(place)), options)
        if "%" in (uri := str(place)) or ":" in uri[2:]:  # A template, or not a local file.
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
