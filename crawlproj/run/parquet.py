"""Writes a feed as Parquet, with real types and lists."""

import tempfile
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, time
from typing import IO, Any

from scrapy.exporters import BaseItemExporter

from crawlproj.run.rows import plain, to_json
from crawlproj.utils.scrapy_internals import serialized_fields
from crawlproj.utils.text import storable

_BATCH = 5000


class ParquetExporter(BaseItemExporter):
    """A column's type is known only at the end, so the rows wait in a temporary file till then.

    A column whose values have no one type that holds them all becomes text. Scrapy loads every
    exporter for any feed, so pyarrow, which is slow to load and optional, is imported late.
    """

    def __init__(self, file: IO[bytes], time_columns: Collection[str] = (), **options: Any) -> None:
        """`time_columns` have that type even if they are empty."""
        super().__init__(dont_fail=True, **options)
        if getattr(file, "mode", "") == "ab" and file.tell():
            raise ValueError(f"Rows can't be appended to the Parquet file {file.name}")
        self._file, self._waiting = file, tempfile.TemporaryFile()  # noqa: SIM115
        self._rows: list[dict[str, Any]] = []
        self._sizes: list[int] = []
        self._types: dict[str, Any] = {}
        self._time_columns = time_columns

    def export_item(self, item: Any) -> None:
        fields = serialized_fields(self, item)
        self._rows.append({str(name): plain(value) for name, value in fields})
        if len(self._rows) >= _BATCH:
            self._put_aside()

    def finish_exporting(self) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        self._put_aside()
        for name in self._types.keys() & self._time_columns:
            self._types[name] = pa.timestamp("us", "UTC")
        with self._waiting:
            for batch in self._batches():  # As with an integer that a float would round.
                for name in batch.column_names:
                    if _converted(batch[name], self._types[name]) is None:
                        self._types[name] = pa.string()
            schema = pa.schema({name: _writable(kind) for name, kind in self._types.items()})
            with parquet.ParquetWriter(_Unclosed(self._file), schema) as writer:
                for batch in self._batches():
                    columns = [
                        _converted(batch[field.name], field.type)
                        if field.name in batch.column_names
                        else pa.nulls(len(batch), field.type)
                        for field in schema
                    ]
                    writer.write_table(pa.table(columns, schema))

    def _put_aside(self) -> None:
        import pyarrow as pa

        rows, self._rows = self._rows, []
        names = dict.fromkeys(name for row in rows for name in row)
        batch = pa.RecordBatch.from_pydict(
            {name: _column([row.get(name) for row in rows]) for name in names}
        )
        for field in batch.schema:
            self._types[field.name] = _common(self._types.get(field.name, pa.null()), field.type)
        with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), batch.schema) as stream:
            stream.write(batch)
        self._sizes.append(self._waiting.write(buffer.getvalue()))

    def _batches(self) -> Any:
        import pyarrow as pa

        self._waiting.seek(0)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._waiting.read(size)).read_next_batch()


class _Unclosed:
    """The feed's file is Scrapy's to close."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.write = file.write

    def close(self) -> None:
        return


def _column(values: list[Any]) -> Any:
    import pyarrow as pa

    if _is_of_one_kind(values):
        with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
            if not isinstance((column := pa.array(values)).type, pa.BaseExtensionType):
                return column
    return pa.array(map(_text, values), pa.string())


def _is_of_one_kind(values: list[Any]) -> bool:
    """pyarrow would take True for 1.0, a datetime for its date, and drop a time's zone."""
    values = [value for value in values if value is not None]
    kinds = {type(value) for value in values}
    if kinds == {list}:
        return _is_of_one_kind([element for value in values for element in value])
    if kinds == {dict}:
        names = {name for value in values for name in value}
        return all(_is_of_one_kind([value.get(name) for value in values]) for name in names)
    if kinds in ({datetime}, {time}):
        return {value.tzinfo is None for value in values} in ({True}, {kinds == {time}})
    return len(kinds) <= 1 or kinds == {int, float}


def _common(one: Any, other: Any) -> Any:
    import pyarrow as pa

    schemas = [pa.schema({"": kind}) for kind in (one, other)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _converted(column: Any, kind: Any) -> Any:
    """None if `kind` can't hold the values."""
    import pyarrow as pa

    if column.type == kind:
        return column
    values = column.to_pylist()
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(list(map(_text, values)) if kind == pa.string() else values, kind)
    return None


def _writable(kind: Any) -> Any:
    import pyarrow as pa

    return pa.string() if kind == pa.null() or "struct<>" in str(kind) else kind


def _text(value: Any) -> str | None:
    text = to_json(value) if isinstance(value, list | dict) else str(value)
    return None if value is None else storable(text)
