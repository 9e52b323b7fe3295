"""Reads the rows that the checks measure, from the stage and from the record."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from crawlproj.run.checks import measures
from crawlproj.run.checks.measures import Share, Shares
from crawlproj.run.checks.rules import Finding
from crawlproj.run.record.runs import Run
from crawlproj.run.rows import Row
from crawlproj.run.tables.shapes import HOLDS, UNLINKED
from crawlproj.utils.runs_file import from_json

_STAGED = """SELECT old.data, new.data, new.key, new.page FROM stage.items AS new
    LEFT JOIN temp.links ON links.new_id = new.rowid
    LEFT JOIN main.rows AS old ON old.id = links.old_id WHERE new.table_name = :table"""
_GONE = f"""FROM main.rows AS old WHERE {HOLDS} AND table_name = :table AND {UNLINKED}
    AND id NOT IN temp.kept"""
_RECORDED = """SELECT CASE WHEN new.first_run = :number THEN old.data ELSE new.data END, new.data
    FROM main.rows AS new LEFT JOIN main.rows AS old ON old.id = new.previous
    WHERE new.series = :series AND new.good AND new.first_run <= :number
        AND (new.until_run IS NULL OR new.until_run > :number) AND new.table_name = :table"""


class Example(NamedTuple):
    key: str
    page: bytes | None
    before: Any
    after: Any


def staged_shares(db: sqlite3.Connection, run: Run, name: str, before: int) -> Shares:
    """`before` is the number of rows that the table had."""
    table, place = run.tables[name], {"series": run.series, "table": name}
    shares = measures.measure(_pairs(db.execute(_STAGED, place)), run.volatile, table.renamed)
    if before and table.key and not run.append_only:
        [(gone,)] = db.execute(f"SELECT count(*) {_GONE}", place)
        shares["gone", ""] = Share(gone, before)
    return shares


def recorded_shares(db: sqlite3.Connection, run: Run, name: str) -> Shares:
    """For a good run that was not measured, as by an earlier release."""
    table, place = run.tables[name], {"series": run.series, "number": run.number, "table": name}
    shares = measures.measure(_pairs(db.execute(_RECORDED, place)), run.volatile, table.renamed)
    if run.baseline and (before := table.rows + table.kept - table.added + table.gone):
        shares["gone", ""] = Share(table.gone, before)
    return shares


def examples(db: sqlite3.Connection, run: Run, finding: Finding) -> Iterator[Example]:
    """The rows that a finding is about. Those whose value has changed come first."""
    place = {"series": run.series, "table": finding.table}
    if finding.is_about_rows:
        for key, page, data in db.execute(f"SELECT key, page, data {_GONE} ORDER BY key", place):
            yield Example(key, page, from_json(data), None)
        return

    def values() -> Iterator[Example]:
        renamed = run.tables[finding.table].renamed
        for old, new, key, page in db.execute(f"{_STAGED} ORDER BY old.id IS NULL, new.key", place):
            before = measures.fields_of(from_json(old or "{}"), run.volatile, renamed)
            after = measures.fields_of(json.loads(new), run.volatile)
            yield Example(key, page, before.get(finding.field), after.get(finding.field))

    is_affected = measures.test_for(finding.check, (each.after for each in values()))
    has_found = False
    for each in values():
        if each.before != each.after and is_affected(each.before, each.after):
            has_found = True
            yield each
    if not has_found:
        yield from (each for each in values() if is_affected(each.before, each.after))


def _pairs(found: sqlite3.Cursor) -> Iterator[tuple[Row | None, Row]]:
    for old, new, *_ in found:
        row = from_json(new)
        yield row if old == new else old and from_json(old), row
