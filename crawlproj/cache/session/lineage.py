"""Tells each new request what it follows from."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from scrapy import Request

from crawlproj.cache.notes import Notes, notes_of, set_notes
from crawlproj.cache.session import steps, tokens
from crawlproj.cache.session.actions import READING
from crawlproj.cache.session.stored_pages import StoredPage, StoredPages
from crawlproj.cache.session.suppliers import Delivered, Suppliers
from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_yielded

_OF_A_COPY = ("changed", "cookies", "cookies_v1", "own_headers", "has_validators")


@dataclass(slots=True)
class Invocation:
    """One call of a callback. What it downloads by itself counts for its later requests."""

    page: Delivered | None = None
    exchange: str = ""
    after: str = ""
    above: StoredPage | None = None
    trail: list[str] = field(default_factory=list)
    unfiltered: int = 0  # How many such requests it has yielded.
    is_running: bool = True


# A download's task inherits the context of the callback that awaits it.
_current: ContextVar[Invocation | None] = ContextVar("call", default=None)


class Lineage:
    def __init__(self, pages: StoredPages, suppliers: Suppliers, ignored: frozenset[str]) -> None:
        self._pages, self._suppliers, self._ignored = pages, suppliers, ignored
        self.outside = Invocation()  # For `start`, and for signal handlers.

    def begin_call(self, request: Request, page: Delivered | None) -> None:
        notes = notes_of(request)
        after = notes.get("after", "")
        if cookies := notes.get("cookies"):
            after = steps.after(after, steps.Step("cookies", cookies))
        above, exchange = self._pages.get(notes.get("above", "")), notes.get("parent", [""])[0]
        _current.set(Invocation(page, exchange, after, above, notes.get("trail", [])))

    def current_call(self) -> Invocation:
        call = _current.get()
        return call if call and call.is_running else self.outside

    def call_of(self, request: Request) -> Invocation | None:
        """None for a request that was yielded, and so is no part of a running call."""
        is_apart = is_yielded(request) or is_from_scrapy_itself(request)
        return None if is_apart else self.current_call()

    def note_yielded(self, request: Request, call: Invocation) -> None:
        call.unfiltered += request.dont_filter
        self._pass_on(request, call, position=call.unfiltered if request.dont_filter else 0)

    def note_unyielded(self, request: Request, *, is_inline: bool) -> None:
        """For one that is given to the engine, to be queued or to be downloaded at once."""
        if "parent" not in notes_of(request) and (call := self.call_of(request)):
            self._pass_on(request, call, is_inline=is_inline)

    def _pass_on(
        self, request: Request, call: Invocation, *, position: int = 0, is_inline: bool = False
    ) -> None:
        notes, page = _of_a_copy(notes_of(request)), call.page
        notes["parent"] = [call.exchange, position]
        if call.after:
            notes["after"] = call.after
        if call.above:
            notes["above"] = call.above.id
        if is_inline:
            notes["is_inline"] = True
        # An ignored timestamp gets a repeat past the duplicate filter too.
        may_repeat = is_inline or request.dont_filter or bool(self._ignored)
        if may_repeat and call.trail and (page or is_inline):
            notes["trail"] = call.trail
        if found := self._suppliers.tokens(tokens.values_of(request, self._ignored), page):
            notes["tokens"] = [list(token) for token in found]
        if page:
            notes |= self._from_page(request, page, may_repeat=may_repeat, is_inline=is_inline)
        set_notes(request, notes)

    def _from_page(
        self, request: Request, page: Delivered, *, may_repeat: bool, is_inline: bool
    ) -> Notes:
        own, notes = notes_of(page.request), Notes()
        is_read = request.method in READING
        if own.get("purpose") == "rebuild":
            notes["is_rebuilt"] = True
        if page.is_stored and not is_inline and (not is_read or "?" in request.url):
            notes["maker"] = page.as_stored_page(self._pages)
        if page.is_form and not is_read and own.get("entry"):
            notes["form"] = own["entry"]
        if page.request.method not in READING and own.get("entry"):
            notes["post"] = own["entry"]
        elif may_repeat and "post" in own:
            notes["post"] = own["post"]
        return notes


def _of_a_copy(notes: Notes) -> Notes:
    """A spider may copy a request or its meta, which has been through the middlewares."""
    kept: Notes = {name: notes[name] for name in _OF_A_COPY if name in notes}  # type: ignore[assignment, literal-required]
    return kept
