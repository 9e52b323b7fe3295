"""Compares the staged rows and pages with the last good run's, and files what has changed.

All of it is SQL, so that memory stays flat.
"""

import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from crawlproj.run.record.changes import changed_fields
from crawlproj.run.record.runs import Run
from crawlproj.utils.secrets import scrubbed

_HOLDS = "old.series = :series AND old.good AND old.until_run IS NULL"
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


class Ledger:
    """Use it within one transaction."""

    def __init__(self, db: sqlite3.Connection, run: Run) -> None:
        self._db, self._run = db, run
        db.create_function("differ", 2, self._differ, deterministic=True)
        db.create_function("scrubbed", 1, scrubbed, deterministic=True)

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
            f"""INSERT OR REPLACE INTO temp.lacking
            SELECT new.url, instr(old.data, :quoted) > 0 FROM stage.rows AS new
            LEFT JOIN main.rows AS old ON {_HOLDS} AND old.key = new.key
            WHERE NOT instr(char(10) || filled || char(10), char(10) || :field || char(10))""",
            field=field,
            quoted=json.dumps(field, ensure_ascii=False) + ":",
        )
        had = "(SELECT had FROM temp.lacking WHERE url = new.url)"
        found = self._culprits(f"{_IS_CHANGED} ORDER BY {had} DESC, url LIMIT {number}")
        self._db.execute("DROP TABLE temp.lacking")
        return found

    def forget_earlier_parts(self) -> None:
        """Their rows are still on the stage. A run that others have overtaken goes after them."""
        self._ask("DELETE FROM main.rows WHERE first_run = :number AND NOT good")
        overtaken = "SELECT 1 FROM runs WHERE series = :series AND number > :number"
        if self._ask(overtaken).fetchone():
            [(self._run.number,)] = self._ask("SELECT max(number) + 1 FROM runs")

    def file(self) -> None:
        """Only a good run ends the rows before it, and is compared with by later runs."""
        run, is_good = self._run, self._run.result == "good"
        differing = self._ask(
            f"""INSERT INTO main.rows
            SELECT :series, new.key, :number, :number + 1, 0, scrubbed(new.url), new.data, new.entry
            FROM stage.rows AS new LEFT JOIN main.rows AS old ON {_HOLDS} AND old.key = new.key
            WHERE old.key IS NULL OR (old.data != new.data AND differ(old.data, new.data))"""
        ).rowcount
        filed = "SELECT key FROM main.rows WHERE first_run = :number"
        replaced = f"main.rows AS old WHERE {_HOLDS} AND key IN ({filed})"
        [(run.changed,)] = self._ask(f"SELECT count(*) FROM {replaced}")
        run.added, run.gone = differing - run.changed, 0
        if not is_good:
            return
        end = f"UPDATE main.rows AS old SET until_run = :number WHERE {_HOLDS}"
        self._ask(f"{end} AND key IN ({filed})")
        run.gone = self._ask(f"{end} AND key NOT IN (SELECT key FROM stage.rows)").rowcount
        self._ask("UPDATE main.rows SET good = 1, until_run = NULL WHERE first_run = :number")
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

    def _differ(self, old: str, new: str) -> bool:
        volatile = self._run.volatile
        return not volatile or bool(changed_fields(json.loads(old), json.loads(new), volatile))

    def _ask(self, sql: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(
            sql, values | {"series": self._run.series, "number": self._run.number}
        )
