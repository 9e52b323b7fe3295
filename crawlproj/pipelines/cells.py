"""Writes a value as the text of a CSV cell."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Number
from typing import Any

from itemadapter import ItemAdapter, is_item

from crawlproj.run.rows import Row, plain, row_of, to_json

# Spreadsheets skip leading white space, and East Asian ones take full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")


def serialized_row(item: Any) -> Row:
    """With each `Field(serializer=)` applied, as Scrapy's exporters do."""
    return serialized(row_of(item), type(item))


def serialized(row: Row, cls: type) -> Row:
    for name, serialize in _serializers(cls):
        if row.get(name) is not None:
            row[name] = serialize(row[name])
    return row


@cache
def _serializers(cls: type) -> list[tuple[str, Callable[[Any], Any]]]:
    names = ItemAdapter.get_field_names_from_class(cls) or ()
    found = ((n, ItemAdapter.get_field_meta_from_class(cls, n).get("serializer")) for n in names)
    return [(name, serialize) for name, serialize in found if serialize]


def cells_of(row: Row, excel: bool) -> dict[str, str]:
    # Most values are text that starts with a letter or a digit, and so can be no formula.
    return {n: v if type(v) is str and v[:1].isalnum() else cell(v, excel) for n, v in row.items()}


def cell(value: Any, excel: bool) -> str:
    if type(value) is str:
        text = value
    elif value is None:
        return ""
    elif isinstance(value, int | float):
        return str(value)  # -1 is a number, not a formula.
    else:
        text = _text(value)
    return "'" + text if excel and _FORMULA.match(text) and not isinstance(value, Number) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def nested_items(text: str) -> list[Any]:
    """Read a cell that holds a nested item, or a list of them. Raise ValueError for any other."""
    items, place = [], 0
    while place < len(text):
        item, end = json.JSONDecoder().raw_decode(text, place)
        items.append(item)
        place = end + len("|")
    return items


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return "|".join([part if type(part) is str else _part(part) for part in plain(value)])
    return _part(value)


def _part(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return to_json(value) if isinstance(value, list | Mapping) or is_item(value) else str(value)
