"""A project's cache settings, resolved outside a crawl."""

from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.spider import DefaultSpider

from crawlproj.cache import config
from crawlproj.cache.keys import Keys
from crawlproj.utils.settings import load_spider


class ProjectCache:
    def __init__(self, settings: Settings, spider: str | None = None) -> None:
        """With the name of a spider, its own settings apply too."""
        self.spider = spider
        cls = load_spider(get_spider_loader(settings), spider) if spider else DefaultSpider
        crawler = Crawler(cls, settings)
        crawler.addons.load_settings(crawler.settings)  # An add-on may bring a fingerprinter.
        fingerprinter = load_object(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        self.base_settings, self.settings = settings, crawler.settings
        self.keys = Keys(build_from_crawler(fingerprinter, crawler), self.settings)
        self.rules = config.read_rules(self.settings)
