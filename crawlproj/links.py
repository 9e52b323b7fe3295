"""Scrapy's link extractor, several times as fast."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlparse

from lxml import etree
from scrapy import linkextractors
from scrapy.http import TextResponse
from scrapy.link import Link
from scrapy.utils.misc import arg_to_iter, rel_has_nofollow
from scrapy.utils.response import get_base_url
from scrapy.utils.url import url_is_from_any_domain
from w3lib.html import HTML5_WHITESPACE
from w3lib.url import canonicalize_url, safe_url_string

__all__ = ["LinkExtractor"]

_REMEMBERED = 8192
_XHTML = "{http://www.w3.org/1999/xhtml}"
_SCHEMES = ("http", "https", "file", "ftp")
# The folder of a page, and an href that leads to one place from all the pages of a folder.
_FOLDER = re.compile(r"https?://[\w.:-]+/(?:[^?#]*/)?", re.ASCII)
_PLACE = re.compile(r"(https?://\w[!\"$-~]*|(?!//)[\w./-][!\"$-9;-~]*)(#[\w.-]+)?", re.ASCII)
_text_of = etree.XPath("string()")


class LinkExtractor(linkextractors.LinkExtractor):
    """It takes the same arguments, and gives the same links.

    The time is saved by visiting only the wanted tags, by remembering where each href leads, and by
    reading the text of only the links that are kept.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = inspect.signature(linkextractors.LinkExtractor).bind(*args, **kwargs)
        given.apply_defaults()
        self._tags, self._attrs, self._denied_tags, self._denied_attrs = (
            set(arg_to_iter(given.arguments.get(name)))
            for name in ("tags", "attrs", "deny_tags", "deny_attrs")
        )
        self._is_unique, self._strips = given.arguments["unique"], given.arguments["strip"]
        process = given.arguments["process_value"]
        self._process: Callable[[str], Any] | None = process if callable(process) else None

    def extract_links(self, response: TextResponse) -> list[Link]:
        parts = [part for query in self.restrict_xpaths for part in response.xpath(query)]
        links, endings = [], tuple(self.deny_extensions)
        for part in parts if self.restrict_xpaths else [response.selector]:
            for url, element in self._targets(part.root, response):
                if not self._allows(url, endings):
                    continue
                text = _text_of(element) or ""
                if not self.restrict_text or any(p.search(text) for p in self.restrict_text):
                    url = canonicalize_url(url) if self.canonicalize else url
                    links.append(Link(url, text, nofollow=rel_has_nofollow(element.get("rel"))))
        if not self._is_unique:
            return links
        first: dict[str, Link] = {}
        for link in links:
            first.setdefault(link.url, link)
        return list(first.values())

    def _targets(self, root: Any, response: TextResponse) -> Iterator[tuple[str, Any]]:
        base, page, encoding = get_base_url(response), response.url, response.encoding
        folder = None if self._process else _FOLDER.match(base)
        scheme, seen = f"{page.partition(':')[0]}:", set[str]()
        for element, href in self._hrefs(root):
            href = href.strip(HTML5_WHITESPACE) if self._strips else href
            if folder and (place := _PLACE.fullmatch(href)):
                url = _remembered(place[1], folder[0], scheme, encoding)
                url = url and url + (place[2] or "")
            else:
                url = _resolved(href, base, page, encoding, self._process)
            if url is not None and url not in seen:
                if self._is_unique:
                    seen.add(url)
                yield url, element

    def _hrefs(self, root: Any) -> Iterator[tuple[Any, str]]:
        is_any_tag, is_any_attr = "*" in self._tags, "*" in self._attrs
        names = [prefix + name for name in self._tags for prefix in ("", _XHTML)]
        for element in root.iter(etree.Element if is_any_tag else names) if names else ():
            if self._denied_tags and element.tag.removeprefix(_XHTML) in self._denied_tags:
                continue
            for name, value in element.items():
                if (is_any_attr or name in self._attrs) and name not in self._denied_attrs:
                    yield element, value

    def _allows(self, url: str, endings: tuple[str, ...]) -> bool:
        if url.partition("://")[0] not in _SCHEMES:
            return False
        if self.allow_res and not any(pattern.search(url) for pattern in self.allow_res):
            return False
        if any(pattern.search(url) for pattern in self.deny_res):
            return False
        parsed = _parsed(url.partition("#")[0])
        if self.allow_domains and not url_is_from_any_domain(parsed, self.allow_domains):
            return False
        if self.deny_domains and url_is_from_any_domain(parsed, self.deny_domains):
            return False
        return not parsed.path.lower().endswith(endings)


def _resolved(
    href: str, base: str, page: str, encoding: str, process: Callable[[str], Any] | None = None
) -> str | None:
    try:
        url = urljoin(base, href)
    except ValueError:
        return None
    if process and (url := process(url)) is None:
        return None
    try:
        url = safe_url_string(url, encoding=encoding)
    except ValueError:
        return None
    return urljoin(page, url)


_remembered = lru_cache(_REMEMBERED)(_resolved)
_parsed = lru_cache(_REMEMBERED)(urlparse)
