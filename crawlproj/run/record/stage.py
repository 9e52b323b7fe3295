"""Holds a run's rows and pages until its end, when they are compared with the last good run's."""

import json
import sqlite3
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from crawlproj.run.record.runs import Table
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.summary import Summary
from crawlproj.run.tables import values
from crawlproj.run.tables.items import Items, key_by_content
from crawlproj.run.tables.keys import Kind
from crawlproj.run.tables.layout import Layout, Placed
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import storable

_VERSION = 2
_BUFFERED = 1000
_BUFFERED_SIZE = 4_000_000
_TABLES = (
    "classes (table_name, class, key, UNIQUE (table_name, class))",
    "names (table_name, class, name, is_nested, UNIQUE (table_name, class, name))",
    """pages (name PRIMARY KEY, url, entry, status, digest, items, links, doubted, parent, is_stale)
        WITHOUT ROWID""",
    "losses (page, cause)",
    "held (item)",
    "counts (process PRIMARY KEY, fetched, cached, summary)",
)
_ADD_PAGE = """INSERT INTO stage.pages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (name) DO UPDATE SET
    entry = excluded.entry, status = excluded.status, digest = excluded.digest,
    items = max(items, excluded.items), links = max(links, excluded.links),
    doubted = excluded.doubted, is_stale = excluded.is_stale"""
_COUNT = "INSERT OR REPLACE INTO stage.counts VALUES (?, ?, ?, ?)"


@dataclass(slots=True)
class StagedPage:
    """An answer, and what the spider made of it."""

    name: bytes  # The same in every run.
    url: str
    entry: bytes | None  # Its key in the cache.
    status: int  # 0 if no answer came.
    digest: int
    items: int = 0
    links: int = 0
    doubted: bool = False  # To be downloaded again, even if it has not changed.
    parent: bytes = b""  # The name of the page that first led to it.
    is_stale: bool = False


_cells_of = attrgetter(*(field.name for field in fields(StagedPage)))


class Stage:
    """A second database on the record's connection. Processes can share one that has a path."""

    def __init__(
        self, db: sqlite3.Connection, path: Path | None, layout: Layout, *, is_shared: bool = False
    ) -> None:
        """A shared queue may deliver a page twice, so there a repeated row counts once."""
        self._db, self._path, self._process = db, path, uuid.uuid4().hex
        self._layout, self._counts_repeats = layout, not is_shared
        self._rows: list[tuple[Any, ...]] = []
        self._keyless_rows: list[tuple[Any, ...]] = []
        self._pages: dict[bytes, StagedPage] = {}
        self._losses: list[tuple[bytes, str]] = []
        self._held: list[tuple[str]] = []
        self._names: dict[Kind, dict[str, bool]] = {}  # Each with whether it is a nested field's.
        self._buffered_size = 0
        self._counts: tuple[object, ...] = ()
        db.execute("ATTACH ? AS stage", [str(path or "")])  # With no name it is a temporary file.
        db.execute("CREATE TABLE IF NOT EXISTS stage.facts (name PRIMARY KEY, value)")
        with self._writing():
            if (version := self.fact("version", _VERSION)) not in (1, _VERSION):
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            for table in _TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS stage.{table}")
            self._items = Items(db, "stage", ["url", "filled", "types", "entry", "page"])
            if version == 1:
                self._migrate()

    def fact(self, name: str, default: object) -> object:
        """Its value, which is `default` unless another process or part has set it."""
        if default is not None:
            self._db.execute("INSERT OR IGNORE INTO stage.facts VALUES (?, ?)", (name, default))
        found = self._db.execute("SELECT value FROM stage.facts WHERE name = ?", [name]).fetchall()
        return found[0][0] if found else None

    def note(self, name: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO stage.facts VALUES (?, ?)", (name, value))

    def add_row(self, placed: Placed, page: StagedPage | None) -> None:
        """One with no key is known by its content."""
        kind, key, row, filled, steady = placed
        names = self._names.setdefault(kind, {})
        if not row.keys() <= names.keys():
            names.update(dict.fromkeys(row, False))
        data = values.as_stored(filled) if self._layout.volatile else steady
        types = values.types_of(row, filled)
        staged = (
            kind.table,
            kind.name,
            key_by_content(steady) if key is None else storable(str(key)),
            placed.rank,
            storable(data),
            storable(page.url) if page else "",
            storable("\n".join(dict.fromkeys([*filled, *_inner(filled, names)]))),
            storable(values.as_stored(types)) if types else "",
            page.entry if page else None,
            page.name if page else None,
        )
        is_counted = key is None and self._counts_repeats
        (self._keyless_rows if is_counted else self._rows).append(staged)
        self._buffered_size += len(data)

    def add_page(self, page: StagedPage) -> None:
        self._pages[page.name] = page

    def add_loss(self, page: StagedPage, cause: str) -> None:
        self.add_page(page)
        self._losses.append((page.name, cause))

    def hold(self, item: str) -> None:
        self._held.append((item,))
        self._buffered_size += len(item)

    def held_items(self) -> Iterator[str]:
        """In the order in which they came."""
        return (item for (item,) in self._db.execute("SELECT item FROM stage.held ORDER BY rowid"))

    @property
    def is_full(self) -> bool:
        buffered = len(self._rows) + len(self._keyless_rows) + len(self._pages)
        return buffered > _BUFFERED or self._buffered_size > _BUFFERED_SIZE

    def flush(self, summary: Summary) -> None:
        """`summary` has this process's figures so far."""
        db, pages = self._db, self._pages.values()
        counts = (
            self._process,
            summary.counts["fetched"],
            summary.counts["cached"],
            summary.to_json(),
        )
        if not (self._rows or self._keyless_rows or pages):
            if counts != self._counts:
                with suppress(sqlite3.Error):  # Another worker may have finished with the file.
                    db.execute(_COUNT, counts)
                    self._counts = counts
            return
        with self._writing():
            db.execute(_COUNT, counts)
            self._write_names()
            self._items.add(self._rows)
            for row in self._keyless_rows:
                self._items.add_counted(row)
            db.executemany(_ADD_PAGE, map(_cells_of, pages))
            db.executemany("INSERT INTO stage.losses VALUES (?, ?)", self._losses)
            db.executemany("INSERT INTO stage.held VALUES (?)", self._held)
        self._rows, self._keyless_rows, self._pages = [], [], {}
        self._losses, self._held, self._buffered_size, self._counts = [], [], 0, counts

    def summary(self) -> Summary:
        """The figures of all processes and parts together."""
        texts = self._db.execute("SELECT summary FROM stage.counts")
        return Summary.of_workers("", [Summary.from_json(text) for (text,) in texts])

    def rivalry(self) -> list[str]:
        return self._items.rivalry()

    def tables(self) -> dict[str, Table]:
        db = self._db
        tables = {name: Table(list(key)) for name, key in self._layout.keys.declared().items()}
        for name, kind, key in db.execute("SELECT * FROM stage.classes ORDER BY rowid"):
            tables.setdefault(name, Table(json.loads(key))).classes[kind] = []
        filled: Counter[tuple[str, str]] = Counter()
        sql = "SELECT table_name, filled, count(*) FROM stage.items GROUP BY 1, 2"
        for name, names, rows in db.execute(sql):
            tables.setdefault(name, Table([])).rows += rows
            filled.update({(name, field): rows for field in names.split("\n")})
        for name, kind, field, is_nested in db.execute("SELECT * FROM stage.names ORDER BY rowid"):
            table = tables.setdefault(name, Table([]))
            table.fields[field] = filled[name, field]
            if not is_nested and kind in table.classes:
                table.classes[kind].append(field)
        return tables

    def delete(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _write_names(self) -> None:
        for kind, names in self._names.items():
            place = kind.table, kind.name
            self._db.execute(
                "INSERT OR IGNORE INTO stage.classes VALUES (?, ?, ?)",
                (*place, json.dumps(kind.key)),
            )
            self._db.executemany(
                "INSERT OR IGNORE INTO stage.names VALUES (?, ?, ?, ?)",
                [(*place, storable(name), is_nested) for name, is_nested in names.items()],
            )

    def _migrate(self) -> None:
        self._items.take_over("data, url, filled, NULL, entry, NULL", "stage.rows")
        for statement in (
            "ALTER TABLE stage.pages ADD parent",
            "ALTER TABLE stage.pages ADD is_stale",
            "INSERT INTO stage.names SELECT '', NULL, name, 0 FROM stage.fields ORDER BY rowid",
            "DROP TABLE stage.rows",
            "DROP TABLE stage.fields",
        ):
            self._db.execute(statement)
        self.note("version", _VERSION)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN")  # IMMEDIATE would lock the record of runs too.
            yield


def _inner(row: Row, names: dict[str, bool], prefix: str = "") -> Iterator[str]:
    """The filled fields of nested items, as `outer.inner`. New ones are added to `names`."""
    for outer, value in row.items():
        for nested in value if type(value) is list else (value,):
            if type(nested) is not dict:
                continue
            for inner in nested:
                name = f"{prefix}{outer}.{inner}"
                if len(names) < values.MOST_FIELDS:
                    names.setdefault(name, True)
                if name in names and is_filled(nested[inner]):
                    yield name
            yield from _inner(nested, names, f"{prefix}{outer}.")


class RowCounter:
    """Counts the rows of a replay as a run does."""

    def __init__(self, layout: Layout) -> None:
        self._stage = Stage(sqlite3.connect("", isolation_level=None), None, layout)

    def add(self, placed: Placed) -> None:
        self._stage.add_row(placed, None)
        if self._stage.is_full:
            self._stage.flush(Summary(""))

    def tables(self) -> dict[str, Table]:
        self._stage.flush(Summary(""))
        return self._stage.tables()
