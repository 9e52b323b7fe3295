"""Notices many pages that redirect to one, all but one of which Scrapy drops as duplicates."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.crawler import Crawler

from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.run.outcome import EXAMPLES, outcome_of
from crawlproj.utils.crawl_state import state_of

_MANY = 5
_WATCHED = 10_000
_LOGIN = re.compile(
    r"(log|sign)[-_]?(in|on)(?![a-z])|(?<![a-z])(sso|o?auth)(?![a-z])", re.IGNORECASE
)


@dataclass
class Funnel:
    count: int = 0
    lost: int = 0
    requests: list[Request] = field(default_factory=list)  # The first few.


class Funnels:
    """Old links often lead to a home page, which is a warning. A login page is a loss."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._funnels: dict[str, Funnel] = {}
        self._state, self._has_login = state_of(crawler), False
        self._state.listen("has login", lambda *_: self.note_login())
        crawler.signals.connect(self._judge_shares, signals.spider_idle)

    def note_login(self) -> None:
        self._has_login = True
        self._state.set("has login", "", True)

    def note_redirect(self, request: Request) -> None:
        """`request` is what a redirect has led to."""
        if not request.dont_filter and not (_is_login_page(request.url) and "?" in request.url):
            self._count(request.url, request)

    def note_arrival(self, request: Request) -> None:
        """A chain of redirects has ended with this request, which no filter has stopped."""
        if _is_login_page(request.url) and (request.dont_filter or "?" in request.url):
            self._count(request.url.partition("?")[0], request)

    def _count(self, target: str, request: Request) -> None:
        if urlsplit(request.meta["redirect_urls"][0]).path.rstrip("/") == urlsplit(
            target
        ).path.rstrip("/"):
            return
        if len(self._funnels) > _WATCHED:
            self._funnels = {url: each for url, each in self._funnels.items() if each.count > 1}
        funnel = self._funnels.setdefault(target, Funnel())
        funnel.count += 1
        if _is_login_page(target):
            funnel.requests += [request] * (funnel.count <= EXAMPLES)
            if cache := self._crawler.get_downloader_middleware(CacheMiddleware):
                cache.evict_redirects(request)
            if funnel.count >= _MANY and (self._has_login or "cache_identity" in request.meta):
                self._lose(target, funnel)
        if funnel.count == _MANY and not funnel.lost:
            self._outcome.warn(target, f"{_MANY} or more pages redirect here, and count as one")

    def _judge_shares(self) -> None:
        answered = sum(
            self._crawler.stats.get_value(f"pages/{n}", 0) for n in ("fetched", "cached")
        )
        for target, funnel in self._funnels.items():
            if funnel.requests and funnel.count >= max(_MANY, answered * 0.8):
                self._lose(target, funnel)

    def _lose(self, target: str, funnel: Funnel) -> None:
        for number in range(funnel.lost, funnel.count):
            is_known = number < len(funnel.requests)
            url = funnel.requests[number].meta["redirect_urls"][0] if is_known else "another page"
            self._outcome.lose(url, f"like many others, it redirects to the login page {target}")
        funnel.lost = funnel.count


def _is_login_page(url: str) -> bool:
    return bool(_LOGIN.search(url.partition("?")[0]))
