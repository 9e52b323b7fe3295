"""Pages with their versions.

Every change writes the earlier versions first, and then swaps the current copy if nobody else has.
So a kill or a lost race leaves at worst a spare record, which readers pass over.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from cachetools import LRUCache

from crawlproj.cache.entry import Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheUnavailable
from crawlproj.cache.policy import CLOCK_SKEW_SECS
from crawlproj.cache.storage import captures
from crawlproj.cache.storage.pages import Pages, TooLarge
from crawlproj.cache.storage.timeline import LONGEST_CHAIN, Timeline, family_of
from crawlproj.cache.stores.base import BATCH, Store, same_head

_TRIES = 100
_OF_THE_VERSION = ("stored", "sightings", "repeats")
_BODIES_BYTES = 32_000_000
_KEPT_CHAINS = 1000


class Replacement(NamedTuple):
    current: Entry | None  # None leaves the current copy as it is.
    outdated: Sequence[Info] = ()  # Records to delete afterwards.
    is_last: bool = True


class Storage(Pages):
    def __init__(
        self,
        store: Store,
        *,
        history: bool = True,
        as_of: float | None = None,
        put_in_since: float = math.inf,
    ) -> None:
        """A copy that the user has put in after `put_in_since` is given in spite of `as_of`."""
        super().__init__(store)
        self.keeps_history, self.as_of = history, as_of
        self._put_in_since, self.bytes_written = put_in_since, 0
        # For a page that was just written: when its copy was stored, and how many records need it.
        self._chains: LRUCache[bytes, tuple[float, int]] = LRUCache(_KEPT_CHAINS)
        self._bodies: LRUCache[bytes, bytes] = LRUCache(_BODIES_BYTES, lambda b: len(b) + 200)

    async def read(self, ref: Ref) -> Entry | None:
        [blob] = await self.store.get([ref])
        return await self.answer(ref, blob)

    async def answer(self, ref: Ref, blob: bytes | None, max_size: int = 0) -> Entry | None:
        """What the page says now, or said at `as_of`. `blob` is its current record."""
        if blob is None:
            return None
        if (when := self.as_of) is None:
            entry = await self.decode(ref, blob, max_size)
            return None if entry.ended else entry
        then = await self._intact(ref, blob)
        if then and then.put_in > self._put_in_since:
            when = math.inf
        if not then or then.stored > when:
            timeline = await self.timeline(ref)
            then = await timeline.read(info) if (info := timeline.at(when)) else None
            if not timeline.current and (not then or then.ended <= when):
                await self.decode(ref, blob)  # It may have been the answer, so name its damage.
        if not then or 0 < then.ended <= when:
            return None
        if max_size and len(then.body) > max_size:
            raise TooLarge
        return replace(then, validated=min(then.validated, when), ended=0)

    async def timeline(self, ref: Ref) -> Timeline:
        [blob] = await self.store.get([ref])
        for _ in range(_TRIES):
            timeline = await self._timeline(ref, await self._intact(ref, blob))
            before, [blob] = blob, await self.store.get([ref])
            if same_head(before, blob):
                return timeline
        raise _too_busy(ref)

    async def has_versions(self) -> bool:
        return await self._has_shelf() and bool(await anext(self.store.history.scan(), None))

    async def write(self, key: bytes, entry: Entry, *, is_first: bool = False) -> None:
        """Make a download the current copy. `is_first` saves a read if there is likely none."""
        ref = Ref(key, entry.url)
        archived: list[Entry] = []  # By tries that another writer has beaten.

        async def plan(old: Entry | None) -> Replacement:
            if not old:
                return Replacement(entry)
            if archived:
                await self._close_gap(ref, old, archived.pop())
            if old.validated > entry.validated + CLOCK_SKEW_SECS:
                # A step of its own, so that every writer gives the version the same first time.
                return Replacement(_seen_before(old, entry.stored), is_last=False)
            new = _seen_after(entry, old.validated)
            if old.is_same_answer(new) and not old.ended:
                kept: dict[str, Any] = {name: getattr(old, name) for name in _OF_THE_VERSION}
                return Replacement(replace(new, put_in=new.put_in or old.put_in, **kept))
            if self.keeps_history and not old.ended:
                archived.append(old)
            return await self._succeed(ref, old, new, keep=self.keeps_history)

        await self._change(ref, plan, is_first=is_first)

    async def amend(self, ref: Ref, **changes: Any) -> None:
        """Change what is noted about the current copy, if there is one."""
        await self.edit(ref, partial(replace, **changes))

    async def edit(self, ref: Ref, edit: Callable[[Entry], Entry]) -> None:
        """Change the current copy, if there is one, with no new version."""

        async def plan(old: Entry | None) -> Replacement:
            if not old or (new := edit(old)) == old:
                return Replacement(None)
            return Replacement(new) if new.body == old.body else await self._succeed(ref, old, new)

        await self._change(ref, plan)

    async def add_capture(self, key: bytes, capture: Entry) -> bool:
        """Put a copy of any date among the page's versions. Return whether it told anything new."""
        ref, is_news = Ref(key, capture.url), False

        async def plan(old: Entry | None) -> Replacement:
            nonlocal is_news
            if old and old.changes:  # They are worked out again, with the capture.
                return Replacement(replace(old, changes=[]), is_last=False)
            is_news = not old or old.validated < capture.validated
            if not old or not self.keeps_history:
                return await self._succeed(ref, old, capture) if is_news else Replacement(None)
            change = await self._fit(await self._timeline(ref, old), capture)
            is_news = change is not None
            return change or Replacement(None)

        await self._change(ref, plan)
        return is_news

    async def delete(self, refs: Sequence[Ref]) -> None:
        """Delete pages and their versions. Those go first, since the page is what finds them."""
        await self._delete_families(refs)
        await self.store.delete(refs)
        await self._delete_families(refs)  # A running crawl may have added one in between.

    async def _delete_families(self, refs: Sequence[Ref]) -> None:
        for ref in refs if await self.has_versions() else ():
            await self.delete_versions(await self.store.history.starting_with(family_of(ref)))

    async def delete_versions(self, infos: Sequence[Info]) -> None:
        oldest_first = [info.ref for info in sorted(infos, key=lambda info: info.stored)]
        for start in range(0, len(infos), BATCH):
            await self.store.history.delete(oldest_first[start : start + BATCH])

    async def _change(
        self,
        ref: Ref,
        plan: Callable[[Entry | None], Awaitable[Replacement]],
        *,
        is_first: bool = False,
    ) -> None:
        await self.store.upgrade()
        for attempt in range(_TRIES):
            [blob] = [None] if is_first and not attempt else await self.store.get([ref])
            current, outdated, is_last = await plan(await self._intact(ref, blob))
            if current:
                info, new_blob = await self.encode(ref.key, current)
                if not await self.store.swap(info, new_blob, blob):
                    continue
                self.bytes_written += info.stored_size
            if outdated:
                await self.delete_versions(outdated)
            if is_last:
                return
        raise _too_busy(ref)

    async def _succeed(
        self, ref: Ref, old: Entry | None, new: Entry, *, keep: bool = False
    ) -> Replacement:
        """Prepare for `new` to replace `old`, whose body the earlier versions may need."""
        if not old:
            return Replacement(new)
        if keep:
            # Listing the versions for each of a URL's batches would take quadratic time.
            stored, chain = self._chains.pop(ref.key, (None, 0))
            if stored == old.stored:
                timeline = Timeline(self.store.history, ref, old, [], self._bodies)
            else:
                timeline, chain = await self._timeline(ref, old), 0
            chain = await self._archive(timeline, old, new, chain)
            if not timeline.has_spares:
                self._chains[ref.key] = new.stored, chain
            return Replacement(new, timeline.doubles)
        timeline = await self._timeline(ref, old)
        needy = [i for i in timeline.earlier if timeline.base_of(i) is timeline.top]
        rewritten = []
        for info in needy if old.body != new.body else ():
            with suppress(CacheDamaged):
                if (await timeline.write(await timeline.read(info), new.body)).key != info.key:
                    rewritten.append(info)
        return Replacement(new, rewritten)

    async def _archive(self, timeline: Timeline, old: Entry, new: Entry, unlisted: int = 0) -> int:
        """Return how many records need `new`. `unlisted` need `old`, and are not in `timeline`."""
        assert timeline.top
        old = replace(old, changes=[], ended=min(old.ended or new.stored, new.stored))
        chain = timeline.chain_length(timeline.top) + unlisted
        info = await timeline.write(old, new.body if chain < LONGEST_CHAIN else None)
        self.bytes_written += info.stored_size
        return chain if info.dictionary else 0

    async def _close_gap(self, ref: Ref, current: Entry, archived: Entry) -> None:
        """Our record of it may have replaced the winner's, and ends before the winner's begins."""
        timeline = await self._timeline(ref, current)
        for later, info in pairwise(timeline.versions):
            if info.stored == archived.stored:
                with suppress(CacheDamaged):
                    if (version := await timeline.read(info)).ended < later.stored:
                        base = await _readable(timeline, timeline.base_of(info))
                        version = replace(version, ended=later.stored)
                        await timeline.write(version, base.body if base else None)

    async def _fit(self, timeline: Timeline, capture: Entry) -> Replacement | None:
        before = next((i for i in timeline.versions if i.stored <= capture.stored), None)
        after = next((i for i in reversed(timeline.versions) if i.stored > capture.stored), None)
        earlier, later = [await _readable(timeline, info) for info in (before, after)]
        if (fit := captures.fit(capture, earlier, later)) == (earlier, [], later):
            return None
        if earlier and not fit.earlier:  # The capture splits it, and its tail takes its place.
            after, later, before = before, earlier, None
        if before is timeline.top and fit.earlier and fit.between:
            await self._archive(timeline, fit.earlier, capture)
            return Replacement(capture, timeline.doubles)
        has_room = after and later and timeline.has_room_on(after, len(fit.between))
        base, written = later.body if later and has_room else None, set()
        for entry in reversed(fit.between):
            written.add((await timeline.write(entry, base)).key)
            base = entry.body if has_room else None
        current, outdated = None, []
        for info, old, new in ((before, earlier, fit.earlier), (after, later, fit.later)):
            if info and new and new != old:
                if info is timeline.top:
                    current = new
                    continue
                own_base = await _readable(timeline, timeline.base_of(info))
                written.add((await timeline.write(new, own_base.body if own_base else None)).key)
                outdated.append(info)
        return Replacement(current, [info for info in outdated if info.key not in written])

    async def _timeline(self, ref: Ref, current: Entry | None) -> Timeline:
        has_shelf, history = await self._has_shelf(), self.store.history
        listed = await history.starting_with(family_of(ref)) if has_shelf else []
        return Timeline(history, ref, current, listed, self._bodies)

    async def _has_shelf(self) -> bool:
        """Format version 1 has no place for earlier versions."""
        return await self.store.has_version(2)

    async def _intact(self, ref: Ref, blob: bytes | None) -> Entry | None:
        with suppress(CacheDamaged):
            return None if blob is None else await self.decode(ref, blob)
        return None


def _seen_before(entry: Entry, when: float) -> Entry:
    """Mend the times of a copy that was stored while a clock was ahead."""
    last = math.nextafter(when, 0)
    return replace(entry, stored=min(entry.stored, last), sightings=[], validated=last)


def _seen_after(entry: Entry, when: float) -> Entry:
    """Of two workers, the one that writes last may have downloaded first."""
    first = math.nextafter(when, math.inf)
    return replace(entry, stored=max(entry.stored, first), validated=max(entry.validated, first))


async def _readable(timeline: Timeline, info: Info | None) -> Entry | None:
    with suppress(CacheDamaged):
        return await timeline.read(info) if info else None
    return None


def _too_busy(ref: Ref) -> CacheUnavailable:
    return CacheUnavailable(f"Other writers keep changing the stored copy of {ref.url}")
