"""One passage of a request through the cache, and the wait for a twin that is downloading."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.finder import Found
from crawlproj.cache.keys import Address, echoes
from crawlproj.cache.middleware import redirects
from crawlproj.cache.notes import Notes, note, notes_of
from crawlproj.cache.session.session import Session
from crawlproj.cache.session.steps import ACTIONS, Step
from crawlproj.cache.session.stored_pages import StoredPage
from crawlproj.cache.session.suppliers import Delivered


@dataclass(slots=True)
class Lookup:
    asked: Address  # With the request's tokens.
    address: Address  # Where its answer is stored.
    found: Found
    notes: Notes  # The request's, before its answer.
    max_size: int
    is_kept: bool = True  # False if `dont_cache` or HTTPCACHE_POLICY keeps it out of the cache.
    number: int = 0  # Which of the crawl's requests for the page it is, if it counts as one.
    is_poll: bool = False
    is_own: bool = False  # Whether this crawl has downloaded the copy that was found.
    jar_changes: int = 0  # How many its cookie jar had seen when it was sent, or -1 amid one.
    old: Entry | None = None  # The copy that wasn't fresh enough, but may stand in.
    cause: str = ""  # Why a stored copy is not reused.
    disputed: bool = False  # HTTPCACHE_POLICY alone called it stale.
    was_sent: bool = False
    has_answer: bool = False  # Other than one that is worth a retry.
    in_cache: bool = False
    step: Step = field(default_factory=Step)
    failure: Response | None = None  # To be stored, unless a retry does better.
    time: float | None = None  # In a replay, when the run got the response.
    stored_cookies: list[bytes] = field(default_factory=list)
    stored_page: StoredPage | None = None

    def serve(
        self, request: Request, entry: Entry, session: Session, confirmation: Response | None = None
    ) -> Response:
        """Make a stored copy the answer. `confirmation` is the site's, if it has been asked."""
        self.in_cache, self.step = True, Step.parse(entry.step)
        request.meta["cache_timestamp"] = entry.validated
        response = convert.to_response(echoes.restore(entry, self.address.ignored), request)
        self.stored_cookies = response.headers.getlist(b"Set-Cookie")
        if confirmation and (live := confirmation.headers.getlist(b"Set-Cookie")):
            response.headers.setlist(b"Set-Cookie", live)
        else:
            self.stored_page = session.note_stored_answer(
                request, self.notes, response, was_asked=bool(confirmation), is_own=self.is_own
            )
        self.note_answer(request, entry.status, session)
        return response

    def note_answer(self, request: Request, status: int, session: Session) -> None:
        self.has_answer = True
        session.note_answer(request, self.address, self.step)
        note(request, entry=self.found.ref.as_json() if self.in_cache else [])
        if status in policy.REDIRECTS and self.in_cache:
            redirects.note_hop(request, self.found.ref)

    def delivered(self, request: Request, response: Response) -> Delivered:
        involves_cookies = b"Cookie" in request.headers or b"Set-Cookie" in response.headers
        was_form = self.cause == "source" or notes_of(request).get("purpose") == "rebuild"
        return Delivered(
            request,
            response,
            self.address.name + self.notes.get("after", ""),
            self.notes,
            is_action=self.step.kind in ACTIONS,
            is_stored="cached" in response.flags and not self.is_own,
            is_form=involves_cookies or was_form,
            stored_page=self.stored_page,
        )


class InFlight:
    """The look-up, if any, that is getting each page."""

    def __init__(self) -> None:
        self._claims: dict[str, tuple[Lookup, asyncio.Event]] = {}

    async def wait(self, lookup: Lookup) -> None:
        while claim := self._claims.get(lookup.address.name):
            twin, released = claim
            await released.wait()
            if twin.was_sent and not twin.in_cache:
                return  # There is nothing to share, so don't go one by one.

    def claim(self, lookup: Lookup, task: asyncio.Task[Any] | None) -> None:
        """The task's end releases it at the latest, since other middlewares can skip our hooks."""
        if task and lookup.address.name not in self._claims:
            self._claims[lookup.address.name] = lookup, asyncio.Event()
            task.add_done_callback(lambda _: self.release(lookup))

    def release(self, lookup: Lookup) -> None:
        if (claim := self._claims.get(lookup.address.name)) and claim[0] is lookup:
            del self._claims[lookup.address.name]
            claim[1].set()
