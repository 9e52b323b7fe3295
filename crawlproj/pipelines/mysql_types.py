"""Which MySQL type holds a value, and how a column widens with no stored value changed."""

import math
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from crawlproj.run.rows import to_json

LONG_INTEGER, ODD_FLOAT = "long integer", "odd float"
# A DOUBLE would round the first, and a DECIMAL the second.
NOT_FOR_ALL_NUMBERS = (LONG_INTEGER, ODD_FLOAT)
_DECIMAL = "decimal(65,20)"
_KINDS: dict[type, str] = {
    bool: "tinyint",
    int: "bigint",
    float: "double",
    Decimal: "decimal",
    datetime: "datetime",
    date: "date",
    bytes: "longblob",
    list: "json",
    dict: "json",
    object: "longtext",
}
_TYPES = {
    LONG_INTEGER: "bigint",
    ODD_FLOAT: "double",
    "decimal": _DECIMAL,
    "datetime": "datetime(6)",
}
_EXACT_IN_A_DOUBLE = 2**53
_ISO = {
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "datetime": re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"),
}
_INTEGERS = ("tinyint", "bigint")
_NUMBERS = (*_INTEGERS, "double", "decimal")


def kind_of(value: Any) -> str | None:
    """None for what is stored as NULL. MySQL has no NaN or infinity."""
    if value is None or (isinstance(value, float | Decimal) and not Decimal(value).is_finite()):
        return None
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(value, cls))
    if kind == "bigint" and abs(value) > _EXACT_IN_A_DOUBLE:
        return LONG_INTEGER
    if kind == "double" and value and not 1e-3 <= abs(value) < 1e45:
        has_room = abs(value) < 1e45 and float(f"{value:.20f}") == value
        return kind if has_room else ODD_FLOAT
    return kind


def type_for(kind: str | None) -> str:
    return _TYPES.get(kind, kind) if kind else "longtext"


def rounded_by(column_type: str) -> str:
    return {"double": LONG_INTEGER, _DECIMAL: ODD_FLOAT}.get(column_type, "")


def wider_types(column: str, kind: str) -> list[tuple[str, str]]:
    """The types to try, each with SQL that finds a stored value which it would change."""
    if column in _INTEGERS and kind in ("double", ODD_FLOAT):
        too_long = f"{{0}} NOT BETWEEN -{_EXACT_IN_A_DOUBLE} AND {_EXACT_IN_A_DOUBLE}"
        return [("double", too_long), *[(_DECIMAL, "")] * (kind == "double")]
    if column in _INTEGERS and kind == "decimal":
        return [(_DECIMAL, "")]
    if column == "tinyint" and kind in ("bigint", LONG_INTEGER):
        return [("bigint", "")]
    if column == "double" and kind in ("decimal", LONG_INTEGER):
        return [(_DECIMAL, f"CAST({{0}} AS {_DECIMAL}) + 0e0 != {{0}}")]
    return [(_TYPES["datetime"], "")] * ((column, kind) == ("date", "datetime"))


def for_column(column: str | None, name: str, value: Any) -> Any:
    """Raise ValueError where MySQL would take "007" for 7, or round a number, without a word."""
    if (kind := kind_of(value)) is None:
        return None
    if "json" in (column, kind):
        value = to_json(_finite(value))
    elif kind == "longtext":
        value = str(value)
    elif isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if column in (*_NUMBERS, "date", "datetime") and not _holds(column, kind, value):
        raise ValueError(f"the {column} column {name!r} can't hold {value!r:.60}")
    return value


def _holds(column: str, kind: str, value: Any) -> bool:
    if column == "double" and kind == "decimal":
        return bool(Decimal(repr(float(value))) == value)
    if column in ("date", "datetime"):
        is_iso = kind == "longtext" and _ISO[column].fullmatch(value)
        return bool(is_iso) or kind in ("date", column)
    if (column, kind) == (
        "decimal",
        "decimal",
    ):  # Its 20 places may cut a third, but not much more.
        return bool(abs(Decimal(f"{value:.20f}") - value) * 10**15 <= abs(value))
    held = {
        "double": (*_INTEGERS, "double", ODD_FLOAT),
        "decimal": (*_NUMBERS, LONG_INTEGER),
    }
    return kind in held.get(column, (*_INTEGERS, LONG_INTEGER))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(element) for name, element in value.items()}
    if isinstance(value, list):
        return [_finite(element) for element in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError(f"a JSON column would round {value}")
    return None if isinstance(value, float) and not math.isfinite(value) else value
