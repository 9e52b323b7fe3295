"""The options that choose entries, which are the same in every command."""

import argparse
import math
import re
import time
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.stores.base import Store

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_OPTIONS = ("host", "url", "status", "older_than", "newer_than", "expired")


def add_filter_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters").add_argument
    add("--host", action="append", type=_host, help="example.com or example.com:8080 (may repeat)")
    add("--url", type=_pattern, metavar="PATTERN", help="a regular expression found in the URL")
    add("--status", action="append", type=_status, help="404 or 3xx (may repeat)")
    add("--older-than", type=_age, metavar="AGE", help="such as 90s, 30m, 12h, 7d or 2w")
    add("--newer-than", type=_age, metavar="AGE", help="age counts from the last validation")
    add("--expired", action="store_const", const=True, help="only expired pages")
    add("--fresh", action="store_const", const=False, dest="expired", help="only fresh pages")


def has_filters(opts: argparse.Namespace) -> bool:
    return any(getattr(opts, name, None) is not None for name in _OPTIONS)


class Filter:
    def __init__(self, opts: argparse.Namespace, rules: policy.Rules) -> None:
        self._opts, self._rules = opts, rules
        self.now = time.time()
        self.is_set = has_filters(opts)

    async def scan(self, store: Store) -> AsyncIterator[Info]:
        async for info in store.scan():
            if self.matches(info):
                yield info

    def is_expired(self, page: Info | Entry) -> bool:
        return policy.is_expired(self._rules, page.url, page.validated, self.now)

    def matches(self, page: Info | Entry) -> bool:
        if not self.is_set:
            return True
        opts, age = self._opts, self.now - page.validated
        return (
            (not opts.host or is_on(page.url, opts.host))
            and (not opts.url or bool(opts.url.search(page.url)))
            and (not opts.status or any(page.status in codes for codes in opts.status))
            and (opts.older_than is None or age > opts.older_than)
            and (opts.newer_than is None or age < opts.newer_than)
            and (opts.expired is None or self.is_expired(page) == opts.expired)
        )


def host_of(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2].lower()
    except ValueError:
        return ""


def is_on(url: str, hosts: list[str]) -> bool:
    host = host_of(url)
    return host in hosts or re.sub(r":\d+$", "", host) in hosts


def _host(text: str) -> str:
    host = host_of(text if "://" in text else f"//{text}")
    if not host:
        raise argparse.ArgumentTypeError(f"{text!r} is not a host")
    return host if host.isascii() else host.encode("idna").decode()


def _pattern(text: str) -> re.Pattern[str]:
    if not text:  # An unset shell variable must not make `rm` match everything.
        raise argparse.ArgumentTypeError("the pattern is empty")
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _status(text: str) -> range:
    if not re.fullmatch(r"[1-9](\d\d|xx)", text := text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a status such as 404 or 3xx")
    return range(int(text.replace("x", "0")), int(text.replace("x", "9")) + 1)


def _age(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", text.strip())
    if not match or match[2] not in _UNITS or float(match[1]) == math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90s, 30m, 12h, 7d or 2w")
    return float(match[1]) * _UNITS[match[2]]
