"""Keeps the rows of one run of a backfill, for the process that puts them all together."""

import json
from typing import Any, Self

from scrapy.crawler import Crawler

from crawlproj.frontier import values
from crawlproj.pipelines.spool import Spool
from crawlproj.reparse.options import options_of
from crawlproj.run import rows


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
    return {name: json.loads(text, object_hook=values.decode) for name, text in cells.items()}


def _dump(value: Any) -> str:
    """So that a feed gets a date or a decimal as such."""
    try:
        return json.dumps(values.encode(rows.plain(value), "", set()))
    except values.Unencodable:
        return rows.to_json(value)
