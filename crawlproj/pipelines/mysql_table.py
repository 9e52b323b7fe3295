"""A MySQL table whose columns follow the items that are put into it."""

import hashlib
from contextlib import suppress
from typing import Any

from crawlproj.pipelines.database import Keyed
from crawlproj.pipelines.mysql_types import (
    NOT_FOR_ALL_NUMBERS,
    for_column,
    kind_of,
    rounded_by,
    type_for,
    wider_types,
)
from crawlproj.utils.errors import DatabaseError, SetupError
from crawlproj.utils.mysql import Cursor, MysqlClient, quote

# The key's hash. A URL can be too long to index, and a collation would take `a` for `A `.
_KEY = "_key"
_VERSION = "crawlproj items 1"
_FIELD = "item field"  # Tells our columns from any that the user adds.
_UNTYPED = "no value yet"


class Table:
    def __init__(self, url: str, name: str, timeout: float) -> None:
        self._client = MysqlClient(url, timeout, only_writes=True)
        self._name, self._quoted = name, quote(name)
        self._columns: dict[str, str | None] = {}  # None while a column has held only NULL.
        self._fields: list[str] = []
        self._largest_statement = 0

    async def open(self) -> None:
        if _KEY not in self._columns:
            await self._client.run(self._create)
        if _KEY not in self._columns:
            raise SetupError(
                f"The MySQL table {self._name} exists, but has no {_KEY} column, so it is not one "
                "of ours. Rename it, or give MYSQL_URL another database."
            )

    async def close(self) -> None:
        await self._client.close()

    async def upsert(self, batch: list[Keyed]) -> None:
        try:
            await self._client.run(lambda cursor: self._upsert(cursor, batch))
        except DatabaseError as error:
            if type(error) is not DatabaseError:
                raise
            # Another worker may have changed the table.
            await self._client.run(self._create)
            await self._client.run(lambda cursor: self._upsert(cursor, batch))

    def _create(self, cursor: Cursor) -> None:
        self._read_columns(cursor)
        if not self._columns:
            cursor.execute(
                f"CREATE TABLE IF NOT EXISTS {self._quoted} ({_KEY} CHAR(64) CHARSET ascii "
                "PRIMARY KEY) ENGINE InnoDB CHARSET utf8mb4 COMMENT %s",
                (_VERSION,),
            )
            self._read_columns(cursor)
        cursor.execute("SELECT @@max_allowed_packet")
        self._largest_statement = cursor.fetchall()[0][0] - 1024

    def _read_columns(self, cursor: Cursor) -> None:
        cursor.execute(
            "SELECT column_name, data_type, column_comment FROM information_schema.columns "
            "WHERE table_schema = database() AND table_name = %s",
            (self._name,),
        )
        found = cursor.fetchall()
        self._columns = {n.lower(): None if note == _UNTYPED else kind for n, kind, note in found}
        self._fields = [name for name, _, note in found if note in (_FIELD, _UNTYPED)]

    def _upsert(self, cursor: Cursor, batch: list[Keyed]) -> None:
        names = list(dict.fromkeys(name for each in batch for name in each.row))
        samples = dict.fromkeys((n, kind_of(v)) for each in batch for n, v in each.row.items())
        if not any(
            kind in NOT_FOR_ALL_NUMBERS or self._changes(name, kind) for name, kind in samples
        ):
            return self._insert(cursor, batch, names)
        # Other workers change columns too, and none may do so between the check and the insert.
        cursor.execute("SELECT GET_LOCK('crawlproj columns', 8)")
        try:
            self._read_columns(cursor)
            for name, kind in sorted(
                samples,
                key=lambda sample: (names.index(sample[0]), sample[1] not in NOT_FOR_ALL_NUMBERS),
            ):
                self._fit(cursor, name, kind, {k for n, k in samples if n == name})
            return self._insert(cursor, batch, names)
        finally:
            with suppress(Exception):  # A lost connection has released it.
                cursor.execute("SELECT RELEASE_LOCK('crawlproj columns')")

    def _insert(self, cursor: Cursor, batch: list[Keyed], names: list[str]) -> None:
        given = {name.lower() for name in names}
        names += [name for name in self._fields if name.lower() not in given]  # Set to NULL.
        columns = [_KEY, *map(quote, names)]
        marks = f"({', '.join(['%s'] * len(columns))})"
        updates = ", ".join(f"{column} = VALUES({column})" for column in columns)
        head = f"INSERT INTO {self._quoted} ({', '.join(columns)}) VALUES " % ()
        tail = f" ON DUPLICATE KEY UPDATE {updates}" % ()
        rows = [
            cursor.mogrify(marks, [_hash(key), *(self._value(n, row.get(n)) for n in names)])
            for key, row, _ in batch
        ]
        statement = head + ", ".join(rows) + tail
        # The server would close the connection, which looks like an outage. A refusal has the
        # batch halved instead.
        if len(statement.encode(errors="surrogateescape")) > self._largest_statement:
            raise ValueError("the item is larger than MySQL's max_allowed_packet")
        cursor.execute(statement)

    def _changes(self, name: str, kind: str | None) -> bool:
        if name.lower() not in self._columns:
            return True
        column = self._columns[name.lower()]
        return bool(kind and (column is None or wider_types(column, kind)))

    def _fit(self, cursor: Cursor, name: str, kind: str | None, beside: set[str | None]) -> None:
        """Add or widen the column for a value of `kind`, if that changes no stored value."""
        if not self._changes(name, kind):
            return
        column, quoted = self._columns.get(name.lower()), quote(name)
        verb = "MODIFY" if name.lower() in self._columns else "ADD"
        for wanted, at_risk in (
            wider_types(column, kind) if column and kind else [(type_for(kind), "")]
        ):
            if column and rounded_by(wanted) in beside:
                continue
            test = f"SELECT 1 FROM {self._quoted} WHERE {at_risk.format(quoted)} LIMIT 1"
            if not at_risk or not cursor.execute(test, ()):
                note = _FIELD if kind else _UNTYPED
                cursor.execute(
                    f"ALTER TABLE {self._quoted} {verb} {quoted} {wanted} COMMENT '{note}'", ()
                )
                self._read_columns(cursor)
                return

    def _value(self, name: str, value: Any) -> Any:
        return for_column(self._columns[name.lower()], name, value)


def _hash(key: str | int) -> str:
    return hashlib.sha256(str(key).encode(errors="surrogatepass")).hexdigest()
