"""Opens the SQLite file of runs. The cache reads it too, for the time that a run's number means."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from scrapy.settings import BaseSettings

from crawlproj.utils.errors import SetupError

VERSION = 1
_PATIENCE_SECS = 600  # Another process may be filing a million rows.
# docs/formats.md describes it.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY, spider TEXT NOT NULL, arguments TEXT NOT NULL,
    series INTEGER NOT NULL, crawl TEXT UNIQUE NOT NULL, started REAL NOT NULL, ended REAL,
    result TEXT NOT NULL DEFAULT 'unfinished', reason TEXT NOT NULL DEFAULT '', baseline INTEGER,
    fetched INTEGER NOT NULL DEFAULT 0, cached INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0, row_count INTEGER NOT NULL DEFAULT 0,
    added INTEGER NOT NULL DEFAULT 0, changed INTEGER NOT NULL DEFAULT 0,
    gone INTEGER NOT NULL DEFAULT 0, fields TEXT NOT NULL DEFAULT '{{}}',
    volatile TEXT NOT NULL DEFAULT '[]', failures TEXT NOT NULL DEFAULT '[]',
    findings TEXT NOT NULL DEFAULT '[]', remarks TEXT NOT NULL DEFAULT '[]');
CREATE TABLE IF NOT EXISTS rows (
    series INTEGER NOT NULL, key TEXT NOT NULL, first_run INTEGER NOT NULL, until_run INTEGER,
    good INTEGER NOT NULL, url TEXT NOT NULL, data TEXT NOT NULL, entry BLOB,
    UNIQUE (series, key, first_run));
CREATE INDEX IF NOT EXISTS rows_by_first_run ON rows (first_run);
CREATE INDEX IF NOT EXISTS rows_by_until_run ON rows (until_run) WHERE until_run NOT NULL;
CREATE TABLE IF NOT EXISTS pages (
    series INTEGER, name BLOB, digest INTEGER, items INTEGER, links INTEGER,
    PRIMARY KEY (series, name)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


def output_folder(settings: BaseSettings) -> Path:
    return Path(settings.get("OUTPUT_DIR") or "output").expanduser()


def runs_path(settings: BaseSettings) -> Path:
    return output_folder(settings) / "runs.sqlite"


def connect(path: Path, *, create: bool = False) -> sqlite3.Connection:
    """Without `create`, a file that is missing stays so, and looks empty."""
    with explained(path):
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        place = path if create or (path.exists() and path.stat().st_size) else ":memory:"
        db = sqlite3.connect(place, timeout=_PATIENCE_SECS, isolation_level=None)
        try:
            [(version, tables)] = db.execute(
                "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
            )
            if version > VERSION:
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            if not version and tables:
                raise SetupError(f"{path} is another program's file. Choose another OUTPUT_DIR.")
            if not version:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise
    return db


@contextmanager
def reading(settings: BaseSettings) -> Iterator[sqlite3.Connection]:
    with closing(connect(path := runs_path(settings))) as db, explained(path):
        yield db


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SetupError(f"Can't write to OUTPUT_DIR {path.parent}: {error.strerror}") from None
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the damage.
        is_damaged = type(error) in (sqlite3.DatabaseError, UnicodeDecodeError)
        advice = ". Restore it, or move it away to start a new record" if is_damaged else ""
        raise SetupError(f"Can't use the record of runs in {path}: {error}{advice}") from None


def checked(cell: Any, kind: Any) -> Any:
    """SQLite has no checksums, so a damaged cell can hold a value of any kind."""
    if not isinstance(cell, kind):
        raise sqlite3.DatabaseError("a value in it is damaged")
    return cell


def from_json(cell: Any, kind: type = dict, of: type = object) -> Any:
    """The dict or the list in a cell, whose values must be of the kind `of`."""
    try:
        value = checked(json.loads(checked(cell, str)), kind)
    except (ValueError, RecursionError):
        raise sqlite3.DatabaseError("a value in it is damaged") from None
    for element in value.values() if kind is dict else value:
        checked(element, of)
    return value


class RunName(NamedTuple):
    id: str
    time: float  # When it ended or, if it was killed, began.


def identify_run(settings: BaseSettings, number: int) -> RunName | None:
    with reading(settings) as db:
        sql = "SELECT crawl, coalesce(ended, started) FROM runs WHERE number = ?"
        found = db.execute(sql, [number]).fetchone()
        return RunName(checked(found[0], str), checked(found[1], float)) if found else None


def end_of_run(settings: BaseSettings, number: int) -> float:
    with reading(settings) as db:
        found = db.execute("SELECT ended FROM runs WHERE number = ?", [number]).fetchone()
        ended = checked(found[0], float | None) if found else None
    if ended is None:
        state = "has not ended" if found else f"is not on record in {runs_path(settings)}"
        raise ValueError(f"run {number} {state}. `scrapy runs` lists the runs")
    return float(ended)
