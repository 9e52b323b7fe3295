"""Upserts items into MySQL or MariaDB."""

from functools import cached_property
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

    async def connect(self) -> None:
        for name in self.declared_tables():
            await self._open(name)

    async def upsert(self, batch: list[Keyed]) -> None:
        await (await self._open(batch[0].table)).upsert(batch)

    async def disconnect(self) -> None:
        for target in self._targets.values():
            await target.close()

    @cached_property
    def _targets(self) -> dict[str, "Table"]:
        return {}

    async def _open(self, name: str) -> "Table":
        from crawlproj.pipelines.mysql_table import Table

        if name not in self._targets:
            self._targets[name] = Table(self.url, name, _TIMEOUT_SECS)
        await self._targets[name].open()
        return self._targets[name]
