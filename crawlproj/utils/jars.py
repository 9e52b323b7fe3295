"""Cookie jars that are kept in step with those of other workers, and outlive a pause."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from http import cookiejar
from typing import Any

from scrapy.http.cookies import CookieJar

from crawlproj.utils.crawl_state import CrawlState

_TOPIC = "cookie"


class Jars(defaultdict[Any, CookieJar]):
    """By `meta["cookiejar"]`. Between processes a jar is known by the `repr` of that key."""

    def __init__(self, state: CrawlState, on_cookie: Callable[[tuple[str, str]], None]) -> None:
        """`on_cookie` is told the jar and the host of each cookie that arrives."""
        self._state, self._on_cookie = state, on_cookie
        self.by_name: dict[str, CookieJar] = {}
        state.listen(_TOPIC, self._receive)

    def __missing__(self, key: Hashable) -> CookieJar:
        return self.setdefault(key, self._named(repr(key)))

    def _named(self, name: str) -> CookieJar:
        if name not in self.by_name:
            jar = self.by_name[name] = CookieJar()
            jar.jar = _TellingJar(jar.policy, self._state, name)
        return self.by_name[name]

    def _receive(self, name: list[str], fields: dict[str, Any] | None) -> None:
        jar = self._named(name[0]).jar
        if fields is None:
            with suppress(KeyError):
                cookiejar.CookieJar.clear(jar, *name[1:])
        else:
            cookiejar.CookieJar.set_cookie(jar, cookiejar.Cookie(**fields, rest={}))
            self._on_cookie((name[0], name[1].removeprefix(".").removesuffix(".local")))


class _TellingJar(cookiejar.CookieJar):
    def __init__(self, policy: cookiejar.CookiePolicy, state: CrawlState, name: str) -> None:
        super().__init__(policy)
        self._state, self._name = state, name

    def set_cookie(self, cookie: cookiejar.Cookie) -> None:
        super().set_cookie(cookie)
        fields = {name: value for name, value in vars(cookie).items() if name[0] != "_"}
        self._state.set(_TOPIC, [self._name, cookie.domain, cookie.path, cookie.name], fields)

    def clear(
        self, domain: str | None = None, path: str | None = None, name: str | None = None
    ) -> None:
        if name is None:
            doomed = [c for c in self if domain in (None, c.domain) and path in (None, c.path)]
            for cookie in doomed:
                self.clear(cookie.domain, cookie.path, cookie.name)
        else:
            super().clear(domain, path, name)
            self._state.set(_TOPIC, [self._name, domain, path, name], None)
