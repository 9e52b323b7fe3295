"""Follows the logins and choices of a crawl, which are traits of the requests after them."""

from scrapy import Request

from crawlproj.cache import steps
from crawlproj.cache.keys.traits import AFTER, GIVEN_COOKIES, LOGIN, Traits
from crawlproj.cache.middleware.cookies import scope_of
from crawlproj.cache.middleware.scopes import Scopes
from crawlproj.utils.crawl_state import CrawlState

AFTER_KEY, HOP_KEY = "_cache_after", "_cache_hop"


class Sessions:
    """A step holds for the requests that descend from it, and not for all that come later in time.

    That gives a page the same key in every run, however its download races with others. Only a
    login, of which a crawl has few, also holds for whatever is sent after it.
    """

    def __init__(self, scopes: Scopes, state: CrawlState) -> None:
        self._scopes, self._state = scopes, state
        self._logins: dict[str, str] = {}
        state.listen("login", self._logins.__setitem__)  # Its cookies come the same way.

    def traits(self, request: Request) -> Traits:
        traits, after = {}, self._after(request)
        if hop := request.meta.get(HOP_KEY):
            after = steps.after(after, hop)
        if after:
            traits[AFTER] = after
        if self._logins and (login := self._logins.get(repr(scope_of(request)))):
            traits[LOGIN] = login
        return traits

    def take_step(self, request: Request, step: str) -> None:
        kind, _, name = step.partition(":")
        if kind == "hop":
            request.meta[HOP_KEY] = step
            return
        after = request.meta[AFTER_KEY] = steps.after(self._after(request), step)
        if scope := self._scopes.of(request):
            scope.after = after
        if kind == "login":
            self._logins[repr(scope_of(request))] = name
            self._state.set("login", repr(scope_of(request)), name)

    def _after(self, request: Request) -> str:
        if AFTER_KEY in request.meta:
            return str(request.meta[AFTER_KEY])
        return scope.after if (scope := self._scopes.of(request)) else ""


def inherited_steps(parent: Request) -> str:
    """What the requests that the parent's callback makes follow from."""
    after = str(parent.meta.get(AFTER_KEY, ""))
    if cookies := parent.meta.get(GIVEN_COOKIES):  # They stay in the jar.
        return steps.after(after, f"cookies:{cookies}")
    return after
