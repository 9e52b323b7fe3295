"""Names the callback that takes a page, so that `reparse` can call it again."""

import json
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, Rule

from crawlproj.cache.entry import CallbackRecord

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


def record_of(
    key: bytes, spider: Spider, request: Request, status: int, run: float
) -> CallbackRecord:
    name = getattr(request.callback, "__name__", "?") if request.callback else ""
    needs = [k for k in map(str, request.meta) if k not in COMMON_META and not k.startswith("_")]
    if isinstance(spider, CrawlSpider) and name == "_callback" and _has_rule(request, spider):
        needs.remove("rule")
        name += f"#{_rule_name(spider.rules[request.meta['rule']])}"
    for key_name in _STATUS_META:
        if key_name in needs:
            handled = request.meta[key_name]
            codes = handled if isinstance(handled, Iterable) else [status] * bool(handled)
            needs[needs.index(key_name)] = f"{_HANDLES}{status if status in codes else ''}"
    if request.cb_kwargs:
        needs.append(CB_KWARGS)
    return CallbackRecord(key, spider.name, name, run, "\n".join(needs))


def callback_of(
    record: CallbackRecord, spider: Spider
) -> tuple[Callable[..., Any] | None, dict[str, Any]]:
    """The spider's method for `record`, or None if it has gone, and the meta that routes to it."""
    name, _, rule = record.callback.partition("#")
    meta: dict[str, Any] = {}
    if rule:
        names = [_rule_name(each) for each in getattr(spider, "rules", ())]
        if rule not in names:
            return None, {}
        meta["rule"] = names.index(rule)
    if _HANDLES in record.needs:
        meta["handle_httpstatus_list"] = list(
            map(int, re.findall(rf"{_HANDLES}(\d+)", record.needs))
        )
    # Scrapy gives a request with no callback to `_parse`, which CrawlSpider overrides.
    method = None if name.startswith("__") else getattr(spider, name or "_parse", None)
    return (method if callable(method) else None), meta


def _rule_name(rule: Rule) -> str:
    """By what it does, since its position changes when another rule is put before it."""
    name = getattr(rule.callback, "__name__", rule.callback or "")
    arguments = json.dumps(
        rule.cb_kwargs, skipkeys=True, default=lambda value: type(value).__name__
    )
    return f"{name}:{zlib.crc32(arguments.encode()):x}"


def _has_rule(request: Request, spider: CrawlSpider) -> bool:
    return request.meta.get("rule") in range(len(spider.rules))
