"""Compares the staged pages with the last good run's."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from crawlproj.run.record.runs import Run
from crawlproj.utils.secrets import scrubbed

NAMED = 3  # Of the pages to blame.
_PAGES = """FROM stage.pages AS new
    LEFT JOIN main.pages AS old ON old.series = :series AND old.name = new.name"""
_IS_CHANGED = "old.digest IS NOT new.digest AND new.status"
_GIVES_FAR_LESS = """old.digest != new.digest AND (new.status >= 300 OR url LIKE '%/robots.txt'
    OR new.items * 2 < old.items OR new.links * 2 < old.links)"""
_LOSS = "old.items - new.items + old.links - new.links"
_SPIDERS_PAGES = "stage.pages WHERE status / 100 != 3 AND url NOT LIKE '%/robots.txt'"
# A lost page that the last good run did not have may be one of its pages under a new URL. So the
# nearest page above it that the run did have stands for it.
_MISSED = """WITH RECURSIVE
    above (name) AS (SELECT page FROM stage.losses
        UNION SELECT new.parent FROM above JOIN stage.pages AS new USING (name)
        WHERE name NOT IN (SELECT name FROM temp.earlier)),
    below (name) AS (SELECT name FROM above
        UNION SELECT name FROM temp.earlier WHERE parent IS NULL
        UNION SELECT earlier.name FROM below JOIN temp.earlier ON earlier.parent = below.name
        WHERE earlier.name NOT IN (SELECT name FROM stage.pages))
    INSERT INTO temp.missed SELECT name FROM below
    WHERE name IN (SELECT page FROM stage.losses)
        OR name NOT IN (SELECT name FROM stage.pages WHERE status / 100 != 3)"""
_UNREACHED = "name NOT IN (SELECT name FROM stage.pages)"


class Culprit(NamedTuple):
    url: str
    entry: bytes | None
    status: int
    items: tuple[int, int]  # Before, and now.
    links: tuple[int, int]


def blamed(pages: Iterable[Culprit]) -> list[list[Any]]:
    """As they go on record."""
    return [[page.url, page.entry.hex() if page.entry else "", page.status] for page in pages]


class Pages:
    """Use it within one transaction."""

    def __init__(self, db: sqlite3.Connection, run: Run) -> None:
        self._db, self._run = db, run
        self._ask("CREATE TABLE temp.missed (name PRIMARY KEY) WITHOUT ROWID")
        self._ask("CREATE TABLE temp.doubted (entry, url)")

    def has_changed_pages(self) -> bool:
        return bool(self._ask(f"SELECT 1 {_PAGES} WHERE {_IS_CHANGED} LIMIT 1").fetchone())

    def stale_share(self) -> float:
        [(share,)] = self._ask(f"SELECT avg(ifnull(is_stale, 0)) FROM {_SPIDERS_PAGES}")
        return float(share or 0)

    def lost_share(self) -> float | None:
        """None if the run has lost something that is no page of it, such as a queued request."""
        [(losses, lost)] = self._ask("SELECT count(*), count(DISTINCT page) FROM stage.losses")
        [(pages,)] = self._ask(f"SELECT count(*) FROM {_SPIDERS_PAGES}")
        return lost / max(pages, 1) if losses >= self._run.lost else None

    def find_missed(self) -> None:
        """Put the lost pages into `temp.missed`.

        If one was the only way to others, it is a list, and any page that the run has not reached
        may have moved to it.
        """
        self._ask("CREATE TABLE temp.earlier AS SELECT * FROM main.pages WHERE series = :series")
        self._ask("CREATE INDEX temp.earlier_by_parent ON earlier (parent)")
        self._ask(_MISSED)
        if self._ask(f"SELECT 1 FROM temp.missed WHERE {_UNREACHED} AND name != x''").fetchone():
            self._ask(
                f"INSERT OR IGNORE INTO temp.missed SELECT name FROM earlier WHERE {_UNREACHED}"
            )
        self._ask("DROP TABLE temp.earlier")

    def doubt(self, *, all_changed: bool) -> None:
        """Choose those that the next run must ask for again."""
        changed = _IS_CHANGED if all_changed else _GIVES_FAR_LESS
        sql = f"SELECT entry, url {_PAGES} WHERE entry NOT NULL AND (doubted OR ({changed}))"
        self._ask(f"INSERT INTO temp.doubted {sql}")

    def doubted(self) -> Iterator[tuple[bytes, str]]:
        """Their keys in the cache, and their URLs. This needs no lock on the record."""
        return self._ask("SELECT * FROM temp.doubted")

    def commonest_loss(self) -> tuple[str, int, int] | None:
        """Its cause, the pages that it has cost, and the number of all pages."""
        pages = f"(SELECT count(*) FROM {_SPIDERS_PAGES})"
        sql = f"SELECT cause, count(DISTINCT page), {pages} FROM stage.losses GROUP BY 1"
        return next(self._ask(f"{sql} ORDER BY 2 DESC, 1 LIMIT 1"), None)

    def lost_ones(self) -> list[Culprit]:
        return self._culprits("new.name IN (SELECT page FROM stage.losses) ORDER BY url", NAMED)

    def that_gave_less(self) -> list[Culprit]:
        """If none did, any that have changed."""
        found = self._culprits(f"{_IS_CHANGED} AND {_LOSS} > 0 ORDER BY {_LOSS} DESC, url", NAMED)
        return found or self._culprits(f"{_IS_CHANGED} ORDER BY url", NAMED)

    def named(self, names: Iterable[bytes]) -> list[Culprit]:
        return [page for name in names for page in self._culprits("new.name = :name", 1, name=name)]

    def file(self) -> None:
        """Make them the pages that later runs are compared with. Missed ones stay as they were."""
        self._ask(
            """DELETE FROM main.pages WHERE series = :series
            AND name NOT IN (SELECT name FROM stage.pages) AND name NOT IN temp.missed"""
        )
        self._ask(
            f"""INSERT OR REPLACE INTO main.pages
            SELECT :series, new.name, new.digest, new.items, new.links, new.parent {_PAGES}
            WHERE (old.digest, old.items, old.links, old.parent)
                    IS NOT (new.digest, new.items, new.links, new.parent)
                AND (old.name IS NULL OR new.name NOT IN temp.missed)"""
        )

    def _culprits(self, condition: str, number: int, **values: object) -> list[Culprit]:
        counts = "ifnull(old.items, 0), new.items, ifnull(old.links, 0), new.links"
        sql = f"SELECT url, entry, status, {counts} {_PAGES} WHERE {condition} LIMIT {number}"
        found = self._ask(sql, **values)
        return [Culprit(scrubbed(row[0]), row[1], row[2], row[3:5], row[5:]) for row in found]

    def _ask(self, sql: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(sql, values | {"series": self._run.series})
