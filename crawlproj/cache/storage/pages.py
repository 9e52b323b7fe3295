"""Reads and writes the current copies: a store, the codec and the dictionaries together."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from cachetools import LRUCache

from crawlproj.cache.entry import Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cache.storage import codec
from crawlproj.cache.storage.dictionaries import Dictionaries
from crawlproj.cache.storage.templates import SiteTemplates
from crawlproj.cache.stores.base import Store

_SITES_BYTES = 48_000_000
_ROOM_FOR_FIELDS = 1024 * 1024


class TooLarge(CacheError):
    """The entry unpacks to more than the reader accepts."""


class Pages:
    def __init__(self, store: Store) -> None:
        self.store, self.dictionaries = store, Dictionaries(store)
        self._sites: LRUCache[str, SiteTemplates] = LRUCache(_SITES_BYTES, SiteTemplates.memory)

    async def read_many(self, refs: Sequence[Ref]) -> list[Entry | CacheDamaged | None]:
        """Damage is returned in its entry's place."""
        try:
            blobs = await self.store.get(refs)
        except CacheDamaged as error:
            if len(refs) == 1:
                return [error]
            return [(await self.read_many([ref]))[0] for ref in refs]
        results: list[Entry | CacheDamaged | None] = []
        for ref, blob in zip(refs, blobs, strict=True):
            try:
                results.append(None if blob is None else await self.decode(ref, blob))
            except CacheDamaged as error:
                results.append(error)
        return results

    async def decode(self, ref: Ref, blob: bytes, max_size: int = 0) -> Entry:
        name, size = codec.check(ref.key, blob)
        if max_size and size > max_size + _ROOM_FOR_FIELDS:
            raise TooLarge
        dictionary = self.dictionaries.at_hand(name) if name else None
        if name and not dictionary:
            dictionary = await self.dictionaries.load(name)
            self._site(urlsplit(ref.url).netloc).use(name)  # A later crawl goes on with it.
        entry = codec.decode(blob, dictionary)
        if max_size and len(entry.body) > max_size:
            raise TooLarge
        return entry

    async def encode(self, key: bytes, entry: Entry) -> tuple[Info, bytes]:
        """Make `entry` ready for the store, which by then holds the dictionary that it needs."""
        payload, name = codec.payload(entry), b""
        if self.store.compress:
            site = self._site(host := urlsplit(entry.url).netloc)
            frame, dictionary = await site.compress(payload, entry.body if entry.anonymous else b"")
            self._sites[host] = site  # Its size has changed.
            if dictionary:
                await self.dictionaries.keep(dictionary)
                name = dictionary.name
            blob = codec.seal_packed(key, frame, len(payload), name)
        else:
            blob = codec.seal_plain(key, payload)
        return Info.of(key, entry, blob, name), blob

    async def finish_writing(self) -> None:
        await self.dictionaries.restore()

    def _site(self, host: str) -> SiteTemplates:
        if host not in self._sites:
            self._sites[host] = SiteTemplates(self.dictionaries)
        return self._sites[host]
