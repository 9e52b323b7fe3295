"""Notes that a crawl has finished, and that its callback records tell all that its spider got."""

import json
import re
import zlib
from contextlib import suppress
from types import CodeType
from typing import NamedTuple, Self

from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule

from crawlproj.cache.entry import CallbackRecord
from crawlproj.utils.secrets import is_secret

# The methods, ours and Scrapy's, that decide where a crawl goes and are no callbacks.
_STEERING = (
    "start",
    "read_start_urls",
    "request",
    "links",
    "wants",
    "wants_listed",
    "refuses_redirect",
)


class Finish(NamedTuple):
    """It is stored as a callback record of the crawl's first page."""

    plan: str
    run: float
    pages: int  # How often a callback was given one.
    depth_limit: int

    def record(self, key: bytes, spider: str) -> CallbackRecord:
        return CallbackRecord(key, label_of(spider), self.plan, self.run, json.dumps(self[2:]))

    @classmethod
    def of(cls, record: CallbackRecord) -> Self | None:
        with suppress(ValueError, TypeError):
            return cls(record.callback, record.run, *map(int, json.loads(record.needs)))
        return None


def label_of(spider: str) -> str:
    return f"{spider} (finished)"


def spider_of(record: CallbackRecord) -> str:
    return record.spider.removesuffix(label_of(""))


def plan_of(spider: Spider) -> str:
    """Changes with a spider's arguments and link rules, and not with its parsing code."""
    values: dict[str, object] = {}
    for owner in (*reversed(type(spider).__mro__), spider):
        values |= vars(owner)
    named = [
        getattr(rule, role)
        for rule in getattr(spider, "rules", ())
        if isinstance(rule, Rule)
        for role in ("process_links", "process_request")
    ]
    plan = [
        (name, _described(value))
        for name, value in sorted(values.items())
        if (name in _STEERING or name in named or not (callable(value) or name.startswith("_")))
        and not is_secret(name, value if isinstance(value, str) else "")
        and name != "arguments"  # Our spiders keep them as attributes too.
    ]
    return f"{zlib.crc32(ascii([pair for pair in plan if pair[1] is not None]).encode()):08x}"


def _described(value: object) -> object:
    """The same in every process. None for what has no such description."""
    match value:
        case str() | bytes() | int() | float():
            return value
        case re.Pattern():
            return value.pattern
        case list() | tuple():
            return [_described(each) for each in value]
        case dict():
            return sorted(ascii(_described(pair)) for pair in value.items())
        case set() | frozenset():
            return sorted(ascii(_described(each)) for each in value)
        case CodeType():
            return value.co_code, value.co_names, _described(value.co_consts)
        case Rule():
            return _described(
                [value.link_extractor, value.follow, value.process_links, value.process_request]
            )
        case LinkExtractor():
            return _described(sorted(vars(value).items()))
    code = getattr(value, "__code__", None)
    return _described(code) if isinstance(code, CodeType) else None
