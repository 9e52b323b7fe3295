"""How our spiders use sitemaps: as a start, and for their dates."""

import logging
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from w3lib.url import safe_url_string

from crawlproj.cache import config, evict
from crawlproj.cache.sitemaps import is_sitemap, read_sitemap
from crawlproj.utils.sites import on_host_of, site_of
from crawlproj.utils.text import describe, printable, redact

logger = logging.getLogger(__name__)

_MOST_SITEMAPS = 1000
_PATH = re.compile(r"(sitemap[^/]*\.txt|\.(xml|rss|atom))(\.gz)?$", re.IGNORECASE)
_TAG = re.compile(rb"<(urlset|sitemapindex|rss|feed)[\s>]")
_LINK = re.compile(rb"<a\s", re.IGNORECASE)


def looks_like_a_sitemap(response: Response) -> bool:
    """By its address before or after any redirect, by its type, or by a tag in it."""
    urls = [*response.meta.get("redirect_urls", ()), response.url]
    kind = (response.headers.get(b"Content-Type") or b"").lower()
    return bool(
        any(_PATH.search(urlsplit(url).path) for url in urls)
        or kind.startswith((b"application/rss", b"application/atom"))
        or _TAG.search(response.body)
        or (any("sitemap" in url.lower() for url in urls) and not _LINK.search(response.body))
    )


def links_of_sitemap(response: Response, warn: Callable[[str], None]) -> Iterator[tuple[str, bool]]:
    """The addresses on the sitemap's own site, each with whether it is a sitemap too."""
    site, others, own = site_of(response.url), [], 0
    for listed in read_sitemap(response.body):
        with suppress(ValueError):
            url = safe_url_string(urljoin(response.url, listed.url)).partition("#")[0]
            if site_of(url) == site:
                own += 1
                yield url, listed.is_sitemap
            elif url.startswith(("http:", "https:")):
                others.append((url, listed.is_sitemap))
    sites = sorted({site_of(url) for url, _ in others})
    if len(sites) == 1 and not own:  # As on a copy of a site, or one that has moved.
        warn(f"the sitemap names {sites[0]}, so its paths are asked for here")
        for url, is_index in others:
            yield on_host_of(response.url, url), is_index
    elif not own and not others:
        warn("the sitemap lists no page")
    elif others:
        warn(
            f"{len(others):,} of its addresses are on other sites, such as {sites[0]}, and left out"
        )


async def read_announced_sitemaps(crawler: Crawler, start_urls: list[str]) -> None:
    """Show the cache the sitemaps that robots.txt names, before any page is taken from it."""
    from scrapy.utils.sitemap import sitemap_urls_from_robots

    rules = config.read_rules(crawler.settings)
    if not rules.incremental or rules.offline or len(set(map(site_of, start_urls))) > 1:
        return
    urls = [robots := urljoin(start_urls[0], "/robots.txt")]
    for url in urls:
        meta = {"handle_httpstatus_list": [], "dont_obey_robotstxt": url == robots}
        try:
            response = await crawler.engine.download_async(Request(url, NO_CALLBACK, meta=meta))
            if url == robots:
                found = list(sitemap_urls_from_robots(response.body.removeprefix(BOM_UTF8), url))
            else:
                if not is_sitemap(response.body):
                    evict(crawler, response)  # The cache asks again only for what is a sitemap.
                    raise ValueError(f"it is no sitemap (HTTP {response.status})")
                listed = read_sitemap(response.body)
                found = [urljoin(url, each.url) for each in listed if each.is_sitemap]
        except Exception as error:
            logger.warning("%s", printable(redact(f"Can't read {url}: {describe(error)}")))
            continue
        new = [u for u in dict.fromkeys(found) if u not in urls and site_of(u) == site_of(robots)]
        urls += new[: _MOST_SITEMAPS - len(urls)]
