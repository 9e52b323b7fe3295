"""Crawls any edition or copy of the country site."""

from collections.abc import Iterator

from scrapy.http import Response

from crawlproj.items import Country
from crawlproj.parsing.countries import parse_country
from crawlproj.spiders import practice
from crawlproj.spiders.base import BaseSpider, encoding_of


class CountriesSpider(BaseSpider):
    name = "countries"
    independent_pages = True
    is_built_in = True
    item_key = "iso"
    practice_path = practice.COUNTRIES_PATH
    list_pages = r"/index(/\d+)?(\.html?|/)?$"
    item_pages = r"/view/[^/]+/?$"
    never = r"/(login|register|search|edit|iso|continent)([/?.]|$)|/user/(index|view)|[?&]_next="
    follow_from_item_pages = False

    def parse_page(self, response: Response) -> Iterator[Country]:
        if country := parse_country(response.body, response.url, encoding_of(response)):
            yield country
        else:
            self.warn(response, "the page has no country table")
