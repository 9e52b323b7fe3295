"""Reads `item_key`, and says which table and key an item has."""

import csv
import io
import json
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from scrapy.settings import SETTINGS_PRIORITIES

from crawlproj.run.rows import Row, is_filled, plain, to_json
from crawlproj.utils.errors import SetupError

Key = tuple[str, ...]  # The names of its fields.
MAIN_TABLE = ""  # The one that is named after the spider alone.


class Kind(NamedTuple):
    """What holds for all items of one class."""

    table: str
    name: str  # The class's path. Empty for `dict`.
    key: Key


class Keys:
    def __init__(self, declared: object, source: str) -> None:
        """`source` names the setting or attribute, for an error."""
        self._shared: Key | None = None  # The key of every class, if they share one table.
        self._by_table: dict[str, Key] = {}
        self.columns: dict[str, list[str]] = {}  # Of the tables that are declared.
        self.classes: dict[str, type] = {}  # Those that items have had, by path.
        self.kind_of = cache(self._kind_of)
        if not isinstance(declared, Mapping):
            self._shared = _read_key(declared, source)
            return
        for cls, value in declared.items():
            name, fields = _read_class(cls, source)
            if name in self._by_table:
                raise SetupError(f"{source} has two classes named {name}. Rename one.")
            key = self._by_table[name] = _read_key(value, f"{source} of {name}")
            self.columns[name] = fields
            for field in key if fields else ():
                if field not in fields and field.partition(".")[0] not in fields:
                    raise SetupError(
                        f"{source}: {name} has no field {field!r}. It has: {', '.join(fields)}"
                    )

    @property
    def has_table_per_class(self) -> bool:
        return self._shared is None

    def declared(self) -> dict[str, Key]:
        """The tables that exist even with no row."""
        return dict(self._by_table) if self._shared is None else {MAIN_TABLE: self._shared}

    def _kind_of(self, cls: type) -> Kind:
        name = "" if cls is dict else _path_of(cls)
        self.classes[name] = cls
        if self._shared is not None:
            return Kind(MAIN_TABLE, name, self._shared)
        bases = [base.__name__ for base in cls.__mro__ if base.__name__ in self._by_table]
        table = MAIN_TABLE if cls is dict and not bases else re.sub(r"\W", "_", cls.__name__)
        return Kind(table, name, self._by_table[bases[0]] if bases else ())


def is_defined(kind: str) -> bool:
    """Whether the project still has the class of that path. Nothing is imported."""
    parts = kind.split(".")
    for split in range(1, len(parts)):
        found: object = sys.modules.get(".".join(parts[:split]))
        for name in parts[split:]:
            found = getattr(found, "__dict__", {}).get(name)
        if isinstance(found, type) and _path_of(found) == kind:  # A moved one may be imported.
            return True
    return not kind or "<locals>" in parts


def _path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def read_keys(crawler: Crawler) -> Keys:
    spider, settings = crawler.spider or crawler.spidercls, crawler.settings
    if _is_given(declared := getattr(spider, "item_key", None)):
        source, is_typed = "item_key", crawler.spider and "item_key" in vars(crawler.spider)
    else:
        source, declared = "ITEM_KEY", settings["ITEM_KEY"]
        is_typed = (settings.getpriority(source) or 0) >= SETTINGS_PRIORITIES["cmdline"]
    if is_typed and isinstance(declared, str) and declared:
        declared = _read_typed(declared, source)
    return Keys(declared if _is_given(declared) else None, source)


def key_of(row: Row, key: Sequence[str]) -> str | int | None:
    """The values of several fields are joined as in a line of CSV. None if all are empty."""
    values = [_value(row, field) for field in key]
    if len(key) == 1:
        return _part(values[0])
    # A date needs none of JSON's quotes here.
    parts = [_part(v if type(v) in (str, int) else json.loads(to_json(v))) for v in values]
    if all(part is None for part in parts):
        return None
    csv.writer(line := io.StringIO()).writerow(parts)
    return line.getvalue().removesuffix("\r\n")


def _value(row: Row, field: str) -> object:
    value: Any = row.get(field)
    if value is None and "." in field:
        value = plain(row)
        for name in field.split("."):
            value = value.get(name) if isinstance(value, dict) else None
    return value


def _part(value: object) -> str | int | None:
    if not is_filled(value):
        return None
    return value if type(value) is str or type(value) is int else to_json(value)


def _is_given(declared: object) -> bool:
    return declared not in (None, "", False, (), [], {})


def _read_typed(text: str, source: str) -> object:
    """As `-a` or `-s` gives it: names with commas, or JSON."""
    if not text.lstrip().startswith(("[", "{")):
        return [name.strip() for name in text.split(",")]
    try:
        return json.loads(text)
    except ValueError as error:
        raise SetupError(f"{source} is not JSON: {text!r}: {error}") from None


def _read_key(value: object, source: str) -> Key:
    if value is None:
        return ()
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(n and isinstance(n, str) for n in names):
        raise SetupError(
            f"{source} must be a field's name, or a tuple or list of names, not {value!r}"
        )
    if len(set(names)) < len(names):
        raise SetupError(f"{source} names a field twice: {value!r}")
    return tuple(names)


def _read_class(cls: object, source: str) -> tuple[str, list[str]]:
    """Its name, and any fields that it declares. settings.py may give just a name or a path."""
    if isinstance(cls, str) and (name := cls.rpartition(".")[2]).isidentifier():
        return name, []
    if isinstance(cls, type) and ItemAdapter.is_item_class(cls):
        return cls.__name__, list(ItemAdapter.get_field_names_from_class(cls) or ())
    raise SetupError(f"{source} maps item classes to keys, and {cls!r} is no item class")
