"""Writes a value as the text of a CSV cell."""

import re
from collections.abc import Mapping
from numbers import Number
from typing import Any

from itemadapter import is_item

from crawlproj.run.rows import plain, to_json

# Spreadsheets skip leading white space, and East Asian ones take full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")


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
