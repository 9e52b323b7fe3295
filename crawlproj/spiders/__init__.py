"""The spiders: link rules here, and parsing in `crawlproj.parsing`."""

from crawlproj.spiders.base import BaseSpider

__all__ = ["BaseSpider"]
