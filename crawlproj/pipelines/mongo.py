"""Upserts items into MongoDB, with the item's key as `_id`."""

from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from crawlproj.pipelines.database import DatabasePipeline, Keyed

if TYPE_CHECKING:
    from crawlproj.utils.mongo import Mongo

_PATIENCE_SECS = 3


class MongoPipeline(DatabasePipeline):
    """Imports the driver when it is used: that takes a tenth of a second of every start."""

    is_built_in = True
    setting = "MONGO_URL"
    backend = "MongoDB"
    id_field = "_id"
    _mongo: "Mongo | None" = None

    async def connect(self) -> None:
        from crawlproj.utils.mongo import Mongo

        # Or a server that crashes could forget items that it has acknowledged.
        self._mongo = Mongo(self.url, _PATIENCE_SECS, journal=True)
        async with self._mongo.watched():
            await self._mongo.db[self.table].find_one({"_id": None})  # A ping needs no login.

    async def upsert(self, batch: list[Keyed]) -> None:
        from crawlproj.utils.mongo import ReplaceOne

        assert self._mongo
        updates = [ReplaceOne({"_id": key}, _document(row), upsert=True) for key, row, _ in batch]
        async with self._mongo.watched():
            await self._mongo.db[batch[0].table].bulk_write(updates)

    async def disconnect(self) -> None:
        if self._mongo:
            await self._mongo.close()


def _document(row: dict[str, Any]) -> dict[str, Any]:
    return {name: _native(value) for name, value in row.items() if name != "_id"}


def _native(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _native(element) for name, element in value.items()}
    if isinstance(value, list):
        return [_native(element) for element in value]
    if type(value) is date:
        return datetime(value.year, value.month, value.day)
    if isinstance(value, Decimal):
        from bson import Decimal128

        return Decimal128(value)
    return value
