"""Sums up how a spider was set up, to tell whether a run had the same arguments and rules."""

import re
import zlib
from collections.abc import Mapping
from types import CodeType, FunctionType

from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule

from crawlproj.cache.keys.words import digest
from crawlproj.utils.arguments import lasting
from crawlproj.utils.origins import is_stock
from crawlproj.utils.secrets import HIDDEN, is_secret, without_secrets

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
_NO_PART = ("arguments", "independent_pages", "is_built_in")  # Each argument is an attribute too.


def hashed_arguments(arguments: Mapping[str, object]) -> dict[str, str]:
    """Without the secrets, so that a new password makes no other crawl of it."""
    shown = lasting(without_secrets(arguments), ())
    return {name: digest(text.rstrip("/")) for name, text in shown.items() if text != HIDDEN}


def hashed_attributes(spider: Spider) -> dict[str, str]:
    """Scrapy keeps no list of a spider's arguments, and makes attributes of them."""
    described = {n: _described(v) for n, v in vars(spider).items() if not n.startswith("_")}
    return hashed_arguments({name: v for name, v in described.items() if v is not None})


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
    steering = {name: v for name, v in values.items() if name in _STEERING or name in named}
    plain = {name: v for name, v in values.items() if not (callable(v) or name.startswith("_"))}
    helpers = _helpers([*steering.values(), *named], values, type(spider))
    plan = [
        (name, _described(value))
        for name, value in sorted((helpers | plain | steering).items())
        if not is_secret(name, value if isinstance(value, str) else "") and name not in _NO_PART
    ]
    return f"{zlib.crc32(ascii([pair for pair in plan if pair[1] is not None]).encode()):08x}"


def _helpers(functions: list[object], members: dict[str, object], cls: type) -> dict[str, object]:
    """All that the user's functions name in their spider or module, but for callbacks."""
    found: dict[str, object] = {}
    package = cls.__module__.partition(".")[0]
    for function in functions:  # The list grows.
        if not isinstance(function, FunctionType) or is_stock(function):
            continue
        if str(function.__module__).partition(".")[0] != package:
            continue
        for name in _names_in(function.__code__):
            value = members.get(name, function.__globals__.get(name))
            value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
            if name not in found and not name.startswith("__") and not _takes_a_page(value):
                found[name] = value
                functions.append(value)
    return found


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _takes_a_page(value: object) -> bool:
    return isinstance(value, FunctionType) and "response" in value.__code__.co_varnames[:2]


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
