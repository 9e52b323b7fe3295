"""Measures what a table's values look like, as shares of its rows. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables.renames import with_names
from crawlproj.run.tables.values import MOST_FIELDS, without

# unlike:    of the rows that had the field before too, those whose value is unlike it.
# commonest: of the rows but one, those that have the field's commonest value too.
# numbers, texts: the rows whose value is of that kind.
# gone:      of the last good run's keys, those that are gone. Its field is "".
Measure = Literal["unlike", "commonest", "numbers", "texts", "gone"]

_COUNTED_VALUES = 1000  # So the commonest value's share can be too low by a thousandth.
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_THOUSANDS = re.compile(r"[.,](?=\d{3}(?!\d))")


class Share(NamedTuple):
    rows: int
    of: int

    @property
    def value(self) -> float:
        return self.rows / self.of


Shares = dict[tuple[Measure, str], Share]


def measure(
    pairs: Iterable[tuple[Row | None, Row]], volatile: Collection[str], renamed: Mapping[str, str]
) -> Shares:
    """`pairs` are the rows of a run, each after the one that it continues, if any."""
    columns: defaultdict[str, _Column] = defaultdict(_Column)
    for old, new in pairs:
        after = fields_of(new, volatile)
        before = after if old is new else fields_of(old or {}, volatile, renamed)
        for name, value in after.items():
            if name in columns or len(columns) < MOST_FIELDS:
                columns[name].add(before.get(name), value)
    return {
        (kind, name): share
        for name, column in columns.items()
        for kind, share in column.shares().items()
        if share.of
    }


def fields_of(row: Row, volatile: Collection[str], renamed: Mapping[str, str] | None = None) -> Row:
    """Its filled fields, nested ones as `outer.inner`. Values that lists hold are in a tuple."""
    fields: Row = {}
    for name, value in without(with_names(row, renamed or {}), volatile).items():
        if type(value) is dict or type(value) is list:
            _add_nested(fields, name, value)
        else:
            fields[name] = value
    return fields


def _add_nested(fields: Row, name: str, value: Any) -> None:
    if type(value) is dict:
        for inner, element in value.items():
            _add_nested(fields, f"{name}.{inner}", element)
    elif type(value) is list:
        listed: defaultdict[str, list[Any]] = defaultdict(list)
        for element in value:
            own: Row = {}
            _add_nested(own, name, element)
            for inner, found in own.items():
                listed[inner] += found if type(found) is tuple else [found]
        fields |= {inner: tuple(values) for inner, values in listed.items()}
    elif is_filled(value):
        fields[name] = value


def is_unlike(old: Any, new: Any) -> bool:
    """A number has moved over 2×, or a text has changed other than in its digits."""
    if old == new:
        return False
    if type(old) is tuple and type(new) is tuple:  # A list may grow, shrink and change its order.
        if not set(old).isdisjoint(new):
            return False
        return all(map(is_unlike, sorted(old, key=str), sorted(new, key=str)))
    if is_number(old) and is_number(new):
        return not (min(old * 2, old / 2) <= new <= max(old * 2, old / 2))
    if (
        type(old) is not str
        or type(new) is not str
        or _NUMBER.sub("0", old) != _NUMBER.sub("0", new)
    ):
        return True
    numbers = [_NUMBER.findall(text) for text in (old, new)]
    return len(numbers[0]) == 1 and is_unlike(*(_amount(found[0]) for found in numbers))


def test_for(check: str, values: Iterable[Any]) -> Callable[[Any, Any], bool]:
    """Tells from a field's old and new value whether its row counts in a finding of that check."""
    if check == "commonest":
        column = _Column()
        for value in values:
            if value is not None:
                column.add(None, value)
        commonest = max(column.values, key=column.values.__getitem__, default=None)
        return lambda _, new: _name_of(new) == commonest
    if check == "unlike":
        return lambda old, new: None not in (old, new) and is_unlike(old, new)
    if check == "filled":
        return lambda _, new: new is None
    return lambda _, new: new is not None and _kind_of(new) == check


def _kind_of(value: Any) -> str:
    first = value[0] if type(value) is tuple else value
    return "texts" if type(first) is str else "flags" if type(first) is bool else "numbers"


def _name_of(value: Any) -> int:
    return hash(frozenset(value) if type(value) is tuple else value)


def is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 10**300)


def _amount(digits: str) -> float:
    """Spiders often keep a price as the page wrote it."""
    whole, _, rest = _THOUSANDS.sub("", digits).replace(",", ".").partition(".")
    return float(f"{whole}.{rest.replace('.', '')}")


class _Column:
    __slots__ = ("filled", "kept", "kinds", "unlike", "values")

    def __init__(self) -> None:
        self.filled = self.kept = self.unlike = 0
        self.kinds = {"numbers": 0, "texts": 0, "flags": 0}
        self.values: dict[int, int] = {}

    def add(self, old: Any, new: Any) -> None:
        self.filled += 1
        if old is not None:
            self.kept += 1
            if old is not new and is_unlike(old, new):
                self.unlike += 1
        self.kinds[_kind_of(new)] += 1
        values, name = self.values, _name_of(new)
        values[name] = values.get(name, 0) + 1
        if len(values) > _COUNTED_VALUES:  # The summary of Misra and Gries keeps memory flat.
            self.values = {each: rows - 1 for each, rows in values.items() if rows > 1}

    def shares(self) -> dict[Measure, Share]:
        return {
            "unlike": Share(self.unlike, self.kept),
            "commonest": Share(max(self.values.values(), default=1) - 1, self.filled - 1),
            "numbers": Share(self.kinds["numbers"], self.filled),
            "texts": Share(self.kinds["texts"], self.filled),
        }
