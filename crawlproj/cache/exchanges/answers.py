"""Reads the response that an exchange got."""

from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.choice import Choice
from crawlproj.cache.exchanges.index import Index
from crawlproj.cache.exchanges.records import NAME_SIZE, Exchange
from crawlproj.cache.keys.traits import ACTIONS
from crawlproj.cache.storage import Storage, TooLarge
from crawlproj.cache.storage.codec import name_of
from crawlproj.cache.storage.timeline import Timeline

# Such a copy belongs to the session of the crawl that stored it, and is of no use to another.
_OF_ONE_SESSION = ("login", "action", "source", "batches", "again", "race")
_KEPT_BYTES = 4_000_000
_BYTES_OF_A_VERSION = 600


@dataclass(slots=True)
class _Versions:
    """What was read of a page, for a run that asked for it again and again."""

    newest: Entry | None  # The copy that may take the run's place.
    timeline: Timeline

    def size(self) -> int:
        body = self.newest.body if self.newest else b""
        return min(2 * len(body) + _BYTES_OF_A_VERSION * len(self.timeline.versions), _KEPT_BYTES)


class Answers:
    def __init__(self, storage: Storage, index: Index, choice: Choice) -> None:
        self._storage, self._index, self._newer = storage, index, choice.newer
        self._put_in_since = choice.put_in_since
        self._pages: LRUCache[Ref, _Versions] = LRUCache(_KEPT_BYTES, _Versions.size)

    async def read(self, exchange: Exchange, blob: bytes | None, max_size: int = 0) -> Entry | None:
        """None if its version has been deleted. `blob` is the page's current record."""
        if blob is None:
            return None
        if 0 < max_size < exchange.body_size:
            raise TooLarge
        versions = self._pages.get(exchange.ref)
        newest = versions.newest if versions else await self._newest(exchange.ref, blob)
        if newest:
            name = name_of(newest.body)[:NAME_SIZE]
            if self._replaces(newest, name, exchange):
                return newest
            if name == exchange.body_name:
                return exchange.entry(newest.body)
        if not versions:
            versions = _Versions(newest, await self._storage.timeline(exchange.ref))
            self._pages[exchange.ref] = versions
        if version := await versions.timeline.with_body(exchange.body_name):
            return exchange.entry(version.body)
        await self._storage.decode(exchange.ref, blob)  # If that is the cause, name its damage.
        return None

    def replaces_failure(self, copy: Entry, exchange: Exchange) -> bool:
        """Whether a stored copy of the page is given where the run got none."""
        is_put_in = copy.put_in > max(exchange.time, self._put_in_since)
        return is_put_in or (self._newer == "any" and copy.stored > exchange.time)

    async def _newest(self, ref: Ref, blob: bytes) -> Entry | None:
        with suppress(CacheDamaged):
            if self._newer == "any":
                return await self._storage.answer(ref, blob)
            return await self._storage.decode(ref, blob)
        return None

    def _replaces(self, copy: Entry, name: bytes, exchange: Exchange) -> bool:
        is_anybodys = self._newer == "any" and copy.no_reuse not in _OF_ONE_SESSION
        is_anybodys &= (copy.traits or {}).get(ACTIONS) == exchange.traits.get(ACTIONS)
        is_put_in = copy.put_in > self._put_in_since
        if not is_anybodys and not is_put_in:
            return False
        if name == exchange.body_name:
            return is_put_in and not copy.is_same_answer(exchange.entry(copy.body))
        return not self._index.got(exchange.key, name)
