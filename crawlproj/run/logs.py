"""Keeps the log quiet and cheap."""

import logging
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.logformatter import LogFormatter, LogFormatterResult


class QuietLogFormatter(LogFormatter):
    """Leaves tracebacks to `-L INFO`, since the summary names each failure in a line."""

    _debugging = True

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        self = cls()
        self._debugging = str(crawler.settings["LOG_LEVEL"]).upper() in ("DEBUG", "10", "0")
        return self

    # Scrapy filters by level only after it has built a record, for each page and each item.
    def crawled(self, *args: Any, **kwargs: Any) -> Any:
        return super().crawled(*args, **kwargs) if self._debugging else None

    def scraped(self, *args: Any, **kwargs: Any) -> Any:
        return super().scraped(*args, **kwargs) if self._debugging else None

    def download_error(self, *args: Any, **kwargs: Any) -> LogFormatterResult:
        return super().download_error(*args, **kwargs) | {"level": logging.INFO}

    def spider_error(self, *args: Any, **kwargs: Any) -> LogFormatterResult:
        return super().spider_error(*args, **kwargs) | {"level": logging.INFO}

    def item_error(self, *args: Any, **kwargs: Any) -> LogFormatterResult:
        return super().item_error(*args, **kwargs) | {"level": logging.INFO}
