"""Crawls the 电影天堂 family of sites for film metadata."""

from collections.abc import Iterator

from scrapy.http import Response
from scrapy.settings import BaseSettings

from crawlproj.cache import config
from crawlproj.items import Movie
from crawlproj.spiders import practice
from crawlproj.spiders.base import BaseSpider
from crawlproj.utils.settings import FINAL_PRIORITY, read_number

_LIST_EXPIRATION_SECS = 3600
# The home page, a section's folder, and the pages of its list.
_LIST = r"/(index(_\d+)?\.html?|list_\d+_\d+\.html?)?"


class MoviesSpider(BaseSpider):
    name = "movies"
    independent_pages = True
    is_built_in = True
    practice_path = practice.MOVIES_PATH
    list_pages = rf"{_LIST}$"
    item_pages = r"(/html/.+|/i)/\d+\.html?$"
    never = r"/(html/)?(new)?game/"

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        name = "HTTPCACHE_EXPIRATION_PATTERNS"
        usual = read_number(settings, "HTTPCACHE_EXPIRATION_SECS") or _LIST_EXPIRATION_SECS
        patterns = config.expiration_patterns(settings)  # The user's come first, and so they win.
        patterns.setdefault(rf"^\w+://[^/]+$|{_LIST}(\?|$)", min(usual, _LIST_EXPIRATION_SECS))
        settings.set(name, patterns, FINAL_PRIORITY)

    def parse_page(self, response: Response) -> Iterator[Movie]:
        # Scrapy imports every spider for every command, and this parser's patterns compile slowly.
        from crawlproj.parsing.movies import parse_movie

        if movie := parse_movie(response.body, response.url):
            yield movie
        else:
            self.warn(response, "the page describes no film")
