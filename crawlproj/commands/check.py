"""`scrapy check`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import check

from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(check.Command):
    default_settings = check.Command.default_settings | TOOL_SETTINGS
