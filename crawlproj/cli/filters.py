"""The options that choose entries, which are the same in every command."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import TypeVar

from crawlproj.cache.query.filters import (
    Filter,
    parse_host,
    parse_key,
    parse_pattern,
    parse_status,
)
from crawlproj.utils.times import parse_age

T = TypeVar("T")


def add_filter_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters").add_argument
    add(
        "--host",
        action="append",
        type=typed(parse_host),
        help="example.com or example.com:8080 (may repeat)",
    )
    add(
        "--url",
        type=typed(parse_pattern),
        metavar="PATTERN",
        help="a regular expression found in the URL",
    )
    add("--status", action="append", type=typed(parse_status), help="404 or 3xx (may repeat)")
    add(
        "--older-than", type=typed(parse_age), metavar="AGE", help="such as 90s, 30m, 12h, 7d or 2w"
    )
    add(
        "--newer-than",
        type=typed(parse_age),
        metavar="AGE",
        help="age counts from the last validation",
    )
    add("--method", help="such as POST")
    add(
        "--entry",
        dest="key",
        type=typed(parse_key),
        metavar="ID",
        help="one entry, by the id that `cache ls` shows",
    )
    add("--expired", action="store_const", const=True, help="only expired pages")
    add("--fresh", action="store_const", const=False, dest="expired", help="only fresh pages")


def filter_of(opts: argparse.Namespace) -> Filter:
    return Filter(**{field.name: getattr(opts, field.name, None) for field in fields(Filter)})


def typed(parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse hides the message of a plain ValueError."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
