"""Follows each cookie jar on each site: the actions that it has made, and its stored cookies."""

from functools import reduce
from typing import NamedTuple

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from crawlproj.cache.keys.traits import sent_cookies, split_cookie
from crawlproj.cache.keys.words import digest, looks_generated
from crawlproj.cache.session.actions import preferences
from crawlproj.cache.session.stored_pages import StoredPage, StoredPages
from crawlproj.utils.crawl_state import CrawlState
from crawlproj.utils.suffixes import cookie_site


class StoredCookie(NamedTuple):
    value: str
    page: StoredPage | None  # The one that set it.


class Jar:
    def __init__(self, name: str, state: CrawlState, pages: StoredPages) -> None:
        self._name, self._state, self._pages = name, state, pages
        self.login = ""  # Only the answers and the paused crawls of format version 2 set it.
        self.settled = ""  # The name of its first action, a space, and a hash of them all.
        self.changes = 0  # Goes up as each action is sent, and as it ends.
        # In the order of sending, which is steadier than that of the answers. None until then.
        self._recent: dict[Request, str | None] = {}
        self._live: set[str] = set()  # The cookies that the server or the spider has set.
        self._replayed: set[str] = set()
        self.given: dict[str, str] = {}  # Those that still have a `cookies=` value, with its hash.
        self.choices = ""  # Names the choices and preferences that its pages have made.
        self.stored: dict[str, StoredCookie] = {}  # Those that still have a stored page's value.

    @property
    def actions(self) -> str:
        """Names those that have ended."""
        return reduce(_with_action, filter(None, self._recent.values()), self.settled)

    @property
    def is_acting(self) -> bool:
        return None in self._recent.values()

    @property
    def cookie_names(self) -> set[str]:
        return self._live | self._replayed

    def begin_action(self, request: Request) -> None:
        self._recent[request] = None
        self.changes += 1

    def end_action(self, request: Request, name: str) -> None:
        """With no name it got no answer, and counts for nothing."""
        if not name and self._recent.get(request, "") is not None:
            return
        self._recent[request] = name
        self.changes += 1
        for first, ended in list(self._recent.items()):
            if ended is None:
                break
            del self._recent[first]
            self.settled = _with_action(self.settled, ended) if ended else self.settled
        self._state.set("actions", self._name, self.actions)

    def note_live_cookies(self, names: list[str], given_as: str | None = None) -> None:
        """`given_as` is the hash of the `cookies=` that has them, if they are not the server's."""
        self._live.update(names)
        for name in names:
            self.given.pop(name, None)
            if given_as is not None:
                self.given[name] = given_as
            if self.stored.pop(name, None):
                self._state.set("stored cookie", [self._name, name], None)

    def take_stored_cookies(
        self, request: Request, lines: list[bytes], page: StoredPage | None
    ) -> list[bytes]:
        """Return the Set-Cookie lines of a stored page that Scrapy's jar may have.

        They help to find the pages that vary by cookie. None replaces a live cookie or a session's
        id, unless it repeats a choice in the URL.
        """
        pairs = [split_cookie(line.decode("latin-1")) for line in lines]
        kept = self._live | (sent_cookies(request).keys() - self._replayed)
        kept |= {name for name, each in self.stored.items() if page and looks_generated(each.value)}
        kept -= preferences(request, pairs).keys()
        taken = []
        for line, (name, value) in zip(lines, pairs, strict=True):
            if name not in kept:
                taken.append(line)
                self.note_stored_cookie(name, StoredCookie(value, page))
                if page:
                    self._pages.share(page)
                    self._state.set("stored cookie", [self._name, name], [value, page.id])
        return taken

    def note_stored_cookie(self, name: str, cookie: StoredCookie) -> None:
        self.stored[name] = cookie
        self._replayed.add(name)

    def stored_among(self, request: Request) -> dict[str, StoredCookie]:
        """The stored cookies that the request carries."""
        sent = sent_cookies(request) if self.stored else {}
        return {name: each for name, each in self.stored.items() if sent.get(name) == each.value}


class Jars:
    def __init__(self, state: CrawlState, pages: StoredPages) -> None:
        self._state, self._pages = state, pages
        self._jars: dict[str, Jar] = {}
        # What other workers, and the earlier parts of a paused crawl, have noted.
        state.listen("login", lambda name, value: setattr(self._named(name), "login", value))
        state.listen("actions", lambda name, value: setattr(self._named(name), "settled", value))
        state.listen("stored cookie", self._receive_cookie)

    def of(self, request: Request) -> Jar:
        site = cookie_site(urlparse_cached(request).hostname or "")
        return self._named(repr((request.meta.get("cookiejar"), site)))

    def if_any(self, request: Request) -> Jar | None:
        """None in a crawl that has seen no cookie, which spares it the list of suffixes."""
        return self.of(request) if self._jars else None

    def _named(self, name: str) -> Jar:
        if name not in self._jars:
            self._jars[name] = Jar(name, self._state, self._pages)
        return self._jars[name]

    def _receive_cookie(self, names: list[str], said: list[str] | None) -> None:
        jar, name = self._named(names[0]), names[1]
        if said:
            jar.note_stored_cookie(name, StoredCookie(said[0], self._pages.get(said[1])))
        else:
            jar.note_live_cookies([name])


def _with_action(earlier: str, name: str) -> str:
    return f"{earlier.partition(' ')[0] or name} {digest(earlier, name)}"
