"""A store that lasts for one run."""

from collections.abc import AsyncIterator, Sequence

from crawlproj.cache.entry import FAMILY_SIZE, CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.stores.base import Shelf, Store, same_head


class MemoryShelf(Shelf):
    def __init__(self) -> None:
        self._families: dict[bytes, dict[bytes, tuple[Info, bytes]]] = {}

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        return [self._family(ref).get(ref.key, (None, None))[1] for ref in refs]

    async def put(self, info: Info, blob: bytes) -> None:
        self._families.setdefault(info.key[:FAMILY_SIZE], {})[info.key] = info, blob

    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        if unchanged := same_head((await self.get([info.ref]))[0], old):
            await self.put(info, blob)
        return unchanged

    async def delete(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            self._family(ref).pop(ref.key, None)

    async def scan(self) -> AsyncIterator[Info]:
        for info in [info for family in self._families.values() for info, _ in family.values()]:
            yield info

    async def starting_with(self, prefix: Ref) -> list[Info]:
        return [i for i, _ in self._family(prefix).values() if i.key.startswith(prefix.key)]

    def _family(self, ref: Ref) -> dict[bytes, tuple[Info, bytes]]:
        return self._families.get(ref.key[:FAMILY_SIZE], {})


class MemoryStore(MemoryShelf, Store):
    name = "memory://"

    def __init__(self) -> None:
        super().__init__()
        self.history, self.exchanges = MemoryShelf(), MemoryShelf()
        self._records: dict[bytes, dict[tuple[str, str], CallbackRecord]] = {}
        self._dictionaries: dict[bytes, tuple[bytes, float]] = {}

    async def open(self) -> None:
        return

    async def close(self) -> None:
        return

    async def delete(self, refs: Sequence[Ref]) -> None:
        await super().delete(refs)
        for ref in refs:
            self._records.pop(ref.key, None)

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
