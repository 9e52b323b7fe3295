"""Finds the entry that answers a request, among the variants of its page."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from scrapy import Request

from crawlproj.cache.entry import CallbackRecord, Entry, Info, Ref
from crawlproj.cache.keys import Address, Keys, vary
from crawlproj.cache.keys.traits import REPEAT, SESSION, Traits, is_personal
from crawlproj.cache.storage import Storage

MOST_VARIANTS = 16  # For the headers that Vary names. Those that a spider chooses have no limit.
FAILURE = "failure"  # The slot for an answer that must not replace the good copy.
_MOST_COMPARED = 200
_LOST = {
    "deleted": "the version that the run got has been deleted, or HTTPCACHE_HISTORY is off",
    "stopped": "the run stopped before it got that far",
    "unstored": "the answer that the run got was not stored",
}


class Found(NamedTuple):
    ref: Ref  # Where the entry is or, with none, where the answer is to go.
    entry: Entry | None = None
    cause: str = ""  # With no entry: a key of `policy.CAUSES`, if other requests have the page.
    differences: frozenset[str] = frozenset()  # The traits in which the nearest of those differs.


@dataclass(slots=True)
class Finder:
    keys: Keys
    read: Callable[[Ref], Awaitable[Entry | None]]
    starting_with: Callable[[Ref], Awaitable[list[Info]]]
    records: Callable[[list[bytes]], Awaitable[list[CallbackRecord]]]
    offline: bool = False
    as_of: float | None = None

    @classmethod
    def of(cls, keys: Keys, storage: Storage, *, offline: bool = False) -> Self:
        store = storage.store
        return cls(keys, storage.read, store.starting_with, store.records, offline, storage.as_of)

    async def own(
        self, request: Request, address: Address, set_cookies: Collection[str] = ()
    ) -> Found:
        """The copy that was stored for this very request."""
        ref = home = address.ref
        entry = await self.read(ref)
        if entry and not address.traits and not await self._is_own(request, address, ref, entry):
            ref = home = address.variant()  # A request with traits has adopted the plain key.
            entry = await self.read(ref)
        if not entry and address.old_key != ref.key and REPEAT not in address.traits:
            ref = address.old
            if (entry := await self.read(ref)) and not await self._is_own(
                request, address, ref, entry
            ):
                return Found(home, cause="variant")
        if not entry and (other := address.imported) not in (home, address.old):
            capture = await self.read(other) if REPEAT not in address.traits else None
            if capture and capture.traits is None:
                ref = other
                entry = capture if await self._is_own(request, address, ref, capture) else None
        if not entry:
            return Found(home)
        ignored, oldest = self.keys.traits.ignored, (entry.validated, ref)
        for slot in range(1, MOST_VARIANTS + 1):
            if not entry.vary or vary.matches(request, entry, ref.key, ignored, set_cookies):
                if entry.traits and not await self._is_own(request, address, ref, entry):
                    return Found(ref, cause="variant")  # Its jar has made other actions.
                return Found(ref, entry)
            oldest = min(oldest, (entry.validated, ref))
            ref = address.variant(slot)
            if slot < MOST_VARIANTS and not (entry := await self.read(ref)):
                return Found(ref, cause="vary")
            assert entry
        return Found(oldest[1], cause="vary")

    async def latest(self, found: Found, address: Address) -> Found:
        """The failure that the site has answered with since `found`, if there is one."""
        ref = address.variant(FAILURE)
        failure = await self.read(ref)
        is_later = failure and (not found.entry or failure.stored >= found.entry.stored)
        return Found(ref, failure) if is_later else found

    async def other_variant(
        self, request: Request, address: Address, may_differ: Callable[[str], bool]
    ) -> Found:
        """The newest copy that differs only in such traits, or else what stands in the way."""
        refused = Found(address.ref)
        for prefix in (address.kin, address.family):
            usable = []
            for variant in await self.variants(request, address, prefix):
                blocking = frozenset(name for name in variant.differences if not may_differ(name))
                if not blocking:
                    usable.append(variant)
                elif not refused.cause or len(blocking) < len(refused.differences):
                    refused = Found(address.ref, None, "variant", blocking)
            if usable:
                return min(usable, key=_newest_of_own_session)
        return refused

    async def variants(self, request: Request, address: Address, prefix: Ref) -> list[Found]:
        """The page's copies whose keys start so, each with the traits in which it differs."""
        infos = self.newest_first(await self.starting_with(prefix))
        found, traits = [], self.keys.traits
        for ref in dict.fromkeys([*(info.ref for info in infos), address.plain, address.old]):
            entry = await self.read(ref)
            if entry and REPEAT not in (entry.traits or ()):
                stored, mine = traits.without_ignored(entry.traits or {}), address.traits
                names = {name for name in stored | mine if stored.get(name) != mine.get(name)}
                varied = vary.other_headers(request, entry, ref.key, traits.ignored)
                names.update(filter(is_personal, varied))
                found.append(Found(ref, entry, differences=frozenset(names)))
        return found

    def newest_first(self, infos: list[Info]) -> list[Info]:
        return sorted(infos, key=self._recency)[:_MOST_COMPARED]

    def _recency(self, info: Info) -> tuple[bool, float]:
        return self.as_of is not None and info.stored > self.as_of, -info.validated

    async def _is_own(self, request: Request, address: Address, ref: Ref, entry: Entry) -> bool:
        if entry.traits is None:
            return await self._may_adopt(request, address.traits, ref, entry)
        return (
            entry.traits == address.traits
            or self.keys.traits.without_ignored(entry.traits) == address.traits
        )

    async def _may_adopt(self, request: Request, traits: Traits, ref: Ref, entry: Entry) -> bool:
        """Version 1 and other programs record no traits, so the first request that fits has it."""
        if entry.anonymous and b"Cookie" in request.headers and traits.keys() & SESSION:
            return False
        if "range" in traits:
            return False
        if (accept := traits.get("accept")) and not self.offline:
            media = entry.media_type
            if (
                media
                and media not in accept.lower()
                and "*/*" not in accept
                and entry.status == 200
            ):
                return False
        keys = {
            n.removeprefix("meta:") for n in traits if n.startswith("meta:") and not is_personal(n)
        } - {"#"}
        if not keys:
            return True
        # A callback record of version 1 names the meta keys that the request had.
        needs = [set(record.needs.split("\n")) for record in await self.records([ref.key])]
        return any(keys <= names for names in needs) if needs else self.offline


def _newest_of_own_session(variant: Found) -> tuple[int, float]:
    assert variant.entry
    return len(variant.differences & set(SESSION)), -variant.entry.validated


def why_missing(found: Found) -> str:
    """Say why there is no entry, and what would find the one that there is."""
    if found.cause in _LOST:
        return _LOST[found.cause]
    if not found.differences:
        return "it was never fetched"
    kinds, names = [], []
    for trait in sorted(found.differences):
        name = trait.removeprefix("meta:")
        if trait in SESSION or trait.startswith("token:"):
            kinds.append("another user or session, whose login or choice this run has not made")
        elif name == "#":
            kinds.append("another #fragment")
        else:
            names.append(name)
            what = "meta key" if name != trait else "header"
            kinds.append(
                "another proxy"
                if name.startswith("proxy")
                else f"another user ({name})"
                if is_personal(trait)
                else f"another value of the {what} {name}"
            )
    advice = f". Add {', '.join(names)} to HTTPCACHE_IGNORED_PARAMETERS to use that copy"
    said = f"it is stored for {' and '.join(dict.fromkeys(kinds))}"
    return said + advice if len(names) == len(kinds) else said
