"""`scrapy parse`, kept out of the shared queue and the complete CSV."""

from scrapy.commands import parse

from crawlproj.utils.scrapy_internals import TOOL_SETTINGS


class Command(parse.Command):
    default_settings = parse.Command.default_settings | TOOL_SETTINGS
