"""Prints results for people and for scripts."""

import json
from collections.abc import Sequence
from typing import Any

from crawlproj.utils.text import printable


def print_fields(fields: dict[str, Any]) -> None:
    rows = [
        [
            name.replace("_", " "),
            ", ".join(value) or "none" if isinstance(value, list) else str(value),
        ]
        for name, value in fields.items()
    ]
    print(*table([], rows, text_columns=2), sep="\n")


def table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
) -> list[str]:
    """The lines of a table whose first columns are text, and the rest numbers."""
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    sides = ["left"] * text_columns
    return tabulate(
        cells,
        [*map(printable, headers)],
        "plain",
        disable_numparse=True,
        colglobalalign="right",
        colalign=sides,
    ).splitlines()


class JsonArray:
    """Prints a JSON array as it grows, with one value on each line."""

    def __init__(self) -> None:
        self._is_empty = True

    def add(self, value: object) -> None:
        print("[" if self._is_empty else ",", json.dumps(value), sep="\n", end="")
        self._is_empty = False

    def close(self, end: str = "\n") -> None:
        print("[]" if self._is_empty else "\n]", end=end)
