"""Keeps track of a chain of redirects, and lets one lead back to a page once, to set a cookie."""

from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response
from w3lib.url import canonicalize_url, safe_url_string

from crawlproj.cache.entry import Ref
from crawlproj.cache.policy import REDIRECTS

HOPS = "_cache_hops"
_REPEATED = "_cache_repeated"
_FILTER_AGAIN = "_cache_filter_again"


def leads_back(request: Request, response: Response) -> bool:
    """Whether `response` redirects to a page that this chain of redirects has asked for."""
    if response.status not in REDIRECTS or request.method not in ("GET", "HEAD"):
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
        pass_filter_once(request)


def pass_filter_once(request: Request) -> None:
    request.meta[_FILTER_AGAIN] = not request.dont_filter
    request.dont_filter = True


def restore_filter(request: Request) -> None:
    """The redirects of a request that has passed once are filtered as usual."""
    if request.meta.pop(_FILTER_AGAIN, False):
        request.dont_filter = False


def note_hop(request: Request, ref: Ref) -> None:
    request.meta[HOPS] = [*request.meta.get(HOPS, ()), [ref.key.hex(), ref.url]]


def hops(request: Request) -> list[Ref]:
    """The stored redirects that led to `request`."""
    return [Ref(bytes.fromhex(key), url) for key, url in request.meta.get(HOPS, ())]
