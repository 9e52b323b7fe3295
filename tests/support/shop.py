"""A shop whose prices a test changes, and a spider that is not ours to crawl it."""

import json

from tests.support.site import Reply, links

REFRESH = {"HTTPCACHE_REFRESH": True}
SPIDER = """
class Shop(scrapy.Spider):
    name, item_key = "shop", "id"
    {attributes}

    async def start(self):
        yield scrapy.Request(self.start_url + "/")

    def parse(self, response):
        for link in response.css("a"):
            yield response.follow(link, self.product if "/p/" in link.get() else None)

    def product(self, response):
        import time
        price = response.css(".price::text").get()
        yield {{"id": response.url.rpartition("/")[2], "price": price and int(price), {more}}}
"""


class Shop:
    """Four products to a shelf. `broken` gives a reply in place of the usual one, or None."""

    def __init__(self, project, site, products=40):
        self.project, self.site = project, site
        self.prices, self.broken = dict.fromkeys(range(products), 10), lambda path: None
        site.default, site.routes["/robots.txt"] = self._answer, ""
        self.spider()

    def spider(self, attributes="", more=""):
        self.project.spiders(SPIDER.format(attributes=attributes, more=more))

    def crawl(self, *arguments, **settings):
        self.site.log.clear()
        return self.project.crawl("shop", self.site, *arguments, **settings)

    def ids(self, name="shop.csv"):
        return sorted(map(int, self.project.column("id", name)))

    def runs(self):
        return self.project.run("runs", "shop", "--json").json

    def changes(self, *arguments):
        result = self.project.run("changes", "shop", "--json", *arguments)
        assert result.code == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()]

    def news(self, *arguments):
        return [(change["change"], change["key"]) for change in self.changes(*arguments)]

    def _answer(self, hit):
        if (reply := self.broken(hit.path)) is not None:
            return reply
        if hit.path == "/":
            return links(*(f"/shelf/{shelf}" for shelf in sorted({n // 4 for n in self.prices})))
        number = int(hit.path.rpartition("/")[2])
        if hit.path.startswith("/shelf/"):
            return links(*(f"/p/{n}" for n in self.prices if n // 4 == number))
        if number not in self.prices:
            return Reply("gone", 404)
        return f'<p class="price">{self.prices[number]}</p>'
