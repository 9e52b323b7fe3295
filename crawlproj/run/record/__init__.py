"""The record of runs: what a crawl stages, and the verdict that puts it on record."""

from scrapy.settings import BaseSettings

from crawlproj.utils.scrapy_internals import is_tool
from crawlproj.utils.settings import read_as_of, read_flag

OFF_RECORD = "_RUN_OFF_RECORD"


def is_recorded(settings: BaseSettings) -> bool:
    """A look at the past or at one page says nothing about the site today."""
    return not (settings[OFF_RECORD] or is_tool(settings) or read_as_of(settings) is not None)


def holds_output(settings: BaseSettings) -> bool:
    return read_flag(settings, "RUN_HOLD_OUTPUT") and is_recorded(settings)
