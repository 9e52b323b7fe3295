"""Chooses entries. The parsers take what people type, and raise ValueError with the cause."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry, Info


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A page must pass every field that is set."""

    host: Sequence[str] | None = None
    url: re.Pattern[str] | None = None
    status: Sequence[range] | None = None
    older_than: float | None = None
    newer_than: float | None = None
    expired: bool | None = None
    method: str | None = None
    key: str | None = None  # The end of a key, in hex.

    @property
    def is_set(self) -> bool:
        return self != EVERYTHING

    def for_any_version(self) -> "Filter":
        """Only the conditions that all versions of a page meet or fail together."""
        return Filter(host=self.host, url=self.url, method=self.method, key=self.key)

    def matches(self, page: Info | Entry, rules: policy.Rules, now: float) -> bool:
        age = now - page.validated
        return (
            (not self.host or is_on(page.url, self.host))
            and (not self.method or page.method == self.method.upper())
            and (not self.key or (isinstance(page, Info) and page.key.hex().endswith(self.key)))
            and (not self.url or bool(self.url.search(page.url)))
            and (not self.status or any(page.status in codes for codes in self.status))
            and (self.older_than is None or age > self.older_than)
            and (self.newer_than is None or age < self.newer_than)
            and (
                self.expired is None
                or policy.is_expired(rules, page.url, page.validated, now) == self.expired
            )
        )


EVERYTHING = Filter()


def host_of(url: str) -> str:
    try:  # `urlsplit` remembers its last answers, which helps only without the path.
        return urlsplit("/".join(url.split("/", 3)[:3])).netloc.rpartition("@")[2].lower()
    except ValueError:
        return ""


def is_on(url: str, hosts: Sequence[str]) -> bool:
    host = host_of(url)
    return host in hosts or re.sub(r":\d+$", "", host) in hosts


def parse_host(text: str) -> str:
    host = host_of(text if "://" in text else f"//{text}")
    if not host:
        raise ValueError(f"{text!r} is not a host")
    return host if host.isascii() else host.encode("idna").decode()


def parse_pattern(text: str) -> re.Pattern[str]:
    if not text:  # An unset shell variable must not make `rm` match everything.
        raise ValueError("the pattern is empty")
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def parse_status(text: str) -> range:
    if not re.fullmatch(r"[1-9](\d\d|xx)", text := text.lower()):
        raise ValueError(f"{text!r} is not a status such as 404 or 3xx")
    return range(int(text.replace("x", "0")), int(text.replace("x", "9")) + 1)


def parse_key(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{6,40}", text := text.strip("[]").lower()):
        raise ValueError(f"{text!r} is not an entry's id as `cache ls` shows it")
    return text
