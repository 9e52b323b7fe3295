"""Prints results for people and for scripts."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from crawlproj.utils.text import printable


def print_result(result: dict[str, Any], as_json: bool, text: str) -> None:
    print(json.dumps(result) if as_json else printable(text, keep="\n"))


def print_fields(fields: dict[str, Any]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        shown = ", ".join(value) or "none" if isinstance(value, list) else value
        print(printable(f"{name.replace('_', ' '):{width}}  {shown}"))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column is text, and the rest are numbers."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))


class JsonArray:
    """Prints a JSON array as it grows, with one value on each line."""

    def __init__(self) -> None:
        self._is_empty = True

    def add(self, value: object) -> None:
        print("[" if self._is_empty else ",", json.dumps(value), sep="\n", end="")
        self._is_empty = False

    def close(self, end: str = "\n") -> None:
        print("[]" if self._is_empty else "\n]", end=end)


def timestamp(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError, OSError):
        return "?"
