"""`scrapy parse`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import parse

from crawlproj.cli.tools import StoredCopy
from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(StoredCopy, parse.Command):
    default_settings = parse.Command.default_settings | TOOL_SETTINGS
