"""Holds each item to the spider's `required_fields`, and to having a key."""

from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawlproj.run import rows
from crawlproj.run.losses import url_of
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.run.rows import is_filled


class ItemChecks:
    """The last pipeline, so that a field may be filled in by any other."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._required = rows.field_names(crawler, "required_fields")
        self._key_field = rows.key_field(crawler)
        self._names = [*self._required, *filter(None, [self._key_field])]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        if self._names and not all(map(is_filled, map(rows.row_of(item).get, self._names))):
            # Only the signal knows the page, and a listener costs every item a task.
            self._crawler.signals.connect(self._report, signals.item_scraped)
        return item

    def _report(self, item: Any, response: Any) -> None:
        row = rows.row_of(item)
        if lacking := [name for name in self._required if not is_filled(row.get(name))]:
            self._outcome.lose(url_of(response), f"an item lacks the required {', '.join(lacking)}")
            recorder = self._crawler.get_item_pipeline(RunRecorder)
            if recorder and isinstance(request := getattr(response, "request", None), Request):
                recorder.doubt(request)
        elif self._key_field and not is_filled(row.get(self._key_field)):
            self._outcome.warn(url_of(response), f"an item's key, {self._key_field}, is empty")
