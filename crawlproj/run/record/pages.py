"""Compares the staged pages with the last good run's."""

import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from crawlproj.run.record.runs import Run
from crawlproj.utils.secrets import scrubbed

_PAGES = """FROM stage.pages AS new
    LEFT JOIN main.pages AS old ON old.series = :series AND old.name = new.name"""
_IS_CHANGED = "old.digest IS NOT new.digest"
_GIVES_FAR_LESS = """old.digest != new.digest AND (new.status >= 300 OR url LIKE '%/robots.txt'
    OR new.items * 2 < old.items OR new.links * 2 < old.links)"""


class Culprit(NamedTuple):
    url: str
    entry: bytes | None
    status: int
    items: tuple[int, int]  # Before, and now.
    links: tuple[int, int]


class Pages:
    """Use it within one transaction."""

    def __init__(self, db: sqlite3.Connection, run: Run) -> None:
        self._db, self._run = db, run

    def has_changed_pages(self) -> bool:
        return bool(self._ask(f"SELECT 1 {_PAGES} WHERE {_IS_CHANGED} LIMIT 1").fetchone())

    def doubted_pages(self, *, all_changed: bool) -> Iterator[tuple[bytes, str]]:
        """The cache's keys and the URLs of those that the next run must ask for again."""
        changed = _IS_CHANGED if all_changed else _GIVES_FAR_LESS
        sql = f"SELECT entry, url {_PAGES} WHERE entry NOT NULL AND (doubted OR ({changed}))"
        return self._ask(sql)

    def pages_that_gave_less(self, number: int) -> list[Culprit]:
        loss = "old.items - new.items + old.links - new.links"
        return self._culprits(f"{_IS_CHANGED} ORDER BY {loss} DESC, url LIMIT {number}")

    def pages_that_lack(self, field: str, number: int) -> list[Culprit]:
        """Changed pages whose rows don't have `field`. Those of rows that had it come first."""
        self._db.execute("CREATE TABLE temp.lacking (url PRIMARY KEY, had)")
        self._ask(
            """INSERT OR REPLACE INTO temp.lacking
            SELECT new.url, instr(old.data, :quoted) > 0 FROM stage.items AS new
            LEFT JOIN temp.links ON new_id = new.rowid LEFT JOIN main.rows AS old ON id = old_id
            WHERE NOT instr(char(10) || filled || char(10), char(10) || :field || char(10))""",
            field=field,
            quoted=json.dumps(field, ensure_ascii=False) + ":",
        )
        had = "(SELECT had FROM temp.lacking WHERE url = new.url)"
        found = self._culprits(f"{_IS_CHANGED} ORDER BY {had} DESC, url LIMIT {number}")
        self._db.execute("DROP TABLE temp.lacking")
        return found

    def file(self) -> None:
        """Make them the pages that later runs are compared with."""
        self._ask(
            """DELETE FROM main.pages
            WHERE series = :series AND name NOT IN (SELECT name FROM stage.pages)"""
        )
        self._ask(
            f"""INSERT OR REPLACE INTO main.pages
            SELECT :series, new.name, new.digest, new.items, new.links {_PAGES}
            WHERE (old.digest, old.items, old.links) IS NOT (new.digest, new.items, new.links)"""
        )

    def _culprits(self, condition: str) -> list[Culprit]:
        counts = "ifnull(old.items, 0), new.items, ifnull(old.links, 0), new.links"
        found = self._ask(f"SELECT url, entry, status, {counts} {_PAGES} WHERE {condition}")
        return [Culprit(scrubbed(row[0]), row[1], row[2], row[3:5], row[5:]) for row in found]

    def _ask(self, sql: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(
            sql, values | {"series": self._run.series, "number": self._run.number}
        )
