"""Crawls any site, for its pages' status and title, and to fill the cache."""

from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response

from crawlproj.items import Page
from crawlproj.parsing.title import page_title
from crawlproj.spiders.base import BaseSpider
from crawlproj.utils.arguments import declared_names, lasting
from crawlproj.utils.errors import MissingArgument, SetupError
from crawlproj.utils.scrapy_internals import is_start_request
from crawlproj.utils.settings import read_pattern


class SiteSpider(BaseSpider):
    name = "site"
    independent_pages = True
    is_built_in = True
    item_pages = ""
    # These are a site's answer about a page, and so a row. The rest of 4xx and 5xx are failures.
    handle_httpstatus_list = [code for code in range(400, 500) if code not in (407, 408, 429)]
    # Breadth first, so that DEPTH_LIMIT counts the shortest way to a page.
    custom_settings = {"DEPTH_PRIORITY": 1}
    _longest_chain = 300
    allow = ""
    deny = ""

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        given = lasting(arguments, declared_names(type(self), "volatile_arguments"))
        if unknown := given.keys() - {"start_url", "urls", "allow", "deny"}:
            raise SetupError(f"site takes start_url, urls, allow and deny, not {min(unknown)!r}")
        self._allow = read_pattern(arguments.get("allow", self.allow), "allow")
        self._deny = read_pattern(arguments.get("deny", self.deny) or "(?!)", "deny")
        super().__init__(name, **arguments)

    def read_start_urls(self) -> list[str]:
        if self.urls is None and self.start_url is None:
            raise MissingArgument("The spider site needs -a start_url=URL or -a urls=FILE")
        return super().read_start_urls()

    def request(self, url: str) -> Request:
        # With one start URL, a 404 there is a mistake to report and not a row.
        only_start = self.urls is None and url == self.start_urls[0]
        return Request(url, meta={"handle_httpstatus_list": []} if only_start else None)

    def wants(self, url: str) -> bool:
        return bool(self._allow.search(url)) and not self._deny.search(url)

    def wants_listed(self, url: str) -> bool:
        # `deny=.` follows no link, and so means "only the pages that are listed".
        return self.wants(url) or (self.deny == "." and bool(self._allow.search(url)))

    def refuses_redirect(self, request: Request) -> bool:
        is_listed = is_start_request(request) or self.deny == "."
        return not is_listed and bool(self._deny.search(request.url))

    def links(self, response: Response) -> Iterator[str]:
        if isinstance(response, HtmlResponse) and response.status < 300:
            yield from super().links(response)

    def parse_page(self, response: Response) -> Iterator[Page]:
        title = page_title(response.text) if isinstance(response, HtmlResponse) else None
        yield Page(url=response.url, status=response.status, title=title)
