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
from crawlproj.run.rows import Row, field_names, is_filled, key_field
from crawlproj.utils.errors import SetupError

_SHOWN_LENGTH = 60


class Change(NamedTuple):
    key: str
    field: str
    old: str
    new: str


class Difference(NamedTuple):
    kind: str  # `added`, `gone` or `changed`.
    key: str
    changes: list[Change]


class DiffPipeline:
    """Keeps both sets of rows in a temporary file, so that memory stays flat."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        self.source, self._outcome = source_for(crawler), outcome_of(crawler)
        self._own_key, self._given_key = key_field(crawler), options_of(crawler).key
        self._volatile = field_names(crawler, "volatile_fields")
        self._fields: dict[str, None] = {}
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE items (data)")
        self._db.execute(
            "CREATE TABLE rows (form, is_old, one_of, name, data, UNIQUE (is_old, one_of))"
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        row = self.source.row_of(item)
        self._fields.update(dict.fromkeys(row))
        self._db.execute("INSERT INTO items VALUES (?)", [json.dumps(row)])
        return item

    def compare(self) -> bool:
        """Call it once, after the run. Return False if there is no new row to go by."""
        if not self._fields:
            return False
        key = self._given_key or self._own_key
        if key and key not in self._fields:
            raise SetupError(
                f"The items have no field {key!r}. They have: {', '.join(self._fields)}"
            )
        first = next(self.source.rows(self._fields), None)
        key = key or next(
            (n for n in ("url", "id") if n in self._fields and n in (first or ())), None
        )
        keyed = self._file(self.source.rows(self._fields), key, is_old=True)
        if key and first and not keyed:
            raise SetupError(f"{self.source.name} has no column {key!r}. --key chooses another.")
        items = self._db.execute("SELECT data FROM items")
        self._file((json.loads(data) for (data,) in items), key, is_old=False)
        return True

    def differences(self) -> Iterator[Difference]:
        """In the order of the keys. If the run saw only some pages, no row counts as gone."""
        found = self._db.execute("SELECT form, is_old, name, data FROM rows ORDER BY form, rowid")
        for _, group in groupby(found, key=lambda row: row[0]):
            olds: list[tuple[str, Row]] = []
            news: list[tuple[str, Row]] = []
            for _, is_old, name, data in group:
                (olds if is_old else news).append((json.loads(name), json.loads(data)))
            if len(olds) + len(news) > 2:
                olds, news = self._unmatched(olds, news)
            for old, new in zip_longest(olds, news):
                if not old:
                    yield Difference("added", new[0], [])
                elif not new:
                    yield from [Difference("gone", old[0], [])] * (not self._outcome.narrowed)
                elif changes := self._changes(new[0], old[1], new[1]):
                    yield Difference("changed", new[0], changes)

    def _file(self, rows: Iterable[Row], key: str | None, *, is_old: bool) -> int:
        """Return how many have a key. Under the spider's own key, the last row wins."""
        keyed = 0
        for row in rows:
            if is_filled(value := row.get(key or "")) and (name := self.source.text(value)):
                keyed += 1
                form = ascii(self._forms(value, is_old)[0].strip('"'))
                one_of = ascii(name) if key == self._own_key else None
            else:  # Such a row can only be added or gone.
                filled = {n: text for n, v in sorted(row.items()) if (text := self.source.text(v))}
                form, one_of = self._content(row, is_old), None
                name = f"{short(json.dumps(filled, ensure_ascii=False))} #{form[:12]}"
            values = form, is_old, one_of, json.dumps(name), json.dumps(row)
            self._db.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", values)
        return keyed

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

    def _changes(self, key: str, old: Row, new: Row) -> list[Change]:
        changes = []
        for field in new | old:
            before, after = old.get(field), new.get(field)
            if field in self._volatile or (before == after and type(before) is type(after)):
                continue
            if set(self._forms(before, True)).isdisjoint(self._forms(after, False)):
                texts = self.source.text(before), self.source.text(after)
                if texts[0] == texts[1]:  # Only the type has changed.
                    texts = json.dumps(before), json.dumps(after)
                changes.append(Change(key, field, *texts))
        return changes

    def _content(self, row: Row, is_old: bool) -> str:
        filled = ((n, v) for n, v in row.items() if v not in ("", None) and n not in self._volatile)
        forms = sorted((name, self._forms(value, is_old)[0]) for name, value in filled)
        return hashlib.sha256(ascii(forms).encode()).hexdigest()

    def _forms(self, value: Any, is_old: bool) -> list[str]:
        return self.source.forms(value, is_old=is_old)


def short(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")
