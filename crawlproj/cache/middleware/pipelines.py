"""Runs the item pipelines, and notes which of them change items. A dry run needs only those."""

import asyncio
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from itemadapter import ItemAdapter
from scrapy.exceptions import DropItem
from scrapy.pipelines import ItemPipelineManager

from crawlproj.cache.middleware.downloader import CacheMiddleware
from crawlproj.utils import clock
from crawlproj.utils.pipelines import (
    Method,
    declared_outputs,
    is_ours,
    method_of,
    output_classes,
    path_of,
)
from crawlproj.utils.settings import RECORDED_OUTPUTS
from crawlproj.utils.text import describe_bug

CLOSE_ERROR = "pipelines/close_error"  # A stat.


class Pipelines(ItemPipelineManager):
    """In a replay, it also gives the output pipelines the real time."""

    async def open_spider_async(self) -> None:
        await asyncio.gather(*(call() for call in self._calls("open_spider", self.middlewares)))

    async def process_item_async(self, item: Any) -> Any:
        for call in self._item_calls:
            item = await call(item)
        return item

    async def close_spider_async(self) -> None:
        calls = self._calls("close_spider", reversed(self.middlewares))
        try:
            await asyncio.gather(*(call() for call in calls))
        except Exception as error:  # Scrapy only logs it.
            assert self.crawler
            self.crawler.stats.set_value(CLOSE_ERROR, describe_bug(error))
            raise

    @cached_property
    def _item_calls(self) -> list[Method]:
        return self._calls("process_item", self.middlewares)

    def _calls(self, name: str, pipelines: Iterable[Any]) -> list[Method]:
        assert self.crawler
        calls = []
        for pipeline in pipelines:
            if call := method_of(pipeline, name, self.crawler.spider):
                cls = type(pipeline)
                if clock.is_set_back() and self._is_output(cls):
                    call = partial(clock.in_the_present, call)
                elif name == "process_item" and self._changes is not None and not is_ours(cls):
                    call = partial(_watched, call, path_of(cls), self._changes)
                calls.append(call)
        return calls

    def _is_output(self, cls: type) -> bool:
        assert self.crawler
        declared = declared_outputs(self.crawler.settings)
        if declared is None:
            return is_ours(cls) or path_of(cls) in self.crawler.settings.getlist(RECORDED_OUTPUTS)
        return is_ours(cls) or cls in output_classes(declared)

    @cached_property
    def _changes(self) -> dict[str, bool] | None:
        """Where to note them, unless the project declares its outputs or nothing is recorded."""
        assert self.crawler
        cache = self.crawler.get_downloader_middleware(CacheMiddleware)
        if not cache or not cache.recorder or declared_outputs(self.crawler.settings) is not None:
            return None
        return cache.recorder.part.pipelines


async def _watched(call: Method, path: str, changes: dict[str, bool], item: Any) -> Any:
    if changes.get(path):
        return await call(item)
    before = _snapshot(item)
    try:
        item = await call(item)
    except DropItem:
        changes[path] = True
        raise
    changes[path] = changes.get(path) or before is None or _snapshot(item) != before
    return item


def _snapshot(item: Any) -> str | None:
    """None for something that is no item, or whose values can't be shown."""
    try:
        return repr((type(item), item if type(item) is dict else dict(ItemAdapter(item))))
    except Exception:
        return None
