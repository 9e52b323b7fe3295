"""Reads and writes whole entries: a store, the codec and the dictionaries together."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from crawlproj.cache.entry import Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cache.storage import codec
from crawlproj.cache.storage.codec import Dictionary
from crawlproj.cache.storage.dictionaries import SiteDictionaries
from crawlproj.cache.stores.base import Store

_SITES = 32
_LOADED = 128
_RESTORE_SECS = 1
_ROOM_FOR_FIELDS = 1024 * 1024


class TooLarge(CacheError):
    """The entry unpacks to more than the reader accepts."""


class Storage:
    def __init__(self, store: Store) -> None:
        from cachetools import LRUCache

        self.store = store
        self._sites: LRUCache[str, SiteDictionaries] = LRUCache(_SITES)
        self._loaded: LRUCache[bytes, Dictionary] = LRUCache(_LOADED)
        self._written: LRUCache[bytes, tuple[Dictionary, float]] = LRUCache(_LOADED)

    async def read(self, ref: Ref) -> Entry | None:
        [blob] = await self.store.get([ref])
        return None if blob is None else await self.decode(ref, blob)

    async def read_many(self, refs: Sequence[Ref]) -> list[Entry | CacheDamaged | None]:
        """Like `read`, but damage is returned in its entry's place."""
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
        dictionary = (self._loaded.get(name) or await self._load(name, ref.url)) if name else None
        entry = codec.decode(blob, dictionary)
        if max_size and len(entry.body) > max_size:
            raise TooLarge
        return entry

    async def write(self, key: bytes, entry: Entry) -> Info:
        await self.store.upgrade()
        payload, dictionary = codec.payload(entry), None
        if self.store.compress:
            sample = entry.body if entry.anonymous else b""
            frame, dictionary = self._site(entry.url).compress(payload, sample)
            blob = codec.seal_packed(key, frame, len(payload), dictionary)
        else:
            blob = codec.seal_plain(key, payload)
        if dictionary:
            await self._keep(dictionary)
        info = Info(
            key,
            entry.url,
            entry.method,
            entry.status,
            entry.stored,
            entry.validated,
            len(entry.body),
            len(blob),
            dictionary.name if dictionary else b"",
        )
        await self.store.put(info, blob)
        return info

    async def amend(self, ref: Ref, **changes: Any) -> None:
        """Change what is noted about the current copy, if there is one."""
        if (entry := await self.read(ref)) and (changed := replace(entry, **changes)) != entry:
            await self.write(ref.key, changed)

    async def delete(self, refs: Sequence[Ref]) -> None:
        await self.store.delete(refs)

    async def set_aside(self, ref: Ref, aside: Ref) -> None:
        """Take the current copy away, and keep it at `aside` for a replay alone."""
        if ref != aside and (entry := await self.read(ref)):
            await self.write(aside.key, replace(entry, no_reuse="failure", anonymous=False))
            await self.store.delete([ref])

    async def finish_writing(self) -> None:
        """Store again any dictionary that was deleted while entries were being written with it."""
        for dictionary, _ in list(self._written.values()):
            await self.store.put_dictionary(dictionary.name, dictionary.encoded, time.time())

    async def _keep(self, dictionary: Dictionary) -> None:
        # Writing it again marks it as recent for `prune`, and replaces a lost or damaged copy.
        now = time.time()
        _, last = self._written.get(dictionary.name, (None, 0))
        if not 0 <= now - last < _RESTORE_SECS:
            await self.store.put_dictionary(dictionary.name, dictionary.encoded, now)
            self._written[dictionary.name] = dictionary, now

    async def _load(self, name: bytes, url: str) -> Dictionary:
        data = await self.store.get_dictionary(name)
        if data is None:
            raise CacheDamaged("its dictionary is missing")
        dictionary = Dictionary.decode(name, data)
        self._loaded[name] = dictionary
        self._site(url).use(dictionary)  # A later crawl goes on with the earlier one's dictionary.
        return dictionary

    def _site(self, url: str) -> SiteDictionaries:
        host = urlsplit(url).netloc
        if host not in self._sites:
            self._sites[host] = SiteDictionaries()
        return self._sites[host]
