"""The tables of runs.sqlite, which docs/formats.md describes, and the way from version 1."""

import sqlite3

VERSION = 2
ROW_COLUMNS = """id, series, key, first_run, until_run, good, url, data, entry,
    table_name, class, types, since, previous, is_change, is_gone, page, kept_in,
    moved_in, moved_url, moved_entry"""
_RUNS_1 = """CREATE TABLE runs (
    number INTEGER PRIMARY KEY, spider TEXT NOT NULL, arguments TEXT NOT NULL,
    series INTEGER NOT NULL, crawl TEXT UNIQUE NOT NULL, started REAL NOT NULL, ended REAL,
    result TEXT NOT NULL DEFAULT 'unfinished', reason TEXT NOT NULL DEFAULT '', baseline INTEGER,
    fetched INTEGER NOT NULL DEFAULT 0, cached INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0, row_count INTEGER NOT NULL DEFAULT 0,
    added INTEGER NOT NULL DEFAULT 0, changed INTEGER NOT NULL DEFAULT 0,
    gone INTEGER NOT NULL DEFAULT 0, fields TEXT NOT NULL DEFAULT '{}',
    volatile TEXT NOT NULL DEFAULT '[]', failures TEXT NOT NULL DEFAULT '[]',
    findings TEXT NOT NULL DEFAULT '[]', remarks TEXT NOT NULL DEFAULT '[]')"""
# The columns that version 2 adds to it, with their types and defaults.
_RUNS_2 = {
    "tables": ("TEXT", "'{}'"),
    "volatile_arguments": ("TEXT", "'[]'"),
    "append_only": ("INTEGER", "0"),
    "code": ("TEXT", "''"),
    "delivery": ("TEXT", "''"),
    "cause": ("TEXT", "''"),
    "blamed": ("TEXT", "'[]'"),
    "has_error": ("INTEGER", "0"),
}
_PAGES = """CREATE TABLE pages (
    series INTEGER, name BLOB, digest INTEGER, items INTEGER, links INTEGER,
    PRIMARY KEY (series, name)) WITHOUT ROWID"""
_ROWS = """CREATE TABLE rows_2 (
    series INTEGER NOT NULL, key TEXT NOT NULL, first_run INTEGER NOT NULL, until_run INTEGER,
    good INTEGER NOT NULL, url TEXT NOT NULL, data TEXT NOT NULL, entry BLOB,
    id INTEGER PRIMARY KEY, table_name TEXT NOT NULL DEFAULT '', class TEXT NOT NULL DEFAULT '',
    types TEXT, since REAL NOT NULL DEFAULT 0, previous INTEGER,
    is_change INTEGER NOT NULL DEFAULT 1, is_gone INTEGER NOT NULL DEFAULT 0,
    page BLOB, kept_in INTEGER, moved_in INTEGER, moved_url TEXT, moved_entry BLOB)"""
_INDEXES = (
    "rows_by_first_run ON rows (first_run, key)",
    "rows_by_until_run ON rows (until_run, key) WHERE until_run NOT NULL",
    "current_rows ON rows (series, key) WHERE until_run IS NULL",
    "runs_by_series ON runs (series)",
    "runs_by_spider ON runs (spider)",
)
_ROWS_OF_VERSION_1 = """SELECT new.rowid, new.series, key, first_run, until_run, good, url, data,
    entry, '', '', NULL, ifnull(runs.ended, 0.0),
    (SELECT CASE WHEN ifnull(old.until_run > runs.baseline, 1) THEN old.rowid END
        FROM main.rows AS old WHERE old.series = new.series AND old.key = new.key AND old.good
        AND old.first_run <= runs.baseline ORDER BY old.first_run DESC LIMIT 1),
    1, good AND until_run NOT NULL AND NOT EXISTS (SELECT 1 FROM main.rows AS later
        WHERE later.series = new.series AND later.key = new.key
        AND later.first_run = new.until_run), NULL, NULL, NULL, NULL, NULL
    FROM main.rows AS new JOIN main.runs ON runs.number = new.first_run"""


def bring_up_to_date(db: sqlite3.Connection) -> None:
    """Create the tables, or migrate them. A kill leaves the file as it was."""
    if not version_of(db):
        db.execute("PRAGMA auto_vacuum = FULL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        if (version := version_of(db)) >= VERSION:  # Another process was first.
            return
        for statement in (_ROWS,) if version else (_RUNS_1, _PAGES, _ROWS):
            db.execute(statement)
        if version:
            db.execute(f"INSERT INTO rows_2 ({ROW_COLUMNS}) {_ROWS_OF_VERSION_1}")
            db.execute("DROP TABLE rows")
        db.execute("PRAGMA legacy_alter_table = ON")  # Leaves the user's views on `rows` alone.
        db.execute("ALTER TABLE rows_2 RENAME TO rows")
        for name, (kind, default) in _RUNS_2.items():
            db.execute(f"ALTER TABLE runs ADD {name} {kind} NOT NULL DEFAULT {default}")
        db.execute("ALTER TABLE pages ADD parent BLOB")
        for index in _INDEXES:
            db.execute(f"CREATE INDEX {index}")
        db.execute(f"PRAGMA user_version = {VERSION}")


def show_as_current(db: sqlite3.Connection) -> None:
    """Let a reader see a file of version 1 as one of today's, without writing to it."""
    more = ", ".join(f"{default} AS {name}" for name, (_, default) in _RUNS_2.items())
    db.execute(f"CREATE TEMP VIEW runs AS SELECT *, {more} FROM main.runs")
    db.execute(f"CREATE TEMP VIEW rows ({ROW_COLUMNS}) AS {_ROWS_OF_VERSION_1}")


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA main.user_version").fetchone()[0])
