"""Holds a run's rows and pages until its end, when they are compared with the last good run's."""

import json
import re
import sqlite3
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crawlproj.run.rows import Row, content_key, is_filled, plain
from crawlproj.run.summary import Summary
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import storable

_VERSION = 1
_BUFFERED = 1000
_MOST_FIELDS = 200  # Past that, a nested dict is more likely keyed by data.
_BUFFERED_SIZE = 4_000_000
_TABLES = (
    "facts (name PRIMARY KEY, value)",
    "fields (name TEXT UNIQUE)",
    "rows (key TEXT PRIMARY KEY, url TEXT, filled TEXT, data TEXT, entry BLOB)",
    "pages (name PRIMARY KEY, url, entry, status, digest, items, links, doubted) WITHOUT ROWID",
    "counts (process PRIMARY KEY, fetched, cached, summary)",
)
_ADD_PAGE = """INSERT INTO stage.pages VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    entry = excluded.entry, status = excluded.status, digest = excluded.digest,
    items = max(items, excluded.items), links = max(links, excluded.links),
    doubted = excluded.doubted"""
_COUNT = "INSERT OR REPLACE INTO stage.counts VALUES (?, ?, ?, ?)"
_to_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str
).encode


@dataclass(slots=True)
class Page:
    """An answer, and what the spider made of it."""

    name: bytes  # The same in every run.
    url: str
    entry: bytes | None  # Its key in the cache.
    status: int
    digest: int
    items: int = 0
    links: int = 0
    doubted: bool = False  # Whatever it used to give.


class Stage:
    """A second database on the record's connection. Processes can share one that has a path."""

    def __init__(self, db: sqlite3.Connection, path: Path | None) -> None:
        self._db, self._path, self._process = db, path, uuid.uuid4().hex
        self._rows: list[tuple[str | bytes | None, ...]] = []
        self._pages: dict[bytes, Page] = {}
        self._fields: dict[str, None] = {}
        self._buffered_size = 0
        self._counts: tuple[object, ...] = ()
        db.execute("ATTACH ? AS stage", [str(path or "")])  # With no name it is a temporary file.
        for table in _TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS stage.{table}")
        if self.fact("version", _VERSION) != _VERSION:
            raise SetupError(f"{path} was written by a newer release of crawlproj")

    def fact(self, name: str, default: object) -> object:
        """Its value, which is `default` unless another process or part has set it."""
        self._db.execute("INSERT OR IGNORE INTO stage.facts VALUES (?, ?)", (name, default))
        [(value,)] = self._db.execute("SELECT value FROM stage.facts WHERE name = ?", [name])
        return value

    def note(self, name: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO stage.facts VALUES (?, ?)", (name, value))

    def add_row(self, key: object, row: Row, page: Page | None, volatile: frozenset[str]) -> None:
        """A row replaces an earlier one with its key. One with no key is known by its content."""
        if not row.keys() <= self._fields.keys():
            self._fields.update(dict.fromkeys(row))
        filled = {n: v if type(v) is str else plain(v) for n, v in row.items() if is_filled(v)}
        if key is None:
            key = key_by_content({n: filled[n] for n in sorted(filled.keys() - volatile)})
        url, entry = (page.url, page.entry) if page else ("", None)
        texts = str(key), url, "\n".join([*filled, *self._inner(filled)]), _to_json(filled)
        self._rows.append((*map(storable, texts), entry))
        self._buffered_size += len(texts[3])

    def add_page(self, page: Page) -> None:
        self._pages[page.name] = page

    @property
    def is_full(self) -> bool:
        return (
            len(self._rows) + len(self._pages) > _BUFFERED or self._buffered_size > _BUFFERED_SIZE
        )

    def flush(self, summary: Summary) -> None:
        """`summary` has this process's figures so far."""
        db, pages = self._db, self._pages.values()
        counts = (
            self._process,
            summary.counts["fetched"],
            summary.counts["cached"],
            summary.to_json(),
        )
        if not self._rows and not pages:
            if counts != self._counts:
                with suppress(sqlite3.Error):  # Another worker may have finished with the file.
                    db.execute(_COUNT, counts)
                    self._counts = counts
            return
        with self._writing():
            db.execute(_COUNT, counts)
            names = [(storable(name),) for name in self._fields]
            db.executemany("INSERT OR IGNORE INTO stage.fields VALUES (?)", names)
            db.executemany("INSERT OR REPLACE INTO stage.rows VALUES (?, ?, ?, ?, ?)", self._rows)
            db.executemany(
                _ADD_PAGE,
                [
                    (p.name, p.url, p.entry, p.status, p.digest, p.items, p.links, p.doubted)
                    for p in pages
                ],
            )
        self._rows, self._pages, self._buffered_size, self._counts = [], {}, 0, counts

    def remarks(self) -> list[str]:
        """Those of all processes and parts together."""
        texts = self._db.execute("SELECT summary FROM stage.counts")
        return Summary.of_workers("", [Summary.from_json(text) for (text,) in texts]).remarks()

    def totals(self) -> tuple[int, int, int]:
        """The pages fetched, the pages from the cache, and the rows."""
        sql = "SELECT total(fetched), total(cached) FROM stage.counts"
        [(fetched, cached)] = self._db.execute(sql)
        [(rows,)] = self._db.execute("SELECT count(*) FROM stage.rows")
        return int(fetched), int(cached), rows

    def fields(self) -> dict[str, int]:
        filled: Counter[str] = Counter()
        for names, rows in self._db.execute("SELECT filled, count(*) FROM stage.rows GROUP BY 1"):
            for name in names.split("\n"):
                filled[name] += rows
        known = self._db.execute("SELECT name FROM stage.fields ORDER BY rowid")
        return {name: filled[name] for (name,) in known}

    def delete(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _inner(self, fields: Row, prefix: str = "") -> Iterator[str]:
        """The filled fields of nested items, as `outer.inner`."""
        for outer, value in fields.items():
            if type(value) is dict:
                for inner in value:
                    if len(self._fields) < _MOST_FIELDS:
                        self._fields.setdefault(f"{prefix}{outer}.{inner}")
                    if (name := f"{prefix}{outer}.{inner}") in self._fields and is_filled(
                        value[inner]
                    ):
                        yield name
                yield from self._inner(value, f"{prefix}{outer}.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN")  # IMMEDIATE would lock the record of runs too.
            yield


def key_by_content(row: Row) -> str:
    return "#" + content_key(row)[:20]


def is_key_by_content(key: str) -> bool:
    return bool(re.fullmatch("#[0-9a-f]{20}", key))
