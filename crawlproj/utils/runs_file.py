"""Opens the SQLite file of runs. The cache reads it too, for the time that a run's number means."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from scrapy.settings import BaseSettings

from crawlproj.utils import runs_schema
from crawlproj.utils.errors import SetupError
from crawlproj.utils.sqlite import open_file, use_wal

_PATIENCE_SECS = 600  # Another process may be filing a million rows.


def output_folder(settings: BaseSettings) -> Path:
    return Path(settings.get("OUTPUT_DIR") or "output").expanduser()


def runs_path(settings: BaseSettings) -> Path:
    return output_folder(settings) / "runs.sqlite"


def connect(path: Path, *, create: bool = False) -> sqlite3.Connection:
    """Without `create` nothing is written: a file that is missing stays so, and looks empty."""
    with explained(path):
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        elif not path.exists():
            return _empty()
        db = open_file(path, _PATIENCE_SECS)
        try:
            version = _checked_version(db, path)
            if create:
                _prepare_to_write(db, path, version)
            elif not version:
                db.close()
                return _empty()
            elif version == 1:
                runs_schema.show_as_current(db)
        except BaseException:
            db.close()
            raise
    return db


def _empty() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    runs_schema.bring_up_to_date(db)
    return db


def _checked_version(db: sqlite3.Connection, path: Path) -> int:
    [(version, tables)] = db.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    )
    if version > runs_schema.VERSION:
        raise SetupError(f"{path} was written by a newer release of crawlproj")
    if not version and tables:
        raise SetupError(f"{path} is another program's file. Choose another OUTPUT_DIR.")
    return int(version)


def _prepare_to_write(db: sqlite3.Connection, path: Path, version: int) -> None:
    if version < runs_schema.VERSION:
        with suppress(PermissionError):  # It is another user's.
            path.chmod(0o600)
        runs_schema.bring_up_to_date(db)
    use_wal(db, _PATIENCE_SECS)  # So that a reader never blocks a crawl.


@contextmanager
def reading(settings: BaseSettings, *, at_leisure: bool = False) -> Iterator[sqlite3.Connection]:
    """One state of the record. Reading `at_leisure` may wait for a pager."""
    with closing(connect(path := runs_path(settings))) as db, explained(path):
        if at_leisure and runs_schema.version_of(db) == 1:  # Its readers would block a crawl.
            with closing(sqlite3.connect("", isolation_level=None)) as copy:
                db.backup(copy)
                runs_schema.bring_up_to_date(copy)
                yield copy
        else:
            db.execute("BEGIN")
            yield db


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(connect(path, create=True)) as db, explained(path):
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
