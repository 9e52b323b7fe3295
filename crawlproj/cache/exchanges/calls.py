"""Names the callback that takes a page, so that `reparse` can call it again."""

import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, Rule

from crawlproj.cache.exchanges.records import Call
from crawlproj.utils.scrapy_internals import is_start_request, is_yielded

CB_KWARGS, ERRBACK, INLINE = "cb_kwargs", "an errback", "a download inside a callback"
NO_CALL = Call("", {}, "")
HANDLED = "handle_httpstatus_list"
_STATUS_META = (HANDLED, "handle_httpstatus_all")
KEPT_META = ("depth", "link_text")
_LONGEST_VALUE = 1000
# Set by Scrapy or by us, so not the request's own data.
_COMMON_META = frozenset(
    [
        *KEPT_META,
        *_STATUS_META,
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


def call_of(request: Request, spider: Spider, status: int = 200) -> Call:
    meta, is_by_rule = request.meta, _rule_of(request, spider) is not None
    own = [key for key in map(str, meta) if key not in _COMMON_META and not is_our_meta(key)]
    if is_by_rule:
        own.remove("rule")
    kept: dict[str, Any] = {}
    for key in KEPT_META:
        if isinstance(meta.get(key), int | str) and len(str(meta[key])) <= _LONGEST_VALUE:
            kept[key] = meta[key]
        elif key in meta:
            own.append(key)
    if any(key in meta for key in _STATUS_META):
        kept[HANDLED] = [status] if any(_handles(meta.get(k), status) for k in _STATUS_META) else []
    if is_start_request(request):
        kept["is_start_request"] = True
    if own:
        own_data = f"meta[{own[0]!r}]"
    elif request.cb_kwargs:
        own_data = CB_KWARGS
    elif status >= 300 and has_errback(request, spider):
        own_data = ERRBACK
    else:
        own_data = "" if is_yielded(request) else INLINE
    return Call(callback_name(request, spider), kept, own_data)


def own_data_of(call: Call, method: str, has_traits: bool) -> str:
    """What a request had that its URL and its callback don't tell, if anything."""
    if method != "GET":
        return f"the method {method}"
    return call.own_data or ("headers or a session of its own" if has_traits else "")


def callback_name(request: Request, spider: Spider) -> str:
    name = getattr(request.callback, "__name__", "?") if request.callback else ""
    rule = _rule_of(request, spider)
    return f"{name}#{_rule_name(rule)}" if rule else name


def is_our_meta(key: str) -> bool:
    """Whether a meta key is for a middleware, and holds no data for a callback."""
    return key.startswith(("_", "cache_", "dont_"))


def has_errback(request: Request, spider: Spider) -> bool:
    rule = _rule_of(request, spider)
    return bool(rule.errback if rule else request.errback)


def callback_of(call: Call, spider: Spider) -> tuple[Callable[..., Any] | None, dict[str, Any]]:
    """The spider's method for `call`, or None if it has gone, and the meta that routes to it."""
    name, _, rule = call.callback.partition("#")
    meta = {
        key: call.meta[key] for key in (*KEPT_META, HANDLED, "is_start_request") if key in call.meta
    }
    if rule:
        names = [_rule_name(each) for each in getattr(spider, "rules", ())]
        if rule not in names:
            return None, {}
        meta["rule"] = names.index(rule)
    # Scrapy gives a request with no callback to `_parse`, which CrawlSpider overrides.
    method = None if name.startswith("__") else getattr(spider, name or "_parse", None)
    return (method if callable(method) else None), meta


def _handles(handled: object, status: int) -> bool:
    return status in handled if isinstance(handled, Iterable) else bool(handled)


def _rule_name(rule: Rule) -> str:
    """By what it does, since its position changes when another rule is put before it."""
    name = getattr(rule.callback, "__name__", rule.callback or "")
    arguments = json.dumps(
        rule.cb_kwargs, skipkeys=True, default=lambda value: type(value).__name__
    )
    return f"{name}:{zlib.crc32(arguments.encode()):x}"


def _rule_of(request: Request, spider: Spider) -> Rule | None:
    rules = spider.rules if isinstance(spider, CrawlSpider) else ()
    if request.meta.get("rule") not in range(len(rules)):
        return None
    is_by_rule = getattr(request.callback, "__name__", "") == "_callback"
    return rules[request.meta["rule"]] if is_by_rule else None
