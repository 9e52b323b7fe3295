"""Upserts items into MySQL or MariaDB."""

from typing import TYPE_CHECKING

from crawlproj.pipelines.database import DatabasePipeline, Keyed

if TYPE_CHECKING:
    from crawlproj.pipelines.mysql_table import Table

_TIMEOUT_SECS = 10


class MysqlPipeline(DatabasePipeline):
    """Imports the driver when it is used, since it is an optional extra."""

    is_built_in = True
    setting = "MYSQL_URL"
    backend = "MySQL"
    _target: "Table | None" = None

    async def connect(self) -> None:
        from crawlproj.pipelines.mysql_table import Table

        self._target = Table(self.url, self.table, _TIMEOUT_SECS)
        await self._target.open()

    async def upsert(self, batch: list[Keyed]) -> None:
        assert self._target
        await self._target.upsert(batch)

    async def disconnect(self) -> None:
        if self._target:
            await self._target.close()
