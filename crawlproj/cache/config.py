"""Reads settings, and names the one that is wrong."""

import math
import os
import re
from pathlib import Path
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.project import data_path

from crawlproj.cache.errors import SetupError
from crawlproj.cache.policy import Rules

DEFAULT_FILE = "cache.sqlite"
# For a value that is derived from the user's. At their own priority it would be overwritten, since
# Scrapy applies the process's settings to a crawler once more as it starts.
FINAL_PRIORITY = SETTINGS_PRIORITIES["cmdline"] + 1


def server_url(settings: BaseSettings, name: str) -> str:
    """A `*_URL` setting: `-s` wins over the environment, which wins over settings.py."""
    from_environment = os.environ.get(f"CRAWLPROJ_{name}")
    if from_environment and (settings.getpriority(name) or 0) < SETTINGS_PRIORITIES["cmdline"]:
        return from_environment.strip()
    return str(settings.get(name) or "").strip()


def number(settings: BaseSettings, name: str, default: float = 0) -> float:
    value = settings.get(name)
    return default if value is None else non_negative(value, name)


def non_negative(value: Any, name: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not 0 <= result < math.inf:
        raise SetupError(f"{name} must be a number, 0 or more, not {value!r}")
    return result


def flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    try:
        return settings.getbool(name, default)
    except ValueError:
        raise SetupError(f"{name} must be True or False, not {settings[name]!r}") from None


def pattern(source: str, name: str) -> re.Pattern[str]:
    try:
        return re.compile(source)
    except (re.error, TypeError) as error:
        raise SetupError(f"{name}: {source!r} is not a regular expression: {error}") from None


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
    name = "HTTPCACHE_EXPIRATION_PATTERNS"
    return Rules(
        expiration=number(settings, "HTTPCACHE_EXPIRATION_SECS"),
        patterns=tuple(
            (pattern(source, name), non_negative(seconds, f"{name}[{source!r}]"))
            for source, seconds in expiration_patterns(settings).items()
        ),
        retention=number(settings, "HTTPCACHE_RETENTION_SECS"),
        max_bytes=int(number(settings, "HTTPCACHE_MAX_BYTES")),
        bans=_ban_patterns(settings),
        offline=flag(settings, "HTTPCACHE_IGNORE_MISSING"),
        refresh=flag(settings, "HTTPCACHE_REFRESH"),
    )


def _ban_patterns(settings: BaseSettings) -> tuple[re.Pattern[bytes], ...]:
    try:
        sources = [getattr(p, "pattern", p) for p in settings.getlist("HTTPCACHE_BAN_PATTERNS")]
        return tuple(re.compile(s.encode() if isinstance(s, str) else s) for s in sources if s)
    except (re.error, TypeError, ValueError) as error:
        source = getattr(error, "pattern", settings["HTTPCACHE_BAN_PATTERNS"])
        raise SetupError(
            f"HTTPCACHE_BAN_PATTERNS: {source!r} is not a regular expression: {error}"
        ) from None
