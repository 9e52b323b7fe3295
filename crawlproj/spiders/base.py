"""The base of the project's spiders: one site, a few link rules, and a parser."""

import math
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response, TextResponse

from crawlproj.cache.keys import Keys
from crawlproj.cache.middleware import CacheMiddleware, redirects
from crawlproj.cache.sitemaps import is_sitemap
from crawlproj.parsing.links import extract_links
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import practice, traps
from crawlproj.spiders.known_links import KnownLinks
from crawlproj.spiders.sitemaps import (
    links_of_sitemap,
    looks_like_a_sitemap,
    read_announced_sitemaps,
)
from crawlproj.spiders.start_urls import checked_url, read_url_list
from crawlproj.utils.errors import MissingArgument
from crawlproj.utils.scrapy_internals import is_start_request
from crawlproj.utils.settings import read_pattern
from crawlproj.utils.sites import site_of

_NOTHING = "(?!)"
_PLAIN_PATH = re.compile(r"(/[\w-][\w.-]*)+/?", re.ASCII)


class BaseSpider(Spider):
    """Follows `list_pages` and `item_pages` on the start URL's site, and parses the latter."""

    is_built_in = True
    list_pages = _NOTHING  # This pattern and the next are searched for in a URL's path.
    item_pages = _NOTHING
    never = _NOTHING  # Searched for in the path and query. Not even a redirect leads there.
    follow_from_item_pages = True
    item_key: str | Sequence[str] | Mapping[Any, Any] | None = "url"
    start_url: str | None = None
    urls: str | None = None  # A file of start URLs, or a sitemap.
    practice_path: str | None = None  # Where to start on the practice site, with no start_url.
    independent_pages = False  # Whether `reparse` may give it pages in any order and process.
    follows_links = True  # `reparse` turns it off when it goes page by page.
    _longest_chain = math.inf  # A list's pages may follow each other for ever.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # What we promise of our spiders may not hold for a subclass, which can keep state.
        promisers = (c for c in cls.__mro__ if "independent_pages" in vars(c))
        if (promiser := next(promisers)) is not cls and promiser.__module__.startswith(
            "crawlproj."
        ):
            cls.independent_pages = False

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        super().__init__(name, **arguments)
        self.arguments = arguments
        self._lists = read_pattern(self.list_pages, "list_pages")
        self._items = read_pattern(self.item_pages, "item_pages")
        self._never = read_pattern(self.never, "never")
        self._traps = traps.Traps(self._longest_chain)
        self.is_practice = False
        self.start_urls = self.read_start_urls()
        self.sites = {site_of(url) for url in self.start_urls}

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        if spider.is_practice and not crawler.settings.frozen:
            crawler.settings.setdict(practice.SETTINGS, "spider")
        if not getattr(spider, "allowed_domains", None) and not crawler.settings.frozen:
            name = "DOWNLOADER_MIDDLEWARES"  # It would check every request twice, for nothing.
            crawler.settings.setdefault_in_component_priority_dict(name, OffsiteMiddleware, None)
        crawler.signals.connect(spider._refuse_stray_redirect, signals.request_scheduled)
        return spider

    def parse_page(self, response: Response) -> Iterable[Any]:
        """Yield the items of a page that `item_pages` matches."""
        raise NotImplementedError(f"{type(self).__name__} has no parse_page method")

    def read_start_urls(self) -> list[str]:
        given = [] if self.start_url is None else self._urls_in(self.start_url, "start_url")
        if given := given + ([] if self.urls is None else self._urls_in(self.urls, "urls")):
            return given
        if self.start_urls:
            return [checked_url(url, "start_urls") for url in self.start_urls]
        unknown = [name for name in self.arguments if not hasattr(type(self), name)]
        if unknown or self.practice_path is None:
            hint = f", and has no argument {unknown[0]!r}" if unknown else ""
            raise MissingArgument(f"The spider {self.name} needs -a start_url=URL{hint}")
        self.is_practice = True
        return [practice.ORIGIN + self.practice_path]

    async def start(self) -> AsyncIterator[Any]:
        await read_announced_sitemaps(self.crawler, self.start_urls)
        for url in self.start_urls:
            yield self.request(url)

    def request(self, url: str) -> Request:
        return Request(url)

    def parse(self, response: Response) -> Iterator[Any]:
        depth = response.meta.get("depth", 0)
        if self.follows_links and (sign := self._traps.sign_in(response.url, depth)):
            self.warn(response, sign)
        is_start = bool(response.request and is_start_request(response.request))
        if is_start and is_sitemap(response.body):
            yield from self.parse_sitemap(response)
        elif is_start and looks_like_a_sitemap(response):
            self.warn(response, "it looks like a sitemap, but can't be read as one")
        has_items = self._items.search(urlsplit(response.url).path)
        if has_items:
            yield from self.parse_page(response)
        if self.follows_links and (not has_items or self.follow_from_item_pages or is_start):
            links = self.links(response)
            if hasattr(self, "crawler"):  # A unit test may make a spider without one.
                links = self.known_links.new_among(links, response)
            yield from map(self.request, links)

    def parse_sitemap(self, response: Response) -> Iterator[Request]:
        if not self.follows_links:
            return
        if not is_sitemap(response.body):
            raise ValueError("a sitemap index lists it, but it is no sitemap")
        for url, is_index in links_of_sitemap(response, partial(self.warn, response)):
            if is_index:
                yield Request(url, self.parse_sitemap)
            elif self.wants_listed(url):
                yield self.request(url)

    def wants_listed(self, url: str) -> bool:
        """Whether to ask for a page that a sitemap lists."""
        return self.wants(url)

    def links(self, response: Response) -> Iterator[str]:
        encoding = encoding_of(response)
        site = site_of(response.url)
        for url in extract_links(response.body, response.url, encoding, self._may_want):
            if site_of(url) == site and self.wants(url):
                yield url

    def wants(self, url: str) -> bool:
        """Whether to follow a link that stays on the site."""
        return self._wants_path(urlsplit(url).path) and not self._shuns(url)

    def comparable(self, url: str) -> str:
        """What the duplicate filter takes a URL for. It is requested as it is."""
        return traps.comparable(url, self._is_ignored)

    @cached_property
    def known_links(self) -> KnownLinks:
        return KnownLinks(self.crawler, [self.parse, self.request])

    @cached_property
    def _is_ignored(self) -> Callable[[str], bool]:
        return Keys(self.crawler.request_fingerprinter, self.settings).is_ignored

    def warn(self, response: Response, message: str) -> None:
        """Log a warning with the page's URL, and count it in the summary."""
        outcome_of(self.crawler).warn(response.url, message)

    def _urls_in(self, given: str, argument: str) -> list[str]:
        is_address = re.match(r"(?i)\s*https?://", given := str(given))
        if is_address or (argument == "start_url" and not re.search(r"\.xml(\.gz)?$", given)):
            return [checked_url(given, argument)]
        return read_url_list(Path(given).expanduser(), self.wants_listed)

    def _may_want(self, href: str) -> bool:
        # Only a plain root-relative link shows its path before it is joined and cleaned.
        return not _PLAIN_PATH.fullmatch(href) or self._wants_path(href)

    def _wants_path(self, path: str) -> bool:
        return bool(self._lists.search(path) or self._items.search(path))

    def _shuns(self, url: str) -> bool:
        parts = urlsplit(url)
        return bool(self._never.search(f"{parts.path}?{parts.query}".removesuffix("?")))

    def _refuse_stray_redirect(self, request: Request) -> None:
        # Scrapy's offsite filter allows subdomains and other ports, and lets any retry through.
        if not (chain := request.meta.get("redirect_urls")):
            return
        on_site = site_of(request.url) in self.sites
        if on_site and not self.refuses_redirect(request):
            return
        outcome = outcome_of(self.crawler)
        cause = f"it redirects to {request.url}, which this spider doesn't request"
        lost = outcome.lost.count
        if is_start_request(request) and len(self.start_urls) == 1:
            outcome.lose(chain[0], f"{cause}. If the site has moved, start there")
        elif on_site and self._items.search(urlsplit(chain[0]).path) and self._shuns(request.url):
            outcome.lose(chain[0], cause)  # Such as a login page in place of an item.
        else:
            outcome.skip(chain[0], cause)
        cache = self.crawler.get_downloader_middleware(CacheMiddleware)
        if cache and outcome.lost.count > lost:  # So that the next run asks again.
            cache.evict_redirects(redirects.hops(request))
        raise IgnoreRequest

    def refuses_redirect(self, request: Request) -> bool:
        return self._shuns(request.url)


def encoding_of(response: Response) -> str:
    return response.encoding if isinstance(response, TextResponse) else "utf-8"
