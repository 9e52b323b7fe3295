"""Files a run's staged rows in the history, as new versions of those that differ.

All of it is SQL, so that memory stays flat. Only the current rows are ever looked up by key, so
that a run takes no longer after a year of them.
"""

import json
import sqlite3

from crawlproj.run.record.runs import Run
from crawlproj.run.tables.changes import changed_fields
from crawlproj.run.tables.matching import PAIRS, Matcher
from crawlproj.run.tables.renames import with_names
from crawlproj.run.tables.shapes import HOLDS, UNLINKED, Shapes
from crawlproj.run.tables.values import as_stored, without
from crawlproj.utils.runs_schema import ROW_COLUMNS
from crawlproj.utils.secrets import scrubbed

_SAME, _RENAMED, _CHANGED = range(3)


class History:
    """Use it once on a connection, in one transaction, when `run.tables` has been filled in."""

    def __init__(self, db: sqlite3.Connection, run: Run, baseline: Run | None) -> None:
        self._db, self._run, self._shapes = db, run, Shapes(db, run, baseline)
        Matcher(db, run, self._shapes).link()
        db.create_function("difference", 3, self._difference, deterministic=True)
        db.create_function("scrubbed", 1, scrubbed, deterministic=True)
        db.execute("CREATE TABLE temp.kept (id INTEGER PRIMARY KEY)")
        db.execute("CREATE TABLE temp.news (new_id INTEGER PRIMARY KEY, old_id, difference)")
        self._ask(
            f"""INSERT INTO temp.news SELECT new.rowid, old.id, CASE WHEN old.id IS NULL
                THEN {_CHANGED} ELSE difference(new.table_name, old.data, new.data) END
            FROM stage.items AS new LEFT JOIN temp.links ON links.new_id = new.rowid
            LEFT JOIN main.rows AS old ON old.id = links.old_id WHERE old.data IS NOT new.data"""
        )

    def keep_missed_rows(self, at_most: int | None) -> bool:
        """Those of the pages in `temp.missed` are not gone. Return False if they are too many."""
        missed = self._ask(  # Version 1 knew only a page's URL.
            f"""INSERT INTO temp.kept SELECT id FROM main.rows AS old WHERE {HOLDS} AND {UNLINKED}
            AND (page IN temp.missed OR page IS NULL AND url NOT IN (
                SELECT scrubbed(url) FROM stage.pages WHERE name NOT IN temp.missed))"""
        ).rowcount
        if at_most is not None and missed > at_most:
            return False
        for name, kept in self._ask(
            "SELECT table_name, count(*) FROM temp.kept JOIN main.rows USING (id) GROUP BY 1"
        ):
            if name in self._run.tables:
                self._run.tables[name].kept = kept
        self._run.row_count += missed
        return True

    def file(self) -> None:
        """Only a good run ends the rows before it."""
        run, is_good = self._run, self._run.result == "good"
        self._ask(f"DELETE FROM temp.news WHERE difference < {_RENAMED if is_good else _CHANGED}")
        self._count()
        if is_good:
            end = "UPDATE main.rows SET until_run = :number"
            self._ask(f"{end} WHERE id IN (SELECT old_id FROM temp.news)")
            self._move_classes()
            self._follow_links()
            if not run.append_only:
                self._end_leftovers()
            self._rekey_leftovers()
        if run.is_accepted:
            self._ask("UPDATE main.rows SET kept_in = :number WHERE id IN temp.kept")
        self._ask(
            f"""INSERT INTO main.rows ({ROW_COLUMNS})
            SELECT NULL, :series, key, :number, {"NULL, 1" if is_good else ":number + 1, 0"},
                scrubbed(url), data, entry, table_name, class, types, :ended, old_id,
                difference = {_CHANGED}, 0, page, NULL, NULL, NULL, NULL
            FROM temp.news JOIN stage.items AS new ON new.rowid = news.new_id"""
        )
        if is_good and any(table.renamed for table in run.tables.values()):
            self._rename_leftovers()
        if is_good and self._shapes.is_reshaped:
            self._rekey_the_past()
        run.added = sum(table.added for table in run.tables.values())
        run.changed = sum(table.changed for table in run.tables.values())

    def _count(self) -> None:
        for name, added, changed in self._ask(
            f"""SELECT table_name, count(*) - count(old_id), count(old_id)
            FROM temp.news JOIN stage.items AS new ON new.rowid = news.new_id
            WHERE difference = {_CHANGED} GROUP BY 1"""
        ):
            self._run.tables[name].added, self._run.tables[name].changed = added, changed

    def _move_classes(self) -> None:
        """A class that has a new name or table takes its past along."""
        if not self._shapes.is_reshaped:
            return
        moves = self._ask(
            f"""SELECT new.table_name, new.class, old.table_name, old.class FROM {PAIRS}
            GROUP BY old.table_name, old.class HAVING count(DISTINCT new.class) = 1"""
        ).fetchall()
        places = f"SELECT DISTINCT table_name, class FROM main.rows AS old WHERE {HOLDS}"
        for table, kind in self._ask(f"{places} AND types NOT NULL").fetchall():
            homes = (name for name, each in self._run.tables.items() if kind in each.classes)
            moves += [(home, kind, table, kind) for home in homes]
        for move in moves:
            if move[:2] != move[2:] and (move[1] == move[3] or self._shapes.is_replaced(move[3])):
                self._db.execute(
                    "UPDATE main.rows SET table_name = ?, class = ? "
                    "WHERE table_name = ? AND class = ? AND series = ?",
                    (*move, self._run.series),
                )

    def _follow_links(self) -> None:
        """A row that stays as it is takes today's key, table, class, types and page."""
        self._ask(
            f"""UPDATE main.rows SET (moved_in, moved_url, moved_entry) = (
                SELECT :number, scrubbed(new.url), new.entry FROM temp.links
                JOIN stage.items AS new ON new.rowid = links.new_id WHERE links.old_id = rows.id)
            WHERE id IN (SELECT old.id FROM {PAIRS} WHERE old.until_run IS NULL
                AND old.page IS NOT new.page AND (old.page NOT NULL OR old.url != new.url))"""
        )
        columns = ("key", "table_name", "class", "types", "page")
        old, new = (", ".join(f"{side}.{name}" for name in columns) for side in ("old", "new"))
        self._ask(
            f"""UPDATE main.rows SET ({", ".join(columns)}) = (SELECT {new} FROM temp.links
                JOIN stage.items AS new ON new.rowid = links.new_id WHERE links.old_id = rows.id)
            WHERE id IN (SELECT old.id FROM {PAIRS}
                WHERE old.until_run IS NULL AND ({old}) IS NOT ({new}))"""
        )

    def _end_leftovers(self) -> None:
        self._run.gone = self._ask(
            f"""UPDATE main.rows AS old SET until_run = :number, is_gone = 1
            WHERE {HOLDS} AND {UNLINKED} AND id NOT IN temp.kept"""
        ).rowcount
        for name, gone in self._ask(
            "SELECT table_name, count(*) FROM main.rows WHERE until_run = :number AND is_gone "
            "GROUP BY 1"
        ):
            if name in self._run.tables:
                self._run.tables[name].gone = gone

    def _rekey_leftovers(self) -> None:
        """Those that stay, so that a later run finds them under today's key."""
        if not self._shapes.is_reshaped:
            return
        self._ask("CREATE TABLE temp.keys (id INTEGER PRIMARY KEY, key TEXT, table_name, class)")
        for each in self._shapes.leftovers(is_final=True):
            if each.table in self._run.tables:
                place = each.id, self._shapes.key_today(each), each.table, each.kind
                self._db.execute("INSERT INTO temp.keys VALUES (?, ?, ?, ?)", place)
        self._ask(
            """UPDATE main.rows SET (key, table_name, class) =
                (SELECT key, table_name, class FROM temp.keys WHERE keys.id = rows.id)
            WHERE id IN (SELECT id FROM temp.keys)"""
        )
        self._ask("DROP TABLE temp.keys")

    def _rename_leftovers(self) -> None:
        """Each gets a version with today's names, so that no later run has to know the old ones."""
        self._db.create_function("with_names", 2, self._with_names, deterministic=True)
        self._ask(
            f"""UPDATE main.rows AS old SET until_run = :number
            WHERE {HOLDS} AND first_run != :number AND {UNLINKED}
            AND with_names(table_name, data) != data"""
        )
        self._ask(
            f"""INSERT INTO main.rows ({ROW_COLUMNS})
            SELECT NULL, series, key, :number, NULL, 1, url, with_names(table_name, data), entry,
                table_name, class, with_names(table_name, types), :ended, id, 0, 0, page, kept_in,
                moved_in, moved_url, moved_entry
            FROM main.rows AS old
            WHERE until_run = :number AND good AND NOT is_gone AND {UNLINKED}"""
        )

    def _with_names(self, table: str, text: str | None) -> str | None:
        names = self._run.tables[table].renamed if table in self._run.tables else {}
        if not text or names.keys().isdisjoint(row := json.loads(text)):
            return text
        return as_stored(with_names(row, names))

    def _rekey_the_past(self) -> None:
        """A row that has a new key takes its earlier versions along."""
        self._ask("CREATE TABLE temp.past (id INTEGER PRIMARY KEY, key TEXT)")
        self._ask(
            f"""WITH RECURSIVE chain (id, key) AS (
                SELECT old.previous, old.key FROM main.rows AS old JOIN main.rows AS earlier
                    ON earlier.id = old.previous WHERE {HOLDS} AND earlier.key != old.key
                UNION ALL SELECT previous, chain.key FROM chain JOIN main.rows USING (id)
                    WHERE previous < id)
            INSERT OR IGNORE INTO temp.past SELECT * FROM chain"""
        )
        self._ask(
            """UPDATE main.rows SET key = (SELECT key FROM temp.past WHERE past.id = rows.id)
            WHERE id IN (SELECT id FROM temp.past)"""
        )

    def _difference(self, table: str, old: str, new: str) -> int:
        volatile = [*self._run.volatile, *self._shapes.dropped]
        renamed = self._run.tables[table].renamed
        if not volatile and not renamed:
            return _CHANGED
        before, after = json.loads(old), json.loads(new)
        if changed_fields(before, after, volatile, renamed):
            return _CHANGED
        old_names = [*renamed, *self._shapes.dropped]
        return _RENAMED if old_names and without(before, old_names) != before else _SAME

    def _ask(self, sql: str) -> sqlite3.Cursor:
        return self._db.execute(sql, vars(self._run))


def forget_earlier_parts(db: sqlite3.Connection, run: Run) -> None:
    """Their rows are still on the stage."""
    db.execute("DELETE FROM main.rows WHERE first_run = ? AND NOT good", [run.number])


def prune(db: sqlite3.Connection, spider: str, before: float) -> None:
    """Each series keeps its last run, its last good run and its current rows."""
    old = """SELECT number FROM runs WHERE spider = ?1 AND ifnull(ended, started) < ?2
        AND number NOT IN (SELECT max(number) FROM runs GROUP BY series
            UNION SELECT max(number) FROM runs WHERE result = 'good' GROUP BY series)"""
    # A version that only gave new names takes the place of the one before it, which goes.
    takes_over = f"""UPDATE main.rows SET (first_run, since, is_change, previous) = (
            SELECT first_run, since, is_change, previous FROM main.rows AS earlier
            WHERE earlier.id = rows.previous)
        WHERE first_run IN ({old}) AND good AND NOT is_change AND EXISTS (
            SELECT 1 FROM main.rows AS earlier
            WHERE earlier.id = rows.previous AND ifnull(earlier.previous < earlier.id, 1))"""
    while db.execute(takes_over, (spider, before)).rowcount:
        pass
    for doomed in (
        f"rows WHERE until_run IN ({old}) AND good",
        f"rows WHERE first_run IN ({old}) AND NOT good",
        f"runs WHERE number IN ({old})",
    ):
        db.execute(f"DELETE FROM main.{doomed}", (spider, before))
