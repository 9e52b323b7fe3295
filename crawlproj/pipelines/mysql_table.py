"""A MySQL table whose columns follow the items that are put into it."""

import hashlib
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from crawlproj.pipelines.database import Keyed
from crawlproj.run.rows import to_json
from crawlproj.utils.errors import DatabaseError, SetupError
from crawlproj.utils.mysql import Cursor, MysqlClient, quote

# The key's hash. A URL can be too long to index, and a collation would take `a` for `A `.
_KEY = "_key"
_VERSION = "crawlproj items 1"
_FIELD = "item field"  # Tells our columns from any that the user adds.
_UNTYPED = "no value yet"
_TYPES: dict[type, str] = {
    bool: "tinyint",
    int: "bigint",
    float: "double",
    Decimal: "decimal(65,20)",
    datetime: "datetime(6)",
    date: "date",
    bytes: "longblob",
    list: "json",
    dict: "json",
    object: "longtext",
}
_WIDENING = ["tinyint", "bigint", "double"]
_EXACT_IN_A_DOUBLE = 2**53


class Table:
    def __init__(self, url: str, name: str, timeout: float) -> None:
        self._client = MysqlClient(url, timeout)
        self._name, self._quoted = name, quote(name)
        self._columns: dict[str, str | None] = {}  # None while a column has held only NULL.
        self._fields: list[str] = []
        self._largest_statement = 0

    async def open(self) -> None:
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
        names = list(dict.fromkeys(name for _, row in batch for name in row))
        for name in names:
            for value in {type(row.get(name)): row.get(name) for _, row in batch}.values():
                self._fit(cursor, name, value)
        given = {name.lower() for name in names}
        names += [name for name in self._fields if name.lower() not in given]  # Set to NULL.
        columns = [_KEY, *map(quote, names)]
        marks = f"({', '.join(['%s'] * len(columns))})"
        updates = ", ".join(f"{column} = VALUES({column})" for column in columns)
        head = f"INSERT INTO {self._quoted} ({', '.join(columns)}) VALUES " % ()
        tail = f" ON DUPLICATE KEY UPDATE {updates}" % ()
        rows = [
            cursor.mogrify(marks, [_hash(key), *(self._value(n, row.get(n)) for n in names)])
            for key, row in batch
        ]
        statement = head + ", ".join(rows) + tail
        # The server would close the connection, which looks like an outage. A refusal has the
        # batch halved instead.
        if len(statement.encode(errors="surrogateescape")) > self._largest_statement:
            raise ValueError("the item is larger than MySQL's max_allowed_packet")
        cursor.execute(statement)

    def _fit(self, cursor: Cursor, name: str, value: Any) -> None:
        """Add or widen the column, if `value` needs it."""
        if self._change_for(name, value):
            cursor.execute("SELECT GET_LOCK('crawlproj columns', 8)")  # Other workers do this too.
            try:
                self._read_columns(cursor)
                if change := self._change_for(name, value):
                    cursor.execute(f"ALTER TABLE {self._quoted} {change}", ())
                    self._read_columns(cursor)
            finally:
                cursor.execute("SELECT RELEASE_LOCK('crawlproj columns')")

    def _change_for(self, name: str, value: Any) -> str:
        wanted, column = _type_of(value), quote(name)
        column += f" {wanted} COMMENT '{_FIELD}'" if wanted else f" longtext COMMENT '{_UNTYPED}'"
        if name.lower() not in self._columns:
            return f"ADD {column}"
        kind = self._columns[name.lower()]
        wider = kind in _WIDENING and wanted in _WIDENING[_WIDENING.index(kind) + 1 :]
        wider |= (kind, wanted) == ("date", _TYPES[datetime])
        return f"MODIFY {column}" if wanted and (kind is None or wider) else ""

    def _value(self, name: str, value: Any) -> Any:
        kind, wanted = self._columns[name.lower()], _type_of(value)
        if value is None:
            return None
        if kind == "json" or wanted == "json":
            value = to_json(value)
        elif wanted == "longtext":
            value = str(value)
        elif isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        # MySQL would take "007" for 7, and round a long integer, without a word.
        rounded = kind == "double" and wanted == "bigint" and abs(value) > _EXACT_IN_A_DOUBLE
        if rounded or (kind in _WIDENING and wanted not in _WIDENING):
            raise ValueError(f"the {kind} column {name!r} can't hold {value!r:.60}")
        return value


def _type_of(value: Any) -> str | None:
    if value is None:
        return None
    return next(kind for cls, kind in _TYPES.items() if isinstance(value, cls))


def _hash(key: str | int) -> str:
    return hashlib.sha256(str(key).encode(errors="surrogatepass")).hexdigest()
