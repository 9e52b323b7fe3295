"""Real crawlers in the tests' own process, on asyncio alone, since a reactor runs only once."""

from scrapy.core.engine import ExecutionEngine
from scrapy.utils.test import get_crawler


def idle_crawler(settings):
    """It has an engine that is never started. Call this with an event loop running."""
    crawler = get_crawler(settings_dict=settings)
    crawler.spider = crawler.spidercls.from_crawler(crawler)
    crawler.engine = ExecutionEngine(crawler, lambda spider: None)
    return crawler
