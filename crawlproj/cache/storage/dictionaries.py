"""Loads and stores dictionaries. Only the last few stay in memory, however many sites there are."""

import time

from cachetools import LRUCache

from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import codec
from crawlproj.cache.storage.codec import Compress, Dictionary
from crawlproj.cache.stores.base import Store

_LOADED = 128
_COMPRESSORS = 48
_RESTORE_SECS = 1


class Dictionaries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: LRUCache[bytes, Dictionary] = LRUCache(_LOADED)
        self._compressors: LRUCache[bytes, Compress] = LRUCache(_COMPRESSORS)
        self._written: LRUCache[bytes, tuple[bytes, float]] = LRUCache(_LOADED)

    def at_hand(self, name: bytes) -> Dictionary | None:
        return self._loaded.get(name)

    async def load(self, name: bytes, data: bytes | None = None) -> Dictionary:
        """`data` is the encoded form of one that is not stored yet."""
        if not (dictionary := self._loaded.get(name)):
            if (data := data or await self._store.get_dictionary(name)) is None:
                raise CacheDamaged("its dictionary is missing")
            dictionary = self._loaded[name] = Dictionary.decode(name, data)
            dictionary.encoded = data
        return dictionary

    def compress(self, payload: bytes, dictionary: Dictionary | None) -> bytes:
        name = dictionary.name if dictionary else b""
        if not (compress := self._compressors.get(name)):
            compress = self._compressors[name] = codec.compressor(dictionary)
        return compress(payload)

    async def keep(self, dictionary: Dictionary) -> None:
        """Writing it again marks it as recent for `prune`, and replaces a lost or damaged copy."""
        now = time.time()
        _, last = self._written.get(dictionary.name, (None, 0))
        if not 0 <= now - last < _RESTORE_SECS:
            await self._store.put_dictionary(dictionary.name, dictionary.encoded, now)
            self._written[dictionary.name] = dictionary.encoded, now

    async def restore(self) -> None:
        """Store again any that was deleted while entries were being written with it."""
        for name, (data, _) in list(self._written.items()):
            await self._store.put_dictionary(name, data, time.time())
