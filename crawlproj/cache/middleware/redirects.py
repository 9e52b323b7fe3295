"""Lets a redirect lead back to a page once, as sites do to set a cookie."""

from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response
from w3lib.url import canonicalize_url, safe_url_string

STATUSES = frozenset({301, 302, 303, 307, 308})
_REPEATED = "_cache_repeated"
_FILTER_AGAIN = "_cache_filter_again"


def leads_back(request: Request, response: Response) -> bool:
    """Whether `response` redirects to a page that this chain of redirects has asked for."""
    if response.status not in STATUSES or request.method not in ("GET", "HEAD"):
        return False
    if not (location := response.headers.get(b"Location")):
        return False
    try:
        target = canonicalize_url(urljoin(request.url, safe_url_string(location)))
        return target in map(
            canonicalize_url, [*request.meta.get("redirect_urls", ()), request.url]
        )
    except ValueError:
        return False


def allow_one_repeat(request: Request) -> None:
    """Change `request` so that the redirect made from it passes the duplicate filter, once."""
    if request.meta.get(_REPEATED):
        request.meta["redirect_ttl"] = 0  # An error, where the filter would drop it in silence.
    else:
        request.meta[_REPEATED] = True
        request.meta[_FILTER_AGAIN] = not request.dont_filter
        request.dont_filter = True


def is_repeat(request: Request) -> bool:
    """Whether `request` follows such a redirect. Its own redirects are filtered as usual."""
    if request.meta.pop(_FILTER_AGAIN, False):
        request.dont_filter = False
    return _REPEATED in request.meta
