"""`scrapy fetch`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import fetch

from crawlproj.cli.tools import StoredCopy
from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(StoredCopy, fetch.Command):
    default_settings = fetch.Command.default_settings | TOOL_SETTINGS
