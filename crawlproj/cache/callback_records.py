"""Names the callback that takes a page, so that `reparse` can call it again."""

import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, Rule

from crawlproj.cache.entry import CallbackRecord
from crawlproj.utils.scrapy_internals import is_start_request, is_yielded

_CB_KWARGS = "cb_kwargs"
_ERRBACK = "an errback"
_INLINE = "a download inside a callback"
_START = "start="
_HANDLES = "handles="
_STATUS_META = ("handle_httpstatus_list", "handle_httpstatus_all")
_KEPT_META = ("depth", "link_text")
_LONGEST_VALUE = 1000
# Set by Scrapy or by us, so not the request's own data.
_COMMON_META = frozenset(
    [
        *_KEPT_META,
        "cache_timestamp",
        "download_latency",
        "download_slot",
        "download_timeout",
        "is_start_request",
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
    name, meta = (
        getattr(request.callback, "__name__", "?") if request.callback else "",
        request.meta,
    )
    needs = [k for k in map(str, meta) if k not in _COMMON_META and not k.startswith("_")]
    if rule := _rule_of(request, spider):
        needs.remove("rule")
        name += f"#{_rule_name(rule)}"
    for key_name in _STATUS_META:
        if key_name in needs:
            handled = meta[key_name]
            codes = handled if isinstance(handled, Iterable) else [status] * bool(handled)
            needs[needs.index(key_name)] = f"{_HANDLES}{status if status in codes else ''}"
    for kept in _KEPT_META:
        if kept in meta:
            value = json.dumps(meta[kept], default=str)
            needs.append(f"{kept}={value}" if len(value) <= _LONGEST_VALUE else kept)
    if is_start_request(request):
        needs.append(_START)
    if request.cb_kwargs:
        needs.append(_CB_KWARGS)
    if status >= 300 and has_errback(request, spider):
        needs.append(_ERRBACK)
    if not is_yielded(request):
        needs.append(_INLINE)
    return CallbackRecord(key, spider.name, name, run, "\n".join(needs))


def is_start(record: CallbackRecord) -> bool:
    return _START in record.needs.split("\n")


def own_data(record: CallbackRecord) -> str:
    """Something that the request had and that is not stored, if there is any."""
    for need in record.needs.split("\n"):
        if need and "=" not in need and not need.startswith(("cache_", "dont_")):
            return need if need in (_CB_KWARGS, _ERRBACK, _INLINE) else f"meta[{need!r}]"
    return ""


def has_errback(request: Request, spider: Spider) -> bool:
    rule = _rule_of(request, spider)
    return bool(rule.errback if rule else request.errback)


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
    for need in record.needs.split("\n"):
        key, equals, value = need.partition("=")
        with suppress(ValueError):
            if key + equals == _HANDLES:
                handled = meta.setdefault("handle_httpstatus_list", [])
                handled += [int(value)] if value else []
            elif key in _KEPT_META:
                meta[key] = json.loads(value)
            elif need == _START:
                meta["is_start_request"] = True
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


def _rule_of(request: Request, spider: Spider) -> Rule | None:
    if not isinstance(spider, CrawlSpider) or request.meta.get("rule") not in range(
        len(spider.rules)
    ):
        return None
    is_by_rule = getattr(request.callback, "__name__", "") == "_callback"
    return spider.rules[request.meta["rule"]] if is_by_rule else None
