"""What the making of a fixture and its replay both watch: which page led to what."""

import json
from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.run.rows import plain
from crawlproj.run.tables.layout import layout_of
from crawlproj.run.tables.values import valid_json, without

PAGE = "_fixture_page"  # A meta key: the number of a request's parent and, once answered, its own.


class ParentMiddleware:
    """A spider middleware, on the engine's side of all others."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls()

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        async for value in result:
            if isinstance(value, Request):
                value.meta[PAGE] = page_of(response)
            yield value


def page_of(source: object) -> int:
    """For a request, a response or a failure."""
    request = getattr(source, "request", source)
    return int(request.meta.get(PAGE, 0)) if isinstance(request, Request) else 0


def described_item(crawler: Crawler, item: Any) -> dict[str, Any]:
    """As rows.json has it, without its page. Volatile fields are left out."""
    layout = layout_of(crawler)
    placed = layout.place(item)
    row = json.loads(valid_json(without(plain(placed.row), layout.volatile)))
    key = {} if placed.key is None else {"key": str(placed.key)}
    return {"class": type(item).__name__, **key, "row": row}
