"""Finds the entry that answers a request, among the variants of its page."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from scrapy import Request

from crawlproj.cache import steps
from crawlproj.cache.entry import CallbackRecord, Entry, Info, Ref
from crawlproj.cache.keys import Address, Keys, vary
from crawlproj.cache.keys.traits import AFTER, LOGIN, ONE_OFF, Traits, is_personal
from crawlproj.cache.storage import Storage

MOST_VARIANTS = 16  # For the headers that Vary names. Those that a spider chooses have no limit.
FAILURE = "failure"  # The slot for an answer that must not replace the good copy.
_MOST_COMPARED = 200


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
        if entry and not await self._is_own(request, address, ref, entry):
            ref = home = address.variant()  # A request with traits has adopted the plain key.
            entry = await self.read(ref)
        if not entry and address.old_key != ref.key:
            ref = address.old
            if (entry := await self.read(ref)) and not await self._is_own(
                request, address, ref, entry
            ):
                return Found(home, cause="variant")
        if not entry:
            return Found(home)
        ignored, oldest = self.keys.traits.ignored, (entry.validated, ref)
        for slot in range(1, MOST_VARIANTS + 1):
            if not entry.vary or vary.matches(request, entry, ref.key, ignored, set_cookies):
                return Found(ref, entry)
            oldest = min(oldest, (entry.validated, ref))
            ref = address.variant(slot)
            if slot < MOST_VARIANTS and not (entry := await self.read(ref)):
                return Found(ref, cause="vary")
            assert entry
        return Found(oldest[1], cause="vary")

    async def latest(self, found: Found, address: Address) -> Found:
        """For a replay: the failure that the spider got in place of `found`, if it got one."""
        if found.entry and not found.entry.failed and self.as_of is None:
            return found
        ref = address.variant(FAILURE)
        failure = await self.read(ref)
        is_later = failure and (not found.entry or failure.stored >= found.entry.stored)
        return Found(ref, failure) if is_later else found

    async def nearest(
        self,
        request: Request,
        address: Address,
        tolerates: Callable[[Ref, str, str, str], bool],
        *,
        newest: bool = False,
    ) -> Found:
        """The most like copy whose differences are all tolerated, or else what stands in the way.

        `tolerates` is given the entry, a trait's name, its stored value and the request's.
        """
        refused = Found(address.ref)
        for prefix in (address.kin, address.family):
            infos = sorted(await self.starting_with(prefix), key=self._recency)
            refs = [
                *(info.ref for info in infos[:_MOST_COMPARED]),
                address.plain,
                address.old,
            ]
            usable = []
            for ref in dict.fromkeys(refs):
                if not (entry := await self.read(ref)):
                    continue
                stored, mine = self.keys.traits.without_ignored(entry.traits or {}), address.traits
                names = {n for n in stored | mine if stored.get(n) != mine.get(n)}
                varied = vary.other_headers(request, entry, ref.key, self.keys.traits.ignored)
                names.update(filter(is_personal, varied))
                blocking = frozenset(
                    n for n in names if not tolerates(ref, n, stored.get(n, ""), mine.get(n, ""))
                )
                if not blocking:
                    rank = () if newest else _distance(stored, mine)
                    usable.append(((*rank, -entry.validated), ref, entry))
                elif not refused.cause or len(blocking) < len(refused.differences):
                    refused = Found(address.ref, None, "variant", blocking)
            if usable:
                return Found(*min(usable, key=lambda candidate: candidate[0])[1:])
        return refused

    async def same_step(self, infos: list[Info], address: Address, step: str) -> Found | None:
        """The newest of `infos` that took `step`, from the same session as the request's."""
        for info in sorted(infos, key=self._recency)[:_MOST_COMPARED]:
            entry = await self.read(info.ref)
            if entry and entry.step == step and entry.traits == address.traits:
                return Found(info.ref, entry)
        return None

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
        if (
            entry.anonymous
            and b"Cookie" in request.headers
            and (LOGIN in traits or AFTER in traits)
        ):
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
        # A callback record names the meta keys that the request had.
        needs = [set(record.needs.split("\n")) for record in await self.records([ref.key])]
        return any(keys <= names for names in needs) if needs else self.offline


def _distance(stored: Traits, mine: Traits) -> tuple[int, ...]:
    other_login = stored.get(LOGIN) != mine.get(LOGIN)
    return other_login, *steps.distance(stored.get(AFTER, ""), mine.get(AFTER, ""))


def why_missing(found: Found) -> str:
    """Say why there is no entry, and what would find the one that there is."""
    if found.cause == "batches":
        return "it came in batches, and HTTPCACHE_HISTORY has not kept the earlier ones"
    if not found.differences:
        return "it was never fetched"
    kinds, names = [], []
    for trait in sorted(found.differences):
        name = trait.removeprefix("meta:")
        if trait in (LOGIN, AFTER):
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
    is_enough = len(names) == len(kinds)
    return f"it is stored for {' and '.join(dict.fromkeys(kinds))}{advice * is_enough}"


def is_one_off(stored: str, mine: str) -> bool:
    return stored.startswith(ONE_OFF) and mine.startswith(ONE_OFF)
