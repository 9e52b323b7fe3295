"""`scrapy shell`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import shell

from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(shell.Command):
    default_settings = shell.Command.default_settings | TOOL_SETTINGS
