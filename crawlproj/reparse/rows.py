"""Keeps the rows of one run of a backfill, for the process that puts them all together."""

import json
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Self

from scrapy.crawler import Crawler

from crawlproj.pipelines.cells import cell
from crawlproj.pipelines.spool import Spool
from crawlproj.reparse.options import options_of
from crawlproj.run import rows

_TAG = "\0type"
# So that a feed gets them as their own types.
_READERS: dict[str, Callable[[str], object]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "Decimal": Decimal,
}


class RowsPipeline:
    def __init__(self, crawler: Crawler) -> None:
        self._spool, self._key_field = Spool(options_of(crawler).rows_file), rows.key_field(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        row = rows.row_of(item)
        key = rows.key_of(row, self._key_field)
        self._spool.add(None if key is None else str(key), {n: _dump(v) for n, v in row.items()})
        return item

    def close_spider(self) -> None:
        self._spool.flush()
        self._spool.close()


def load(cells: dict[str, str]) -> rows.Row:
    return {name: json.loads(text, object_hook=_typed) for name, text in cells.items()}


def _dump(value: Any) -> str:
    return json.dumps(rows.plain(value), default=_tagged)


def _tagged(value: Any) -> Any:
    kind = type(value).__name__
    return {_TAG: kind, "text": str(value)} if kind in _READERS else cell(value, excel=False)


def _typed(fields: dict[str, Any]) -> Any:
    return _READERS[fields[_TAG]](fields["text"]) if _TAG in fields else fields
