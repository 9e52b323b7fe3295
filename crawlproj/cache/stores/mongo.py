"""A store in MongoDB."""

import hashlib
import math
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CACHE_FAILURES
from crawlproj.cache.stores.base import (
    BATCH,
    HEAD,
    VERSION,
    Shelf,
    Store,
    check_version,
    key_range,
    listed_info,
    same_head,
)
from crawlproj.utils.errors import TIMEOUT_SECS
from crawlproj.utils.mongo import (
    Collection,
    Document,
    DuplicateKeyError,
    Mongo,
    OperationFailure,
    UpdateOne,
)
from crawlproj.utils.text import redact_server

_PART_SIZE = 8 * 1024 * 1024  # A document holds 16 MB at most.
_PAGES, _PARTS = "crawlproj_pages", "crawlproj_parts"
_HISTORY, _EXCHANGES = "crawlproj_history", "crawlproj_exchanges"
_TTL_INDEX = "retention"
_LONGEST_TTL = 2**31 - 1
_ADMIN_TIMEOUT_SECS = 3600


class MongoShelf(Shelf):
    def __init__(self, mongo: Mongo, collection: str) -> None:
        self._mongo, self._watched, self._collection = mongo, mongo.watched, collection

    @property
    def _pages(self) -> Collection:
        return self._mongo.db[self._collection]

    @property
    def _parts(self) -> Collection:
        return self._mongo.db[_PARTS]

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        blobs = {}
        async with self._watched():
            query = {"_id": {"$in": [ref.key for ref in refs]}}
            for page in await self._pages.find(query, ["entry", "parts"]).to_list():
                pieces = [page.get("entry")]
                for name in page.get("parts") or ():
                    pieces.append((await self._parts.find_one({"_id": name}) or {}).get("data"))
                blobs[page["_id"]] = _joined(pieces)
        return [blobs.get(ref.key) for ref in refs]

    async def put(self, info: Info, blob: bytes) -> None:
        await self._write(info, blob, {}, upsert=True)

    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        if old is None:  # If there is one, the filter misses it, and the insert then collides.
            return await self._write(info, blob, {"entry": {"$exists": False}}, upsert=True)
        # Version 1 has no `head`, and a damaged entry may no longer match its own.
        async with self._watched():
            page = await self._pages.find_one({"_id": info.key}, ["entry", "head"])
        if not page or not same_head(_joined([page.get("entry")]), old):
            return False
        return await self._write(info, blob, {"head": page.get("head")}, upsert=False)

    async def _write(self, info: Info, blob: bytes, condition: Document, *, upsert: bool) -> bool:
        date = datetime.fromtimestamp(info.validated, UTC)  # A TTL index needs a BSON date.
        parts = []
        async with self._watched():
            # Parts are named by their content and written first, so the entry changes atomically.
            for start in range(_PART_SIZE, len(blob), _PART_SIZE):
                data = blob[start : start + _PART_SIZE]
                parts.append(hashlib.sha256(info.key + data).digest())
                part = {"key": info.key, "data": data, "date": date}
                await self._parts.replace_one({"_id": parts[-1]}, part, upsert=True)
            page = info._asdict() | {"entry": blob[:_PART_SIZE], "parts": parts, "date": date}
            page["head"] = zlib.crc32(blob[:HEAD])
            try:
                before = await self._pages.find_one_and_update(
                    {"_id": page.pop("key"), **condition}, {"$set": page}, ["parts"], upsert=upsert
                )
            except DuplicateKeyError:
                return False
            if before and (outdated := list(set(before.get("parts") or ()) - set(parts))):
                await self._parts.delete_many({"_id": {"$in": outdated}})
        return upsert or before is not None

    async def delete(self, refs: Sequence[Ref]) -> None:
        keys = {"$in": [ref.key for ref in refs]}
        async with self._watched():
            await self._pages.delete_many({"_id": keys})
            await self._parts.delete_many({"key": keys})

    async def scan(self) -> AsyncIterator[Info]:
        after: Document = {}
        while True:
            if not (infos := await self._listed(after, BATCH)):
                return
            after = {"_id": {"$gt": infos[-1].key}}
            for info in infos:
                yield info

    async def starting_with(self, prefix: Ref) -> list[Info]:
        first, last = key_range(prefix)
        return await self._listed({"_id": {"$gte": first, "$lte": last}}, 0)

    async def _listed(self, query: Document, limit: int) -> list[Info]:
        async with self._watched():
            found = self._pages.find(query, list(Info._fields[1:]))
            pages = await found.sort("_id").limit(limit).to_list()
        return [listed_info([p.get(name) for name in ("_id", *Info._fields[1:])]) for p in pages]


class MongoStore(MongoShelf, Store):
    remote = True

    def __init__(self, url: str) -> None:
        self.name, self._url = redact_server(url), url
        mongo = Mongo(url, TIMEOUT_SECS, CACHE_FAILURES)
        super().__init__(mongo, _PAGES)
        self.history, self.exchanges = MongoShelf(mongo, _HISTORY), MongoShelf(mongo, _EXCHANGES)

    @property
    def _expiring(self) -> list[Collection]:
        return [self._mongo.db[name] for name in (_PAGES, _PARTS, _HISTORY, _EXCHANGES)]

    @property
    def _dictionaries(self) -> Collection:
        """It has no TTL index: only `prune` deletes a dictionary, once no entry needs it."""
        return self._mongo.db.crawlproj_dictionaries

    async def open(self) -> None:
        async with self._watched():
            marker = await self._mongo.db.crawlproj_format.find_one({"_id": "format"})
        if marker:
            self.version = check_version(self.name, marker.get("version"))
        else:
            await self.set_up()

    async def set_up(self) -> None:
        async with self._watched():
            await self._parts.create_index("key")
            await self._mongo.db.crawlproj_format.update_one(
                {"_id": "format"}, {"$max": {"version": VERSION}}, upsert=True
            )

    async def close(self) -> None:
        await self._mongo.close()

    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        # Inside the page's document, so that the TTL index deletes them with it.
        updates = []
        for record in records:
            name = hashlib.sha256(repr((record.spider, record.callback)).encode()).hexdigest()[:16]
            updates.append(UpdateOne({"_id": record.key}, {"$set": {f"takes.{name}": record[1:]}}))
        async with self._watched():
            await self._pages.bulk_write(updates)

    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]:
        async with self._watched():
            pages = await self._pages.find({"_id": {"$in": list(keys)}}, ["takes"]).to_list()
        return [
            CallbackRecord(p["_id"], *record)
            for p in pages
            for record in p.get("takes", {}).values()
        ]

    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None:
        document = {"data": data, "size": len(data), "used": used}
        async with self._watched():
            await self._dictionaries.replace_one({"_id": name}, document, upsert=True)

    async def get_dictionary(self, name: bytes) -> bytes | None:
        async with self._watched():
            data = (await self._dictionaries.find_one({"_id": name}) or {}).get("data")
        return data if isinstance(data, bytes) else None

    async def dictionaries(self) -> list[DictionaryInfo]:
        async with self._watched():
            found = await self._dictionaries.find({}, ["size", "used"]).to_list()
        return [DictionaryInfo(d["_id"], d.get("size", 0), d.get("used", 0)) for d in found]

    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        async with self._watched():
            await self._dictionaries.delete_one({"_id": name, "used": {"$lte": unused_since}})

    async def set_retention(self, seconds: float) -> None:
        wanted = min(math.ceil(seconds), _LONGEST_TTL) or None
        async with self._watched():
            for collection in self._expiring:
                index = (await collection.index_information()).get(_TTL_INDEX, {})
                if index.get("expireAfterSeconds") == wanted:
                    continue
                # Creating it again with another TTL fails, and collMod needs an admin's rights.
                with suppress(OperationFailure):
                    await collection.drop_index(_TTL_INDEX)
                if wanted:
                    ttl = {"key": {"date": 1}, "name": _TTL_INDEX, "expireAfterSeconds": wanted}
                    await self._slowly({"createIndexes": collection.name, "indexes": [ttl]})

    async def compact(self) -> None:
        async with self._watched():
            for collection in self._expiring:
                with suppress(OperationFailure):  # Not every user or hosted server may.
                    await self._slowly({"compact": collection.name})

    async def rebuild(self) -> None:
        async with self._watched():
            await self._mongo.db.crawlproj_format.delete_many({})
        await self.open()

    async def _slowly(self, command: Document) -> None:
        mongo = Mongo(self._url, TIMEOUT_SECS, socketTimeoutMS=_ADMIN_TIMEOUT_SECS * 1000)
        try:
            await mongo.db.command(command)
        finally:
            await mongo.close()


def _joined(pieces: Sequence[object]) -> bytes:
    return b"".join(piece for piece in pieces if isinstance(piece, bytes))
