"""A crawl of a whole site in plain Scrapy, which uses nothing of this project."""

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class Plain(CrawlSpider):
    name = "plain"
    rules = [Rule(LinkExtractor(allow=r"^http://127\."), "page", follow=True)]

    async def start(self):
        self.start_urls = [self.start_url]
        async for request in super().start():
            yield request

    def page(self, response):
        title = response.css("title::text").get() if isinstance(response, HtmlResponse) else ""
        return {"url": response.url.partition("#")[0], "title": " ".join((title or "").split())}

    parse_start_url = page
