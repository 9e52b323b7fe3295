"""A project's cache settings, resolved outside a crawl."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinter
from scrapy.utils.spider import DefaultSpider

from crawlproj.cache import config
from crawlproj.cache.keys import Keys
from crawlproj.utils.settings import load_spider


class ProjectCache:
    def __init__(self, settings: Settings, spider: str | None = None) -> None:
        """With the name of a spider, its own settings apply too."""
        self.spider = spider
        spider_class = load_spider(get_spider_loader(settings), spider) if spider else DefaultSpider
        crawler = Crawler(spider_class, settings)
        crawler.addons.load_settings(crawler.settings)  # An add-on may bring a fingerprinter.
        cls = load_object(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        self.base_settings, self.settings = settings, crawler.settings
        fingerprinter, self.has_true_keys = build_from_crawler(cls, crawler), True
        try:
            fingerprinter.fingerprint(Request("http://example.invalid/"))
        except Exception:  # It needs a running crawl, as scrapy-poet's does. URLs still find pages.
            fingerprinter, self.has_true_keys = RequestFingerprinter(), False
        self.keys = Keys(fingerprinter, self.settings)
        self.rules = config.read_rules(self.settings)
