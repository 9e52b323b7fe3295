"""`scrapy shell`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import shell

from crawlproj.cli.tools import StoredCopy
from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(StoredCopy, shell.Command):
    default_settings = shell.Command.default_settings | TOOL_SETTINGS
