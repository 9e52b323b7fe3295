"""A MongoDB server that is far away, or on a thin line, is no outage."""

import random

from tests.support.relay import Relay
from tests.support.site import Reply

SPIDER = """
import time

class Busy(scrapy.Spider):
    name, seconds = "busy", 0

    async def start(self):
        for n in range(int(self.pages)):
            yield scrapy.Request(f"{self.start_url}/{n}")

    def parse(self, response):
        time.sleep(float(self.seconds))
        yield {"size": len(response.body)}
"""


def twice(project, site, mongo, new_url, first, second, **link):
    project.spiders(SPIDER)
    project.crawl("busy", site, HTTPCACHE_URL=(url := new_url("mongodb")), **first)
    site.log.clear()
    with Relay(mongo.port, **link) as relay:
        url = url.replace(str(mongo.port), str(relay.port), 1)
        return project.crawl("busy", site, HTTPCACHE_URL=url, **first | second)


def test_a_busy_spider(project, site, mongo, new_url):
    site.default = "page"
    result = twice(project, site, mongo, new_url, {"pages": 24}, {"seconds": 0.25}, delay=0.01)
    assert (site.paths(), result.stats["item_scraped_count"]) == ([], 24)


def test_a_batch_that_takes_longer_than_an_outage_would(project, site, mongo, new_url):
    noise = random.Random(1).randbytes(4_000_000)
    site.default, site.routes["/robots.txt"] = Reply(noise), ""
    result = twice(project, site, mongo, new_url, {"pages": 1}, {}, bytes_per_second=1_000_000)
    assert (site.paths(), "httpcache/outage" in result.stats) == ([], False)
