"""Compares the rows of a reparse with earlier ones."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from typing import Any, NamedTuple, Self

from scrapy.crawler import Crawler

from crawlproj.reparse.against import source_for
from crawlproj.reparse.options import options_of
from crawlproj.run.outcome import outcome_of
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables.items import Items
from crawlproj.run.tables.keys import Key, Kind
from crawlproj.run.tables.layout import layout_of
from crawlproj.run.tables.shapes import likeness
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import at_difference, cut, storable

_SHOWN_LENGTH = 60


class FieldChange(NamedTuple):
    key: str
    field: str
    old: str
    new: str


class Difference(NamedTuple):
    kind: str  # `added`, `gone` or `changed`.
    key: str
    changes: list[FieldChange]


class DiffPipeline:
    """Keeps both sets of rows in a temporary file, so that memory stays flat."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self.source, self._outcome = source_for(crawler), outcome_of(crawler)
        self._layout, self._given_key = layout_of(crawler), options_of(crawler).key
        self._columns: dict[Kind, dict[str, None]] = {}
        self._keys: dict[Kind, Key] = {}
        self._db = sqlite3.connect("")
        self._items = Items(self._db)
        self._db.execute("CREATE TABLE rows (form, is_old, name, data, items)")
        self._db.execute("CREATE TABLE given (class, key, items, PRIMARY KEY (class, key))")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        placed, row = self._layout.place(item), self.source.row_of(item)
        kind, key = placed.kind, None if placed.key is None else storable(str(placed.key))
        if self._given_key and (self._given_key,) != kind.key:
            key = None
        self._columns.setdefault(kind, {}).update(dict.fromkeys(row))
        self._items.add([(kind.table, kind.name, key, placed.rank, json.dumps(row))])
        self._db.execute(
            "INSERT INTO given VALUES (?, ?, 1) "
            "ON CONFLICT (class, key) DO UPDATE SET items = items + 1",
            (kind.name, key),
        )
        return item

    def compare(self) -> bool:
        """Call it once, after the run. Return False if there is no new row to go by."""
        fields = dict.fromkeys(name for names in self._columns.values() for name in names)
        if not fields:
            return False
        first = next(self.source.rows(fields), None)
        for kind, columns in self._columns.items():
            key = (self._given_key,) if self._given_key else kind.key
            for name in key:
                if name not in fields and name.partition(".")[0] not in fields:
                    raise SetupError(
                        f"The items have no field {name!r}. They have: {', '.join(fields)}"
                    )
            usual = [(name,) for name in ("url", "id") if name in columns and name in (first or ())]
            self._keys[kind] = key or next(iter(usual), ())
        keyed = self._file(((row, 1) for row in self.source.rows(fields)), is_old=True)
        names = [name for key in self._keys.values() for name in key if name in fields]
        if names and first and not keyed:
            raise SetupError(
                f"{self.source.name} has no column {names[0]!r}. --key chooses another."
            )
        items = self._db.execute(
            "SELECT data, ifnull(given.items, 1) FROM items LEFT JOIN given USING (class, key)"
        )
        self._file(((json.loads(data), number) for data, number in items), is_old=False)
        return True

    def differences(self) -> Iterator[Difference]:
        """In the order of the keys. If the run saw only some pages, no row counts as gone."""
        found = self._db.execute("SELECT * FROM rows ORDER BY form, rowid")
        for _, group in groupby(found, key=lambda row: row[0]):
            olds: list[tuple[str, Row]] = []
            news: list[tuple[str, Row]] = []
            left_out = 0  # A feed also has the items that lost their key to another.
            for _, is_old, name, data, items in group:
                (olds if is_old else news).append((json.loads(name), json.loads(data)))
                left_out += items - 1
            if len(olds) + len(news) > 2:
                olds, news = self._unmatched(olds, news)
            del olds[len(news) : len(news) + left_out]
            for old, new in zip_longest(olds, news):
                if not old:
                    yield Difference("added", new[0], [])
                elif not new:
                    if not self._outcome.narrowed and not self.source.has_more:
                        yield Difference("gone", old[0], [])
                elif changes := self._changes(new[0], old[1], new[1]):
                    yield Difference("changed", new[0], changes)

    def _file(self, rows: Iterable[tuple[Row, int]], *, is_old: bool) -> int:
        """Each comes with the number of items that it stands for. Return how many have a key."""
        keyed = 0
        for row, items in rows:
            kind = self._kind_like(row)
            values = [row.get(field) for field in self._keys[kind]]
            texts = [self.source.text(value) if is_filled(value) else "" for value in values]
            steady = self.source.steady(row, self._layout.volatile)
            if any(texts):
                keyed += 1
                forms = [self._forms(value, is_old)[0].strip('"') for value in values]
                form, name = ascii([kind.name, *forms]), ",".join(texts)
                if len(self._keys) > 1:
                    name = f"{kind.name.rpartition('.')[2] or 'dict'} {name}"
            else:  # Such a row can only be added or gone.
                filled = {n: text for n, v in sorted(row.items()) if (text := self.source.text(v))}
                form = self._content(steady, is_old)
                start = cut(json.dumps(filled, ensure_ascii=False), _SHOWN_LENGTH)
                name = f"{start!r} #{form[:12]}"
            cells = form, is_old, json.dumps(name), json.dumps(steady), items
            self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", cells)
        return keyed

    def _kind_like(self, row: Row) -> Kind:
        """A file does not say an item's class. So on both sides a row's fields stand for it."""
        if len(self._columns) == 1:
            return next(iter(self._columns))
        filled = {name: value for name, value in row.items() if is_filled(value)}
        return max(sorted(self._columns), key=lambda k: likeness(filled, list(self._columns[k])))

    def _unmatched(
        self, olds: list[tuple[str, Row]], news: list[tuple[str, Row]]
    ) -> tuple[list[tuple[str, Row]], list[tuple[str, Row]]]:
        """Of rows that share a key, those that have no equal on the other side."""
        waiting: dict[str, list[tuple[str, Row]]] = {}
        for old in olds:
            waiting.setdefault(self._content(old[1], is_old=True), []).append(old)
        left = []
        for new in news:
            if equals := waiting.get(self._content(new[1], is_old=False)):
                equals.pop()
            else:
                left.append(new)
        return [old for equals in waiting.values() for old in equals], left

    def _changes(self, key: str, old: Row, new: Row) -> list[FieldChange]:
        changes = []
        for field in new | old:
            before, after = old.get(field), new.get(field)
            if before == after and type(before) is type(after):
                continue
            if set(self._forms(before, True)).isdisjoint(self._forms(after, False)):
                texts = self.source.text(before), self.source.text(after)
                if texts[0] == texts[1]:  # Only the type has changed.
                    texts = json.dumps(before), json.dumps(after)
                changes.append(FieldChange(key, field, *texts))
        return changes

    def _content(self, row: Row, is_old: bool) -> str:
        filled = ((n, v) for n, v in row.items() if v not in ("", None))
        forms = sorted((name, self._forms(value, is_old)[0]) for name, value in filled)
        return hashlib.sha256(ascii(forms).encode()).hexdigest()

    def _forms(self, value: Any, is_old: bool) -> list[str]:
        return self.source.forms(value, is_old=is_old)


def shown(change: FieldChange) -> str:
    old, new = at_difference(change.old, change.new, _SHOWN_LENGTH)
    return f"{change.key}: {old!r} -> {new!r}"
