"""A store that lasts for one run."""

from collections.abc import AsyncIterator, Sequence

from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.stores.base import Store


class MemoryStore(Store):
    name = "memory://"

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[Info, bytes]] = {}
        self._records: dict[bytes, dict[tuple[str, str], CallbackRecord]] = {}
        self._dictionaries: dict[bytes, tuple[bytes, float]] = {}

    async def open(self) -> None:
        return

    async def close(self) -> None:
        return

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        return [self._entries.get(ref.key, (None, None))[1] for ref in refs]

    async def put(self, info: Info, blob: bytes) -> None:
        self._entries[info.key] = info, blob

    async def delete(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            self._entries.pop(ref.key, None)
            self._records.pop(ref.key, None)

    async def scan(self) -> AsyncIterator[Info]:
        for info, _ in list(self._entries.values()):
            yield info

    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        for record in records:
            self._records.setdefault(record.key, {})[record.spider, record.callback] = record

    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]:
        return [record for key in keys for record in self._records.get(key, {}).values()]

    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None:
        self._dictionaries[name] = data, used

    async def get_dictionary(self, name: bytes) -> bytes | None:
        return self._dictionaries.get(name, (None, None))[0]

    async def dictionaries(self) -> list[DictionaryInfo]:
        return [
            DictionaryInfo(n, len(data), used) for n, (data, used) in self._dictionaries.items()
        ]

    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        if name in self._dictionaries and self._dictionaries[name][1] <= unused_since:
            del self._dictionaries[name]
