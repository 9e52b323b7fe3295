"""Find the links of a page: those of Scrapy's LinkExtractor, several times as fast.

The time is saved by building no tree, by dropping repeated and unwanted hrefs before any work is
done on them, by not parsing URLs that are plainly safe already, and by remembering the rest.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urljoin, urlparse

from frostwork import Page
from scrapy.linkextractors import IGNORED_EXTENSIONS
from w3lib.url import safe_url_string

from crawlproj.parsing.nesting import check_depth

_HREFS = (
    Page().field_all("links", "a::attr(href), area::attr(href)").field("base", "base::attr(href)")
)
_IGNORED = tuple(f".{extension}" for extension in IGNORED_EXTENSIONS)
_HTML_SPACE = " \t\n\r\f"

# An absolute or root-relative URL that joining and escaping would leave as it is: a lower-case
# host, no empty or dot segments, and only characters that need no escape.
_PLAIN = re.compile(
    r"(?P<origin>https?://(?:[a-z0-9-]{1,63}+\.){0,8}+[a-z0-9-]{1,63}+"
    r"(?::(?:[1-9]|[1-5][0-9]|6[0-4])[0-9]{3})?)?"
    r"(?P<path>(?=/)(?:/(?!\.|%2[Ee])(?:[\w.~,+=:@!$&*()-]++|%[0-9A-Fa-f]{2})++)*+/?)"
    r"(?:\?(?:[\w.~,+=:@!$&*()/;?-]++|%[0-9A-Fa-f]{2})++)?",
    re.ASCII,
)
# An href with a path or host of its own, which leads to one place from every page of a folder.
_NAMES_A_PLACE = re.compile(r"https?://\w.{0,500}|(?!//)[\w./-][^:\t\r\n]{0,500}")


def extract_links(
    body: bytes, url: str, encoding: str = "utf-8", keep: Callable[[str], object] | None = None
) -> list[str]:
    """The absolute http(s) URLs that a page links to, in order, once each, without fragments.

    Links to the kinds of file that Scrapy ignores are left out, and so are malformed ones. `keep`
    sees each href as it is written, stripped, and can turn it down before it costs anything.
    Raises ValueError if the page is nested too deeply.
    """
    check_depth(body, encoding)
    found = _HREFS.extract(body, encoding)
    base = _base(url, found.get("base"))
    origin = plain["origin"] if (plain := _PLAIN.match(base)) else None
    folder = _folder(base)
    hrefs = dict.fromkeys(href.strip(_HTML_SPACE) for href in found.get_all("links"))
    wanted = dict.fromkeys(map(_without_fragment, filter(keep, hrefs) if keep else hrefs))
    links = (
        _resolve_remembered(href, folder, origin, encoding)
        if _NAMES_A_PLACE.fullmatch(href)
        else _resolve(href, base, origin, encoding)
        for href in wanted
    )
    return list(dict.fromkeys(filter(None, links)))


def _base(url: str, href: str | None) -> str:
    """The URL that relative links start from. An unusable <base> is ignored, as in browsers."""
    base = _join(url, href.strip(_HTML_SPACE), "utf-8") if href else None
    return (base or url).partition("#")[0]


def _without_fragment(href: str) -> str:
    """It stays after a space, which joining would strip from the end."""
    rest = href.partition("#")[0]
    return href if rest and rest[-1] <= " " else rest


def _folder(url: str) -> str:
    path = url.partition("?")[0]
    return path[: path.rindex("/") + 1] if path.count("/") > 2 else path


def _resolve(href: str, base: str, origin: str | None, encoding: str) -> str | None:
    plain = _PLAIN.fullmatch(href.partition("#")[0])
    if plain and plain["origin"]:
        link, path = plain[0], plain["path"]
    elif plain and origin:
        link, path = origin + plain[0], plain["path"]
    elif joined := _join(base, href, encoding):
        link, path = joined, urlparse(joined).path
    else:
        return None
    return None if path.lower().endswith(_IGNORED) else link


_resolve_remembered = lru_cache(8192)(_resolve)


def _join(base: str, href: str, encoding: str) -> str | None:
    """The safe form of an href, or None if it does not lead to a web page."""
    if encoding.lower().startswith("utf-16"):  # Browsers never escape a query in UTF-16.
        encoding = "utf-8"
    try:
        link = safe_url_string(urljoin(base, href), encoding).partition("#")[0]
        parts = urlparse(link)
        parts.port  # noqa: B018 - raises ValueError if the port is no port
    except ValueError:
        return None
    # A host that has no IDNA form is left as it was written.
    is_sound = parts.hostname and link.isascii()
    return link if is_sound and parts.scheme in ("http", "https") else None
