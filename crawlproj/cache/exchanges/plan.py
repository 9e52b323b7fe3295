"""Sums up how a spider was set up, to tell whether a run had the same arguments and rules."""

import re
import zlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule

from crawlproj.cache.keys.words import digest
from crawlproj.utils.arguments import lasting
from crawlproj.utils.origins import is_in_project, is_stock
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
    described = {n: _description(v) for n, v in vars(spider).items() if not n.startswith("_")}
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
    helpers = _helpers([*steering.values(), *named], values, spider)
    plan = [
        (name, _description(value))
        for name, value in sorted((helpers | plain | steering).items())
        if not is_secret(name, value if isinstance(value, str) else "") and name not in _NO_PART
    ]
    return f"{zlib.crc32(ascii([pair for pair in plan if pair[1] is not None]).encode()):08x}"


def _helpers(roots: list[Any], members: dict[str, object], spider: Spider) -> dict[str, object]:
    """All that the user's functions name in the project, but for callbacks."""
    found: dict[str, object] = {}
    functions = [each for each in roots if type(each) is FunctionType]
    for function in functions:  # The list grows.
        if is_stock(function) or not is_in_project(str(function.__module__), spider):
            continue
        for path, value in _named_by(function, members, spider):
            if path not in found and not _takes_a_page(value):
                found[path] = value
                functions += [value] if type(value) is FunctionType else []
    return found


def _named_by(
    function: FunctionType, members: dict[str, object], spider: Spider
) -> Iterator[tuple[str, Any]]:
    """In the spider, in its own module, and in the project's modules and classes that it names."""
    names = [name for name in _names_in(function.__code__) if not name.startswith("__")]
    scopes: dict[str, Mapping[str, Any]] = {"": members, function.__module__: function.__globals__}
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if type(value) is ModuleType and is_in_project(value.__name__, spider):
            scopes[value.__name__] = vars(value)
        elif issubclass(type(value), type) and is_in_project(value.__module__, spider):
            scopes[f"{value.__module__}.{value.__name__}"] = vars(value)
    for owner, scope in scopes.items():
        for name in filter(scope.__contains__, names):
            value = scope[name]
            if not is_secret(name, value if type(value) is str else ""):
                is_wrapped = type(value) in (staticmethod, classmethod)
                yield f"{owner}.{name}", value.__func__ if is_wrapped else value


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _takes_a_page(value: object) -> bool:
    return type(value) is FunctionType and "response" in value.__code__.co_varnames[:2]


def _description(value: object) -> object:
    """None for a value that holds itself, or whose attributes raise."""
    try:
        return _described(value)
    except Exception:
        return None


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
