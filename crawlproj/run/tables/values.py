"""A row's values as they go on record: as JSON, and beside it what JSON leaves out."""

import json
import math
import zlib
from collections.abc import Callable, Collection
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Any

from crawlproj.run.rows import Row, is_filled, plain

as_stored = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str
).encode
_TYPES = {datetime: "datetime", date: "date", time: "time", Decimal: "decimal", bytes: "bytes"}
_READERS: dict[str, Callable[[str], object]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "bytes": lambda text: text[2:-1].encode().decode("unicode_escape").encode("latin-1"),
}
MOST_FIELDS = 200  # Past that, a nested dict is more likely keyed by data.


def filled_part(row: Row) -> Row:
    return {n: v if type(v) is str else plain(v) for n, v in row.items() if is_filled(v)}


def rank_of(filled: Row, steady_text: str) -> int:
    """Of different rows with one key, the highest is kept: the fullest, and then by checksum."""
    return len(filled) << 32 | zlib.crc32(steady_text.encode(errors="surrogatepass"))


def without(row: Row, paths: Collection[str]) -> Row:
    """The row without these fields. `outer.inner` reaches into nested items, also in lists."""
    return dict(_without(row, frozenset(paths))) if paths else row


def _without(value: Any, paths: frozenset[str]) -> Any:
    if type(value) is list and paths:
        return [_without(element, paths) for element in value]
    if type(value) is dict and paths:
        return {n: _without(v, _below(paths, n)) for n, v in value.items() if n not in paths}
    return value


def _below(paths: frozenset[str], name: str) -> frozenset[str]:
    return _by_outer_name(paths).get(name, frozenset())


@cache
def _by_outer_name(paths: frozenset[str]) -> dict[str, frozenset[str]]:
    parts = [path.split(".", 1) for path in paths if "." in path]
    return {name: frozenset(rest for outer, rest in parts if outer == name) for name, _ in parts}


def types_of(row: Row, filled: Row) -> Row:
    """The empty fields with their values, and the name of each type that JSON lacks."""
    types = {name: plain(value) for name, value in row.items() if name not in filled}
    for name, value in filled.items():
        if type(value) is not str and (found := _types_in(value)):
            types[name] = found
    return types


def _types_in(value: Any) -> Any:
    if type(value) is dict:
        found = {name: _types_in(element) for name, element in value.items()}
        return {name: types for name, types in found.items() if types}
    if type(value) is list:
        listed = [_types_in(element) for element in value]
        return listed if any(listed) else None
    if value is None or isinstance(value, str | int | float):
        return None
    return next((name for cls, name in _TYPES.items() if isinstance(value, cls)), None)


def restored(filled: Row, types: Row) -> Row:
    """The row of which `types_of` gave `types`."""
    return types | {name: _typed(value, types.get(name)) for name, value in filled.items()}


def _typed(value: Any, types: Any) -> Any:
    if not types:
        return value
    try:
        if type(types) is dict:
            return {name: _typed(element, types.get(name)) for name, element in value.items()}
        if type(types) is list:
            return [_typed(*pair) for pair in zip(value, types, strict=True)]
        return _READERS[types](value)
    except (ValueError, ArithmeticError, TypeError, KeyError, AttributeError):
        return value  # A volatile field's value can be older than its types.


def valid_json(value: Any, *, ensure_ascii: bool = True) -> str:
    """RFC 8259 has no NaN or infinity, so they are written as null."""
    return json.dumps(_finite(value), ensure_ascii=ensure_ascii, default=_as_text)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(element) for name, element in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(element) for element in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)
