"""Sets the feeds up, and makes a failed one fail the run, which Scrapy only logs."""

import importlib.util
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.run.outcome import outcome_of
from crawlproj.run.record import holds_output
from crawlproj.utils import clock
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import replace_component
from crawlproj.utils.text import describe


class CheckedFeeds(FeedExporter):
    """In a replay, `%(time)s` in a feed's name is still the real time."""

    def __init__(self, crawler: Crawler) -> None:
        self._outcome, self._has_failed = outcome_of(crawler), False
        self._unstored: set[FeedSlot] = set()
        try:
            super().__init__(crawler)
        except NotConfigured:
            if crawler.settings["FEEDS"]:
                self._fail("Scrapy has turned the feeds off. Its log has the cause.")
            raise
        for uri, options in self.feeds.items():
            if options["format"] == "parquet":
                _check_parquet(local_path(uri, crawler), options)
        if holds_output(crawler.settings):
            raise NotConfigured
        crawler.signals.connect(self._note_stored, signals.feed_slot_closed)

    def open_spider(self, spider: Spider) -> None:
        with self._watched("A feed could not be opened"):
            super().open_spider(spider)

    def item_scraped(self, item: Any, spider: Spider) -> None:
        self._unstored.update(self.slots)
        with self._watched("A feed lacks an item"):
            super().item_scraped(item, spider)

    async def close_spider(self, spider: Spider) -> None:
        with self._watched("A feed could not be written"):
            await super().close_spider(spider)
        stats = self.crawler.stats.get_stats()
        has_failed = any(name.startswith("feedexport/failed_count/") for name in stats)
        if has_failed or any(slot.itemcount for slot in self._unstored):
            self._fail("A feed could not be written. The log above has the cause.")

    def _note_stored(self, slot: FeedSlot) -> None:
        self._unstored.discard(slot)

    @contextmanager
    def _watched(self, problem: str) -> Iterator[None]:
        try:
            with clock.present():
                yield
        except Exception as error:
            self._fail(f"{problem}: {describe(error)}")
            raise

    def _fail(self, message: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._outcome.fail(message)


def watch_feeds(settings: BaseSettings) -> None:
    """Put our checks around Scrapy's feed exporter, or around the project's subclass of it."""
    for cls in exporters_in(settings):
        if not issubclass(cls, CheckedFeeds):
            replace_component(
                settings, "EXTENSIONS", cls, type(cls.__name__, (CheckedFeeds, cls), {})
            )
    replace_component(settings, "EXTENSIONS", FeedExporter, CheckedFeeds)


def exporters_in(settings: BaseSettings) -> dict[type, int]:
    listed = {load_object(p): n for p, n in settings.getdict("EXTENSIONS").items() if n is not None}
    return {c: n for c, n in listed.items() if isinstance(c, type) and issubclass(c, FeedExporter)}


def local_path(uri: object, crawler: Crawler) -> Path | None:
    """The file of a feed's first batch. None if its name has the time in it."""
    with suppress(AttributeError, KeyError, ValueError, TypeError):
        names = set(re.findall(r"%\((\w+)\)", str(uri))) - {"batch_id"}
        parameters = {name: getattr(crawler.spider, name) for name in names}
        return Path(str(uri).removeprefix("file://") % (parameters | {"batch_id": 1}))
    return None


def drop_project_feeds(settings: BaseSettings, project_feeds: list[Any], named: list[str]) -> None:
    """Scrapy adds the project's feeds to those that `-o` or `-O` has `named`."""
    kept = {*named, *(each.rpartition(":")[0] for each in named)}
    for uri in project_feeds:
        if str(uri) not in kept:
            settings["FEEDS"].pop(uri, None)


def add_parquet(settings: BaseSettings) -> None:
    if "parquet" not in settings["FEED_EXPORTERS"]:
        settings["FEED_EXPORTERS"]["parquet"] = "crawlproj.run.parquet.ParquetExporter"


def _check_parquet(path: Path | None, options: dict[str, Any]) -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise SetupError('A Parquet feed needs pyarrow: pip install "crawlproj[parquet]"')
    if not options.get("overwrite") and path and path.is_file() and path.stat().st_size:
        raise SetupError(f"Rows can't be appended to a Parquet file. -O replaces {path}.")


def check_feed_paths(crawler: Crawler) -> None:
    for place in crawler.settings.getdict("FEEDS"):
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
