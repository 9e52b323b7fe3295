"""The runs on record."""

import json
import sqlite3
import time
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args, get_origin

from crawlproj.utils.runs_file import checked, from_json

Result = Literal["good", "suspect", "partial", "unfinished"]
_AS_JSON = ("arguments", "fields", "volatile", "failures", "findings", "remarks")


@dataclass
class Run:
    number: int
    spider: str
    arguments: dict[str, str]
    series: int  # The same for the runs of one spider with the same arguments.
    crawl: str  # The same for the workers and the resumed parts of one run.
    started: float
    ended: float | None
    result: Result
    reason: str  # Scrapy's close reason.
    baseline: int | None  # The last good run before it.
    fetched: int
    cached: int
    lost: int
    row_count: int
    added: int
    changed: int
    gone: int
    fields: dict[str, int]  # The rows in which each is filled.
    volatile: list[str]
    failures: list[str]
    findings: list[str]
    remarks: list[str]  # The summary's lines on stale pages, skipped links and warnings.

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> Self:
        return cls(*(_read(cell, field.type) for cell, field in zip(row, fields(cls), strict=True)))


_NAMES = [field.name for field in fields(Run)]


def _read(cell: object, kind: Any) -> Any:
    if (container := get_origin(kind)) in (dict, list):
        return from_json(cell, container, get_args(kind)[-1])
    return checked(cell, str if kind is Result else kind)


def find_runs(
    db: sqlite3.Connection, condition: str = "1", *values: object, last: int = -1, skip: int = 0
) -> list[Run]:
    """Oldest first, without the newest `skip`. `condition` is SQL."""
    sql = f"SELECT {', '.join(_NAMES)} FROM runs WHERE {condition} ORDER BY number DESC"
    return [Run.of(row) for row in db.execute(f"{sql} LIMIT {skip:d}, {last:d}", values)][::-1]


def last_run(db: sqlite3.Connection, condition: str, *values: object) -> Run | None:
    return next(iter(find_runs(db, condition, *values, last=1)), None)


def count_runs(db: sqlite3.Connection) -> dict[int, int]:
    """The number of runs in each series. The series that ran last comes first."""
    return dict(
        db.execute("SELECT series, count(*) FROM runs GROUP BY 1 ORDER BY max(number) DESC")
    )


def as_text(arguments: dict[str, str]) -> str:
    return json.dumps(arguments, sort_keys=True)


def begin_run(db: sqlite3.Connection, spider: str, arguments: dict[str, str], crawl: str) -> None:
    """Put a run on record, unless another worker or an earlier part of it has."""
    db.execute(
        """INSERT OR IGNORE INTO runs (spider, arguments, crawl, started, series) VALUES (
            :spider, :arguments, :crawl, :now, coalesce(
                (SELECT series FROM runs WHERE spider = :spider AND arguments = :arguments),
                (SELECT max(series) + 1 FROM runs), 1))""",
        {"spider": spider, "arguments": as_text(arguments), "crawl": crawl, "now": time.time()},
    )


def save_run(db: sqlite3.Connection, run: Run) -> None:
    values = [json.dumps(v) if n in _AS_JSON else v for n, v in vars(run).items()]
    values[_NAMES.index("arguments")] = as_text(run.arguments)
    columns = ", ".join(f"{name} = ?" for name in _NAMES)
    db.execute(f"UPDATE runs SET {columns} WHERE crawl = ?", [*values, run.crawl])
