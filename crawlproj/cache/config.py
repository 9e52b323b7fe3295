"""Reads the cache's settings."""

import re
from pathlib import Path
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.project import data_path

from crawlproj.cache.policy import Rules
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import (
    in_seconds,
    read_as_of,
    read_flag,
    read_number,
    read_pattern,
    server_url,
)

DEFAULT_FILE = "cache.sqlite"


def cache_dir(settings: BaseSettings) -> Path:
    try:
        return Path(data_path(settings["HTTPCACHE_DIR"]))
    except NotConfigured:  # A settings module, but no scrapy.cfg.
        return Path(".scrapy", settings["HTTPCACHE_DIR"])
    except OSError as error:
        raise SetupError(f"Can't create the cache folder: {error}") from None


def cache_url(settings: BaseSettings) -> str:
    if url := server_url(settings, "HTTPCACHE_URL"):
        return url
    return (
        (cache_dir(settings) / DEFAULT_FILE).absolute().as_uri().replace("file://", "sqlite:///", 1)
    )


def expiration_patterns(settings: BaseSettings) -> dict[str, Any]:
    try:
        return settings.getdict("HTTPCACHE_EXPIRATION_PATTERNS")
    except (TypeError, ValueError):
        raise SetupError(
            'HTTPCACHE_EXPIRATION_PATTERNS must map patterns to seconds, as in {"/list/": 3600}'
        ) from None


def read_rules(settings: BaseSettings) -> Rules:
    name, as_of = "HTTPCACHE_EXPIRATION_PATTERNS", read_as_of(settings)
    return Rules(
        expiration=read_number(settings, "HTTPCACHE_EXPIRATION_SECS"),
        patterns=tuple(
            (read_pattern(source, name), in_seconds(seconds, f"{name}[{source!r}]"))
            for source, seconds in expiration_patterns(settings).items()
        ),
        retention=read_number(settings, "HTTPCACHE_RETENTION_SECS"),
        history=read_flag(settings, "HTTPCACHE_HISTORY", True),
        history_secs=read_number(settings, "HTTPCACHE_HISTORY_SECS"),
        as_of=as_of,
        max_bytes=int(read_number(settings, "HTTPCACHE_MAX_BYTES")),
        bans=_ban_patterns(settings),
        read_only=_read_only_patterns(settings),
        offline=as_of is not None or read_flag(settings, "HTTPCACHE_IGNORE_MISSING"),
        refresh=read_flag(settings, "HTTPCACHE_REFRESH"),
        incremental=read_flag(settings, "HTTPCACHE_INCREMENTAL"),
    )


def _read_only_patterns(settings: BaseSettings) -> tuple[re.Pattern[str], ...]:
    name = "HTTPCACHE_READ_ONLY_PATTERNS"
    try:
        sources = settings.getlist(name)
    except TypeError:
        raise SetupError(f"{name} must be a list of patterns, not {settings[name]!r}") from None
    return tuple(read_pattern(source, name) for source in sources if source)


def _ban_patterns(settings: BaseSettings) -> tuple[re.Pattern[bytes], ...]:
    try:
        sources = [getattr(p, "pattern", p) for p in settings.getlist("HTTPCACHE_BAN_PATTERNS")]
        return tuple(re.compile(s.encode() if isinstance(s, str) else s) for s in sources if s)
    except (re.error, TypeError, ValueError) as error:
        source = getattr(error, "pattern", settings["HTTPCACHE_BAN_PATTERNS"])
        raise SetupError(
            f"HTTPCACHE_BAN_PATTERNS: {source!r} is not a regular expression: {error}"
        ) from None
