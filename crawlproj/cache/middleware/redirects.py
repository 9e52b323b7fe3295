"""Keeps track of a chain of redirects, and lets one lead back to a page once, to set a cookie."""

from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response
from w3lib.url import canonicalize_url, safe_url_string

from crawlproj.cache.entry import Ref
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.policy import REDIRECTS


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
    if notes_of(request).get("has_come_back") and not request.dont_filter:
        request.meta["redirect_ttl"] = 0  # An error, where the filter would drop it in silence.
    else:
        note(request, has_come_back=True)
        pass_filter_once(request)


def pass_filter_once(request: Request) -> Request:
    if not request.dont_filter:
        request.dont_filter = True
        note(request, filter_again=True)
    return request


def restore_filter(request: Request) -> None:
    """The redirects of a request that has passed once are filtered as usual."""
    if notes_of(request).get("filter_again"):
        request.dont_filter = False
        note(request, filter_again=False)


def note_hop(request: Request, ref: Ref) -> None:
    note(request, redirects=[*notes_of(request).get("redirects", ()), ref.as_json()])


def hops(request: Request) -> list[Ref]:
    """The stored redirects that led to `request`."""
    return [Ref.parse(each) for each in notes_of(request).get("redirects", ())]
