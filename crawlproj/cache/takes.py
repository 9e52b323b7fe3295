"""Names the callback that takes a page, so that `reparse` can call it again."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider

from crawlproj.cache.entry import Take

CB_KWARGS = "cb_kwargs"
_STATUS_META = ("handle_httpstatus_list", "handle_httpstatus_all")
_HANDLES = "handles="
# Set by Scrapy or by us on most requests, so not worth a record for each page.
COMMON_META = frozenset(
    [
        "cache_timestamp",
        "depth",
        "download_latency",
        "download_slot",
        "download_timeout",
        "is_start_request",
        "link_text",
        "redirect_reasons",
        "redirect_times",
        "redirect_ttl",
        "redirect_urls",
        "retry_times",
    ]
)


def take_of(key: bytes, spider: Spider, request: Request, status: int, run: float) -> Take:
    name = getattr(request.callback, "__name__", "?") if request.callback else ""
    needs = [k for k in map(str, request.meta) if k not in COMMON_META and not k.startswith("_")]
    if isinstance(spider, CrawlSpider) and name == "_callback" and "rule" in needs:
        needs.remove("rule")
        name += f"#{request.meta['rule']}"
    for key_name in _STATUS_META:
        if key_name in needs:
            handled = request.meta[key_name]
            codes = handled if isinstance(handled, Iterable) else [status] * bool(handled)
            needs[needs.index(key_name)] = f"{_HANDLES}{status if status in codes else ''}"
    if request.cb_kwargs:
        needs.append(CB_KWARGS)
    return Take(key, spider.name, name, run, "\n".join(needs))


def callback_of(take: Take, spider: Spider) -> tuple[Callable[..., Any] | None, dict[str, Any]]:
    """The spider's method for `take`, or None if it has gone, and the meta that routes to it."""
    name, _, rule = take.callback.partition("#")
    meta: dict[str, Any] = {}
    if rule.isdecimal():
        meta["rule"] = int(rule)
        if int(rule) >= len(getattr(spider, "rules", ())):
            return None, {}
    if _HANDLES in take.needs:
        meta["handle_httpstatus_list"] = list(map(int, re.findall(rf"{_HANDLES}(\d+)", take.needs)))
    # Scrapy gives a request with no callback to `_parse`, which CrawlSpider overrides.
    method = None if name.startswith("__") else getattr(spider, name or "_parse", None)
    return (method if callable(method) else None), meta
