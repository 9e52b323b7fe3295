"""Notices many pages that redirect to one, all but one of which Scrapy drops as duplicates."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache.entry import Ref
from crawlproj.cache.middleware import CacheMiddleware, redirects
from crawlproj.cache.session.logins import is_login_page, is_logout
from crawlproj.run.outcome import outcome_of
from crawlproj.utils.crawl_state import state_of

_MANY, _MANY_AFTER_A_LOGIN = 5, 2
_WATCHED = 10_000


@dataclass
class Funnel:
    is_login: bool
    count: int = 0
    is_reported: bool = False
    # The pages that led here and are not yet counted as lost, each with its stored redirects.
    sources: list[tuple[str, list[Ref]]] = field(default_factory=list)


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
        """`request` is what a redirect has led to. A repeat of it would be dropped."""
        if not request.dont_filter:
            self._count(request.url, request)

    def note_arrival(self, request: Request, response: Response) -> None:
        """A chain of redirects has ended. With `?next=`, each page has a target of its own."""
        if not is_login_page(request.url, response.body):
            return
        if (exact := self._funnels.get(request.url)) and (
            exact.count > 1 or "?" not in request.url
        ):
            exact.is_login = True
            self._judge(request.url, exact, request)
        else:
            self._funnels.pop(request.url, None)
            self._count(request.url.partition("?")[0] + "?...", request, is_login=True)

    def _count(self, target: str, request: Request, *, is_login: bool = False) -> None:
        source = request.meta["redirect_urls"][0]
        paths = {urlsplit(url).path.rstrip("/") for url in (source, target)}
        is_same_page = len(paths) == 1 and not is_login and not is_login_page(target)
        if is_same_page or is_login_page(source) or is_logout(source):
            return
        if len(self._funnels) > _WATCHED:
            self._funnels = {url: each for url, each in self._funnels.items() if each.count > 1}
        funnel = self._funnels.setdefault(target, Funnel(is_login or is_login_page(target)))
        funnel.count += 1
        if len(funnel.sources) < _WATCHED:
            funnel.sources.append((source, redirects.hops(request)))
        if funnel.count > 1:
            self._judge(target, funnel, request)

    def _judge(self, target: str, funnel: Funnel, request: Request) -> None:
        has_session = self._has_login or "cache_identity" in request.meta
        if funnel.is_login and has_session and funnel.count >= _MANY_AFTER_A_LOGIN:
            self._lose(target, funnel)
        elif funnel.count >= _MANY and not funnel.is_reported:
            funnel.is_reported = True
            self._outcome.warn(target, f"{_MANY} or more pages redirect here, and count as one")

    def _judge_shares(self) -> None:
        pages = sum(self._crawler.stats.get_value(f"pages/{n}", 0) for n in ("fetched", "cached"))
        for target, funnel in self._funnels.items():
            if funnel.is_login and funnel.count >= max(_MANY, pages * 0.8):
                self._lose(target, funnel)

    def _lose(self, target: str, funnel: Funnel) -> None:
        cache = self._crawler.get_downloader_middleware(CacheMiddleware)
        for url, hops in funnel.sources:
            self._outcome.lose(url, f"like other pages, it redirects to the login page {target}")
            if cache:
                cache.evict_redirects(hops)
        funnel.sources, funnel.is_reported = [], True
