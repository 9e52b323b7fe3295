"""`scrapy view`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import view

from crawlproj.cli.tools import StoredCopy
from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(StoredCopy, view.Command):
    default_settings = view.Command.default_settings | TOOL_SETTINGS
