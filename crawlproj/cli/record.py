"""The options that the commands on the record of runs share."""

import argparse
import warnings
from contextlib import suppress

from scrapy.settings import Settings

from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.settings import with_own_settings, with_tolerant_loader


def settings_for(settings: Settings, spider: str | None) -> Settings:
    """With the spider's own OUTPUT_DIR. The record needs no spider code, so that may be broken."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return with_own_settings(with_tolerant_loader(settings), spider)
    return settings


def given_arguments(opts: argparse.Namespace) -> dict[str, str] | None:
    if not opts.arguments:
        return None
    if not all("=" in pair for pair in opts.arguments):
        raise SetupError("Write -a as NAME=VALUE")
    return without_secrets(dict(pair.split("=", 1) for pair in opts.arguments))


def check_table(table: str | None, known: list[str], spider: str) -> str | None:
    """Return its name on record. The main table goes by the spider's name."""
    if table is None or table in known:
        return table
    if table == spider and "" in known:
        return ""
    names = ", ".join(name or spider for name in dict.fromkeys(known))
    raise SetupError(f"These runs of {spider} have no table {table!r}. They have: {names}")
