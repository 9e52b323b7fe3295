"""`scrapy fetch`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import fetch

from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(fetch.Command):
    default_settings = fetch.Command.default_settings | TOOL_SETTINGS
