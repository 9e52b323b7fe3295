"""Holds each item to the spider's `required_fields`, and to having a key."""

from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawlproj.run import rows
from crawlproj.run.losses import url_of
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record.recorder import RunRecorder
from crawlproj.run.tables.keys import key_of
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils.arguments import declared_names


class ItemChecks:
    """The last pipeline, so that a field may be filled in by any other."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._required = declared_names(crawler.spider, "required_fields")
        self._layout = layout_of(crawler)
        if self._layout.append_only:
            self._outcome.allow_empty()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        key = self._layout.kind_of(item).key
        row = rows.row_of(item) if key or self._required else {}
        if self.finds_fault(row, key):
            # Only the signal knows the page, and a listener costs every item a task.
            self._crawler.signals.connect(self._report, signals.item_scraped)
        return item

    def finds_fault(self, row: rows.Row, key: tuple[str, ...]) -> bool:
        return bool(self._lacking(row) or (key and key_of(row, key) is None))

    def _report(self, item: Any, response: Any) -> None:
        row, key = rows.row_of(item), self._layout.kind_of(item).key
        if lacking := self._lacking(row):
            self._outcome.lose(url_of(response), f"an item lacks the required {', '.join(lacking)}")
            recorder = self._crawler.get_item_pipeline(RunRecorder)
            if recorder and isinstance(request := getattr(response, "request", None), Request):
                recorder.doubt(request)
        elif key and key_of(row, key) is None:
            self._outcome.warn(url_of(response), f"an item's key, {', '.join(key)}, is empty")

    def _lacking(self, row: rows.Row) -> list[str]:
        return [name for name in self._required if not rows.is_filled(row.get(name))]
