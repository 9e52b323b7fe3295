"""What a spider declares about its rows, read once for a crawl."""

from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, proxy

from scrapy.crawler import Crawler

from crawlproj.run.rows import Row, row_of
from crawlproj.run.tables import values
from crawlproj.run.tables.keys import Kind, key_of, read_keys
from crawlproj.utils.arguments import declared_flag, declared_names
from crawlproj.utils.scrapy_internals import item_pipelines

_MEDIA_FIELDS = ("files_result_field", "images_result_field")


class Placed(NamedTuple):
    """An item, with its place in the tables."""

    kind: Kind
    key: str | int | None
    row: Row
    filled: Row
    steady: str  # The filled fields that are not volatile, as JSON.

    @property
    def rank(self) -> int:
        return values.rank_of(self.filled, self.steady)


class Layout:
    def __init__(self, crawler: Crawler) -> None:
        spider = crawler.spider or crawler.spidercls
        self._crawler: Crawler = proxy(crawler)
        self.keys = read_keys(crawler)
        self.append_only = declared_flag(spider, "append_only")
        self._volatile = declared_names(spider, "volatile_fields")

    @cached_property
    def volatile(self) -> frozenset[str]:
        """Known once the pipelines have been built."""
        media = [
            getattr(pipeline, name, None)
            for pipeline in item_pipelines(self._crawler)
            for name in _MEDIA_FIELDS
        ]
        return frozenset([*self._volatile, *(f"{field}.status" for field in media if field)])

    def kind_of(self, item: Any) -> Kind:
        return self.keys.kind_of(type(item))  # type: ignore[arg-type]

    def place(self, item: Any) -> Placed:
        kind, row = self.kind_of(item), row_of(item)
        filled = values.filled_part(row)
        steady = values.as_stored(values.without(filled, self.volatile))
        return Placed(kind, key_of(row, kind.key), row, filled, steady)


_layouts: WeakKeyDictionary[Crawler, Layout] = WeakKeyDictionary()


def layout_of(crawler: Crawler) -> Layout:
    if crawler not in _layouts:
        _layouts[crawler] = Layout(crawler)
    return _layouts[crawler]
