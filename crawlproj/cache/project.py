"""A project's cache settings, resolved outside a crawl."""

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.spider import DefaultSpider

from crawlproj.cache import config
from crawlproj.cache.keys import Keys


class ProjectCache:
    def __init__(self, settings: Settings, spider: type[Spider] = DefaultSpider) -> None:
        crawler = Crawler(spider, settings)
        crawler.addons.load_settings(crawler.settings)  # An add-on may bring a fingerprinter.
        fingerprinter = load_object(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        self.base_settings, self.settings = settings, crawler.settings
        self.keys = Keys(build_from_crawler(fingerprinter, crawler), self.settings)
        self.rules = config.read_rules(self.settings)
