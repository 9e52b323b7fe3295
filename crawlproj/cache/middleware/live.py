"""A request's way through the cache in a live crawl, from the look-up to the spider."""

import time
from dataclasses import replace
from functools import partial

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.http import Response

from crawlproj.cache import policy
from crawlproj.cache.entry import Ref
from crawlproj.cache.finder import Found
from crawlproj.cache.judge import Judge, as_read_only
from crawlproj.cache.keys import echoes
from crawlproj.cache.middleware import conditional, redirects
from crawlproj.cache.middleware.counts import Counts
from crawlproj.cache.middleware.failsafe import FailSafeCache
from crawlproj.cache.middleware.lookup import InFlight, Lookup
from crawlproj.cache.middleware.recording import ExchangeRecorder
from crawlproj.cache.middleware.storing import Storer
from crawlproj.cache.notes import note, notes_of
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cache.session import repeats
from crawlproj.cache.session.downloads import Detour, restore_headers
from crawlproj.cache.session.session import Session
from crawlproj.cache.unpack import BrokenBody
from crawlproj.utils.scrapy_internals import download_task, is_from_scrapy_itself, is_start_request


class Live:
    def __init__(
        self,
        crawler: Crawler,
        cache: FailSafeCache,
        session: Session,
        scrapy_policy: ScrapyPolicy,
        began_empty: bool,
    ) -> None:
        self._crawler, self._cache, self._session = crawler, cache, session
        self._policy, self._counts = scrapy_policy, Counts(crawler, cache, began_empty)
        self._judge = Judge(cache.rules, scrapy_policy, cache.evidence, crawler)
        self._in_flight, self._repeats = InFlight(), repeats.Repeats()
        self.recorder = ExchangeRecorder(crawler, crawler.spider or Spider("shell"), cache)
        self._storer = Storer(crawler, cache, scrapy_policy, self.recorder, began_empty)

    async def answer(self, request: Request, lookup: Lookup) -> Response | Request | None:
        """A stored copy, or a request to make first, or None for a download."""
        behind = self._session.downloads.pages_behind(request)
        self.recorder.begin(request, lookup.asked, lookup.address)
        decision = await self._look_up(request, lookup) if lookup.is_kept else None
        entry = lookup.found.entry
        if entry and decision and decision.action == "hit":
            self._counts.add("hit")
            self._in_flight.release(lookup)
            entry = as_read_only(entry, is_declared=bool(self._session.read_only(request)))
            self.recorder.note_response(request, "cached", lookup.found.ref, entry)
            response = lookup.serve(request, entry, self._session)
            await self._mark_sources(request, lookup)
            return response
        if task := download_task():
            task.add_done_callback(partial(self._end_passage, lookup))
        if decision and decision.fallback and "purpose" not in lookup.notes:
            lookup.old = entry
        if detour := await self._session.downloads.prepare(request, behind):
            return self._take_detour(request, detour)
        if lookup.old and decision and decision.action == "revalidate":
            conditional.add_validators(request, lookup.old)
        self._cache.keys.traits.note_changes(request)
        self._note_sending(request, lookup)
        return None

    async def take_download(
        self, request: Request, lookup: Lookup, response: Response
    ) -> Response | Request:
        self.recorder.note_outcome(request, "unstored")  # Until it is stored.
        self._session.note_download(request, response)
        was_conditional = self._end_download(request, lookup)
        try:
            if confirmed := await self._confirmed(request, lookup, response, was_conditional):
                return confirmed
            await self._store(request, lookup, response)
        except BrokenBody as error:
            return self._refuse(request, lookup, error)
        finally:
            self._in_flight.release(lookup)
        return response

    def take_error(self, request: Request, lookup: Lookup | None, error: Exception) -> None:
        self.recorder.note_error(request, error)
        if lookup:
            self._end_download(request, lookup)
            self._in_flight.release(lookup)

    async def last_word(
        self, request: Request, lookup: Lookup | None, response: Response
    ) -> Response | Request:
        """Make up for a download that has failed for good, and store what the spider is given."""
        status = response.status
        if lookup and (policy.is_transient(status) or "banned" in response.flags):
            response = self.fall_back(request, lookup) or response
        elif _is_refusal(status) and (page := await self._session.downloads.after_refusal(request)):
            return self._take_detour(request, Detour(page, "rebuilt"))
        if response.status in (401, 403, 429) or "banned" in response.flags:
            self.evict_redirects(redirects.hops(request))
        if lookup and lookup.is_kept:
            await self._storer.note_delivery(request, lookup, response)
        self.recorder.note_delivery(request)
        return response

    def fall_back(self, request: Request, lookup: Lookup) -> Response | None:
        if not lookup.old or not self._policy.allows_stale(lookup.old, request):
            return None
        self._counts.add("stale", "errorrecovery")
        lookup.failure = None
        self.recorder.note_response(request, "stale", lookup.found.ref, lookup.old)
        response = lookup.serve(request, lookup.old, self._session)
        response.flags.append("stale")
        return response

    def evict(self, request: Request, lookup: Lookup | None) -> None:
        if lookup and lookup.is_kept:
            self._counts.add("evict")
            # A new request for the page waits until the old copy is marked.
            marking = self._cache.amend(lookup.found.ref, no_reuse="failure")
            self._in_flight.claim(replace(lookup, was_sent=False), marking)
        self.evict_redirects(redirects.hops(request))

    def evict_redirects(self, hops: list[Ref]) -> None:
        """Have them asked for again, since they led nowhere good."""
        for ref in hops:
            self._counts.add("evict")
            self._cache.amend(ref, no_reuse="redirect")

    async def close(self, reason: str) -> None:
        self._counts.log_advice()
        await self.recorder.close(reason)

    async def _look_up(self, request: Request, lookup: Lookup) -> policy.Decision:
        asked, first, purpose = time.time(), lookup.address, lookup.notes.get("purpose")
        is_shared = not purpose and bool(
            self._session.read_only(request) or is_from_scrapy_itself(request)
        )
        if not purpose:
            await self._in_flight.wait(lookup)
        if is_shared:  # One download answers all such requests of the crawl.
            self._in_flight.claim(lookup, download_task())
        else:
            self._number(request, lookup)
        decision = await self._find_and_decide(request, lookup, asked, is_shared=is_shared)
        if decision.action != "hit" and lookup.address is not first and _may_share(request, lookup):
            shared = replace(lookup, address=first)
            hit = await self._find_and_decide(request, shared, asked, is_shared=False)
            if hit.action == "hit" and not shared.is_own:
                lookup.address, lookup.found, decision = first, shared.found, hit
        lookup.cause = decision.cause or lookup.found.cause
        return decision

    def _number(self, request: Request, lookup: Lookup) -> None:
        """A repeated request has an entry of its own, unless it is to replace the first one's."""
        notes, number = lookup.notes, 1
        if "purpose" in notes or notes.get("has_come_back"):
            number = notes.get("number", 1)
        elif repeats.is_poll(request, lookup.address):
            lookup.is_poll = True
        elif not request.meta.get("cache_refresh"):
            number = lookup.number = self._repeats.take_number(request, lookup.address)
            lookup.notes = notes_of(request)
        if number > 1:
            lookup.address = lookup.address.repeated(number)

    def _end_passage(self, lookup: Lookup, task: object) -> None:
        if lookup.number and not lookup.has_answer:
            self._repeats.return_number(lookup.address, lookup.number)

    async def _find_and_decide(
        self, request: Request, lookup: Lookup, asked: float, *, is_shared: bool
    ) -> policy.Decision:
        finder = self._cache.finder(lookup.max_size)
        lookup.found = await finder.own(
            request, lookup.address, self._session.cookie_names(request)
        )
        # Its token may differ by now, and another download could end the session of the first.
        fresh = Ref.parse(lookup.notes["fresh"]) if "fresh" in lookup.notes else None
        if fresh and fresh.url == lookup.address.url and (copy := await finder.read(fresh)):
            lookup.found = Found(fresh, copy)
        if (entry := lookup.found.entry) and entry.traits is None:
            await self._storer.adopt(request, lookup, self._session)
        is_own = lookup.is_own = entry is not None and entry.run == self._storer.run
        purpose = lookup.notes.get("purpose")
        if purpose == "rebuild" and is_own:  # The crawl has just caught up with it.
            return policy.Decision("hit", "")
        if purpose:
            return policy.not_reused("session")
        if lookup.found.entry and self._session.is_action(request):
            return policy.not_reused("action")
        ignores_some = self._cache.keys.traits.ignored
        if entry and ignores_some and echoes.lacks_a_value(entry, lookup.address.ignored):
            return policy.not_reused("echo")
        # Another worker, or an earlier part, has stored it. A resumed crawl only begins again.
        is_resumed = self._crawler.settings["JOBDIR"] and is_start_request(request)
        is_repeat = is_own and request.dont_filter and not is_shared and not is_resumed
        decision, lookup.disputed = await self._judge.decide(
            finder,
            request,
            lookup.found,
            asked=asked,
            session=self._session.traits(request),
            again=lookup.is_poll or is_repeat or bool(is_own and lookup.notes.get("has_come_back")),
        )
        return decision

    def _take_detour(self, request: Request, detour: Detour) -> Request:
        if detour.kind == "rebuilt":
            self.recorder.note_outcome(request, "rebuilt")
            return detour.request
        if detour.kind == "renewed":
            self.recorder.note_outcome(request, "retried")
            note(detour.request, parent=notes_of(request)["parent"])
        return redirects.pass_filter_once(detour.request)

    def _note_sending(self, request: Request, lookup: Lookup) -> None:
        if b"Cookie" not in request.headers:
            return
        jar = self._session.jars.of(request)
        lookup.jar_changes = -1 if jar.is_acting else jar.changes
        if self._session.is_action(request) and (task := download_task()):
            jar.begin_action(request)
            task.add_done_callback(lambda _: jar.end_action(request, ""))

    def _end_download(self, request: Request, lookup: Lookup) -> bool:
        """Return whether we had made the request conditional."""
        was_conditional = conditional.remove_validators(request)
        restore_headers(request)
        self._cache.keys.traits.note_changes(request)
        # Counted here and not at the look-up, which a request repeats if it is sent back to wait.
        if lookup.is_kept and not lookup.was_sent and not lookup.old:
            self._counts.add("miss")
        lookup.was_sent = True
        return was_conditional

    async def _confirmed(
        self, request: Request, lookup: Lookup, reply: Response, was_conditional: bool
    ) -> Response | None:
        """The old copy, if the site's reply says that it still holds."""
        if not (old := lookup.old) or policy.is_transient(reply.status):
            return None
        if was_conditional and reply.status == 304:
            old = await self._storer.renew(lookup, old, reply)
        elif not lookup.disputed or not self._policy.is_still_valid(old, reply, request):
            return None
        self._counts.add("revalidate")
        self.recorder.note_response(request, "cached", lookup.found.ref, old)
        response = lookup.serve(request, old, self._session, confirmation=reply)
        await self._mark_sources(request, lookup)
        return response

    async def _store(self, request: Request, lookup: Lookup, response: Response) -> None:
        session, leads_back = self._session, redirects.leads_back(request, response)
        lookup.step = session.step_of(request, lookup.address, response, leads_back=leads_back)
        await self._storer.invalidate(request, response)
        if lookup.is_kept:
            await self._counts.note_download(request, lookup, response)
            jar = session.jars.if_any(request) if b"Cookie" in request.headers else None
            has_raced = jar is not None and jar.changes != lookup.jar_changes
            if not await self._storer.store(request, lookup, response, has_raced=has_raced):
                self._counts.note_unstored(response)
        if not policy.is_transient(response.status) and "banned" not in response.flags:
            lookup.note_answer(request, response.status, session)
            await self._mark_sources(request, lookup)

    async def _mark_sources(self, request: Request, lookup: Lookup) -> None:
        for ref in self._session.sources_of(request, lookup.step, is_poll=lookup.is_poll):
            await self._storer.mark_source(ref)

    def _refuse(self, request: Request, lookup: Lookup, error: BrokenBody) -> Response | Request:
        """Treat a broken body as the failed download that it is."""
        self._counts.add("broken")
        retry, spider = None, self._crawler.spider
        may_retry = self._crawler.settings.getbool("RETRY_ENABLED")
        if spider and may_retry and not request.meta.get("dont_retry"):
            retry = get_retry_request(request, spider=spider, reason=error)
        if result := retry or self.fall_back(request, lookup):
            return result
        raise error


def _is_refusal(status: int) -> bool:
    return status >= 400 and not policy.is_lasting(status)


def _may_share(request: Request, lookup: Lookup) -> bool:
    """Whether a repeat with no copy of its own may have the first one's.

    The duplicate filter lets a link to a start page by once, which the spider did not mean. And a
    stored redirect was followed for that copy's sake, since its own target may have lapsed.
    """
    is_link = not request.dont_filter and not lookup.address.ignored
    return is_link or bool(redirects.hops(request) and "cache_timestamp" in request.meta)
