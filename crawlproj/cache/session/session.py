"""One crawl's sessions, as the cache sees them."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.keys import Address, Keys
from crawlproj.cache.keys.traits import (
    ACTIONS,
    AFTER,
    LOGIN,
    Traits,
    cookie_pairs,
    sent_cookies,
    split_cookie,
)
from crawlproj.cache.keys.words import digest
from crawlproj.cache.notes import Notes, note, notes_of
from crawlproj.cache.session import actions, logins, repeats, steps, tokens
from crawlproj.cache.session.actions import Ending
from crawlproj.cache.session.downloads import Downloads
from crawlproj.cache.session.jars import Jar, Jars
from crawlproj.cache.session.lineage import Lineage
from crawlproj.cache.session.steps import Step
from crawlproj.cache.session.stored_pages import StoredPage, StoredPages
from crawlproj.cache.session.suppliers import Suppliers
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_robots_txt

# A login's client makes these anew each time, and they don't choose the user.
_ONE_TIME_FIELDS = ("nonce", "timestamp", "otp", "totp")


class Addresses(NamedTuple):
    asked: Address  # With its tokens, which a replay will have too.
    stored: Address  # With their labels, which a later crawl will have too.


class Session:
    def __init__(
        self,
        crawler: Crawler,
        keys: Keys,
        rules: policy.Rules,
        read: Callable[[Ref], Awaitable[Entry | None]],
    ) -> None:
        self._keys, self._rules = keys, rules
        self.pages = StoredPages(crawler)
        self.jars, self.suppliers = Jars(state_of(crawler), self.pages), Suppliers(self.pages)
        self.lineage = Lineage(self.pages, self.suppliers, keys.traits.ignored)
        self.downloads = Downloads(crawler, self.pages, self.jars, read)
        crawler.signals.connect(self._note_queued, signals.request_scheduled)

    def read_only(self, request: Request) -> bool | None:
        return actions.declared_read_only(request, self._rules.read_only)

    def is_action(self, request: Request) -> bool:
        """Whether it is one however it is answered."""
        read_only, is_logged_in = self.read_only(request), self._is_logged_in(request)
        return actions.is_action(request, read_only=read_only, is_logged_in=is_logged_in)

    def addresses(self, request: Request) -> Addresses:
        """Call it once the request has passed the other middlewares."""
        if request.cookies:
            self._keys.remember_cookies(request)
            names = [str(name) for name, _ in cookie_pairs(request)]
            self.jars.of(request).note_live_cookies(names, self._keys.traits.given_cookies(request))
        self._note_added_headers(request)
        traits = self.traits(request)
        asked = self._keys.address(request, traits)
        left_out = [
            token
            for token in tokens.tokens_of(request)
            if token.is_left_out(request) and not self._keys.is_ignored(token.name)
        ]
        labels = {token.name.lower(): token.label for token in left_out}
        if request.method != "GET" and logins.is_login(request):
            labels = dict.fromkeys(_ONE_TIME_FIELDS, "") | labels
        if not labels:
            return Addresses(asked, asked)
        stored = self._keys.address(request, traits, labels)
        for token in left_out:
            if token.is_from_action and token.part != "header":  # The page's links may repeat it.
                stored.ignored[token.name.lower()] = token.text
        return Addresses(asked, stored)

    def step_of(
        self, request: Request, address: Address, response: Response, *, leads_back: bool = False
    ) -> Step:
        """The step that the session takes with a response that is new to the cache."""
        has_say = response.status != 200 or b"Set-Cookie" in response.headers
        ending = Ending.of(
            response.status, convert.header_pairs(response.headers) if has_say else ()
        )
        kind = actions.kind_of(
            request,
            ending,
            read_only=self.read_only(request),
            is_logged_in=self._is_logged_in(request),
            leads_back=leads_back,
        )
        if kind in steps.ACTIONS:
            body = convert.json_body(response)
            return Step(kind, digest(address.name, actions.name_ending(ending, body)))
        if kind == "preference":
            return Step(kind, digest(actions.preferences(request, ending.cookies)))
        return Step(kind, address.name) if kind else Step()

    def note_download(self, request: Request, response: Response) -> None:
        if lines := response.headers.getlist(b"Set-Cookie"):
            names = [split_cookie(line.decode("latin-1"))[0] for line in lines]
            self.jars.of(request).note_live_cookies(names)

    def note_stored_answer(
        self, request: Request, notes: Notes, response: Response, *, was_asked: bool, is_own: bool
    ) -> StoredPage | None:
        """Leave only the cookies that Scrapy's jar may have. Return the page if a session needs it.

        `notes` are the request's before its answer. `was_asked` says that the site confirmed it,
        and `is_own` that this crawl has downloaded it.
        """
        lines, page = response.headers.getlist(b"Set-Cookie"), None
        is_missed = lines or (b"Cookie" in request.headers and not was_asked)
        if is_missed and not (is_own or self._rules.offline or is_robots_txt(request)):
            page = self.pages.add(request, notes, is_redirect=response.status in policy.REDIRECTS)
            note(request, above=page.id)
            if notes.get("is_inline") and (call := self.lineage.call_of(request)):
                call.above = page
        if lines and not request.meta.get("dont_merge_cookies"):
            taken = self.jars.of(request).take_stored_cookies(request, lines, page)
            response.headers.setlist(b"Set-Cookie", taken)
        return page

    def cookie_names(self, request: Request) -> set[str]:
        """The cookies that the request's jar has been given, live or from the cache."""
        jar = self.jars.if_any(request)
        return jar.cookie_names if jar else set()

    def note_answer(self, request: Request, address: Address, step: Step) -> None:
        """Whether stored or downloaded, it counts for the requests that follow from it."""
        notes, call = notes_of(request), self.lineage.call_of(request)
        changes = Notes(trail=repeats.extended(notes.get("trail", []), address))
        if call and notes.get("is_inline"):
            call.trail = repeats.extended(call.trail, address)
        if step.kind == "hop":
            changes["hop"] = str(step)
        elif step.kind:
            changes["after"] = steps.after(notes.get("after", ""), step)
            if call:
                call.after = changes["after"]
        note(request, **changes)
        if step.kind == "session":
            self.jars.of(request).end_action(request, step.name)
        elif step.kind == "login":
            self.jars.of(request).login = step.name
        elif step.kind in ("choice", "preference") and "purpose" not in notes:
            jar = self.jars.of(request)
            jar.choices = digest(jar.choices, step.name)

    def sources_of(self, request: Request, step: Step, *, is_poll: bool) -> list[Ref]:
        """The pages that the next crawl would have to catch up with, or whose answer has lapsed."""
        notes, is_sent = notes_of(request), step.kind in steps.NO_REUSE or is_poll
        found = [
            token.entry
            for token in tokens.tokens_of(request)
            if is_sent or (token.name == "authorization" and not self._keys.is_ignored(token.name))
        ]
        if step.kind in steps.ACTIONS:
            found.append(notes.get("form", []))
        if is_poll:
            found.append(notes.get("post", []))
        return [Ref.parse(entry) for entry in found if entry]

    def traits(self, request: Request) -> Traits:
        notes = notes_of(request)
        after = notes.get("after", "")
        if hop := notes.get("hop"):
            after = steps.after(after, Step.parse(hop))
        jar = self.jars.if_any(request)
        if jar and jar.given and (others := self._given_by_others(request, jar, after)):
            after = steps.after(after, Step("preference", digest(others)))
        traits = {AFTER: after} if after else {}
        if jar:
            traits |= {LOGIN: jar.login, ACTIONS: "" if is_robots_txt(request) else jar.actions}
        return {name: value for name, value in traits.items() if value}

    def _given_by_others(self, request: Request, jar: Jar, after: str) -> list[str]:
        """The hash of each `cookies=` that it carries from a request which is not above it."""
        if is_from_scrapy_itself(request):
            return []
        own, above = self._keys.traits.given_cookies(request), steps.marks_of(after)
        given = {jar.given.get(name, "") for name in sent_cookies(request)} - {"", own}
        return sorted(each for each in given if Step("cookies", each).mark not in above)

    def _note_added_headers(self, request: Request) -> None:
        """A middleware may add the token that a callback has left for it."""
        if values := list(tokens.header_values(request)):
            known = tokens.tokens_of(request)
            added = [v for v in values if all(token.text != v.text for token in known)]
            if found := self.suppliers.tokens(added, None):
                note(request, tokens=[list(token) for token in (*known, *found)])

    def _is_logged_in(self, request: Request) -> bool:
        jar = self.jars.if_any(request)
        return bool(jar and (jar.login or jar.actions))

    def _note_queued(self, request: Request) -> None:
        is_new, call = "parent" not in notes_of(request), self.lineage.call_of(request)
        self.lineage.note_unyielded(request, is_inline=False)
        jar = self.jars.if_any(request) if is_new and call is self.lineage.outside else None
        if call and jar and jar.choices:  # An errback or a signal handler has made it.
            note(request, after=steps.after(call.after, Step("preference", jar.choices)))
        self.pages.note_queued(request)
