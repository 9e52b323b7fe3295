"""The country crawl in plain Scrapy, which uses nothing of this project: the baseline."""

from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

NAMES = (
    "area population iso country capital continent tld currency_code currency_name phone "
    "postal_code_format postal_code_regex languages neighbours"
)
CELLS = {name: f"tr#places_{name}__row > td.w2p_fw ::text" for name in NAMES.split()}


class Plain(CrawlSpider):
    name = "plain"
    rules = [
        Rule(LinkExtractor(allow="/index/", deny="/user/")),
        Rule(LinkExtractor(allow="/view/", deny="/user/"), "country"),
    ]

    async def start(self):
        self.start_urls = [self.start_url]
        async for request in super().start():
            yield request

    def country(self, response):
        return {name: "".join(response.css(query).getall()) for name, query in CELLS.items()}
