"""Python values as JSON and back, with no pickle.

Data may name an item's or an enum's class, but only one that is loaded already, and no code of that
class is run to build the value.
"""

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from itemadapter import ItemAdapter, is_item
from scrapy import Item

TAG = "$"
FIRST_KINDS = frozenset({"bytes", "tuple", "dict"})  # Those of version 1.
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}
_COLLECTIONS = (tuple, set, frozenset)
_MAPPINGS = (dict, OrderedDict, Counter)
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, read in _AS_TEXT.items()},
    **{kind.__name__: kind for kind in _COLLECTIONS},
    **{kind.__name__: lambda pairs, kind=kind: kind(dict(pairs)) for kind in _MAPPINGS},
    "bytes": lambda text: text.encode("latin-1"),
    "deque": lambda parts: deque(*parts),
    "zoned": lambda parts: datetime.fromisoformat(parts[0]).astimezone(ZoneInfo(parts[1])),
    "timedelta": lambda parts: timedelta(*parts),
}


class Unencodable(ValueError):
    """A value is not data."""


class SpecialText(str):
    """Stands in for a subclass of `str`, such as lxml's, which as a key gives another id."""


def encode(value: Any, place: str, kinds: set[str], *, marks_text: bool = False) -> Any:
    """`place` names the value in an error. The kinds that it needed are added to `kinds`.

    With `marks_text`, a subclass of `str` comes back as `SpecialText`, and not as `str`.
    """
    kind, inner = type(value), partial(encode, kinds=kinds, marks_text=marks_text)

    def tagged(name: str, content: Any, **more: str) -> dict[str, Any]:
        kinds.add(name)
        return {TAG: name, "value": content, **more}

    def pairs(mapping: Any) -> list[list[Any]]:
        return [[encode(k, place, kinds), inner(v, f"{place}[{k!r}]")] for k, v in mapping.items()]

    if isinstance(value, Enum):
        return tagged("enum", encode(value.value, place, kinds), of=_name_of(kind, place))
    if marks_text and isinstance(value, str) and kind is not str:
        return tagged("text", value)
    if value is None or isinstance(value, str | int | float):
        return value
    if kind is bytes:
        return tagged("bytes", value.decode("latin-1"))
    if kind is datetime and (zone := getattr(value.tzinfo, "key", None)):
        return tagged("zoned", [str(value), zone])
    if kind is deque:
        return tagged("deque", [encode(list(value), place, kinds), value.maxlen])
    if kind in _AS_TEXT:
        return tagged(kind.__name__, str(value))
    if kind is timedelta:
        return tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if kind is list or kind in _COLLECTIONS or _is_named_tuple(kind):
        elements = [inner(element, place) for element in value]
        if _is_named_tuple(kind):
            return tagged("namedtuple", elements, of=_name_of(kind, place))
        return elements if kind is list else tagged(kind.__name__, elements)
    if kind is dict and TAG not in value and all(map(_is_text, value)):
        return dict(pairs(value))
    if kind in _MAPPINGS:
        return tagged(kind.__name__, pairs(value))
    if is_item(value) and not isinstance(value, dict):
        return tagged(
            "item",
            pairs(vars(value) if _is_plain_object(value) else ItemAdapter(value)),
            of=_name_of(kind, place),
        )
    raise Unencodable(
        f"{place} holds a {kind.__name__}, which can't be stored. Use items, numbers, text, bytes, "
        "dates, lists, sets and dicts"
    )


def decode(fields: dict[str, Any]) -> Any:
    """An `object_hook` for `json.loads`."""
    if (tag := fields.get(TAG)) is None:
        return fields
    if tag == "text":
        return SpecialText(fields["value"])
    if tag in _READERS:
        return _READERS[tag](fields["value"])
    cls, value = loaded_class(fields["of"]), fields["value"]
    if tag == "enum" and issubclass(cls, Enum):
        return cls(value)
    if tag == "namedtuple" and _is_named_tuple(cls):
        return tuple.__new__(cls, value)
    if tag == "item" and ItemAdapter.is_item_class(cls):
        return _item(cls, dict(value))
    raise ValueError(f"{fields['of']} is no {tag}")


def loaded_class(name: str) -> Any:
    """`name` is `module:Class`. Nothing is imported."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        raise ValueError(f"the class {name} is not loaded. Import it at the top of the spider")
    return found


def _name_of(cls: type, place: str) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    with suppress(ValueError):
        if loaded_class(name) is cls:
            return name
    raise Unencodable(
        f"{place} holds a {cls.__name__}, whose class must be at a module's top level"
    )


def _item(cls: Any, fields: dict[str, Any]) -> Any:
    if hasattr(cls, "model_construct"):  # pydantic
        return cls.model_construct(**fields)
    item = object.__new__(cls)
    if isinstance(item, Item):
        Item.__init__(item, fields)
        return item
    declared = ItemAdapter.get_field_names_from_class(cls) or ()
    for name, value in fields.items():
        if name in declared:
            object.__setattr__(item, name, value)
        else:  # Such as what `__post_init__` has set.
            vars(item)[name] = value
    return item


def _is_text(key: object) -> bool:
    return isinstance(key, str) and not isinstance(key, Enum)


def _is_plain_object(item: Any) -> bool:
    return is_dataclass(item) and hasattr(item, "__dict__")


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")
