"""The runs on record."""

import json
import sqlite3
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

from crawlproj.utils.arguments import lasting
from crawlproj.utils.errors import SetupError
from crawlproj.utils.runs_file import checked, from_json
from crawlproj.utils.secrets import scrubbed, without_secrets

Result = Literal["good", "suspect", "stale", "partial", "unfinished"]


@dataclass
class Table:
    """One table, as a run had it."""

    key: list[str] | None = None  # None if the run is from before keys were recorded.
    # The fields of each item class. The first class has the plain keys in a database.
    classes: dict[str, list[str]] = field(default_factory=dict)
    rows: int = 0
    fields: dict[str, int] = field(default_factory=dict)  # The rows in which each is filled.
    added: int = 0
    changed: int = 0
    gone: int = 0
    renamed: dict[str, str] = field(default_factory=dict)  # Since the baseline.
    kept: int = 0  # Rows of lost pages, which stay as they were. `rows` is without them.
    shares: dict[str, dict[str, float]] = field(default_factory=dict)  # By measure and field.
    # The fields that an edit of the spider has changed a lot. "" stands for the rows.
    rewritten: list[str] = field(default_factory=list)

    def filled(self) -> set[str]:
        return {name for name, rows in self.fields.items() if rows}

    def columns(self) -> list[str]:
        """The items' own fields, without those of nested ones."""
        if self.classes:
            return list(dict.fromkeys(name for names in self.classes.values() for name in names))
        return [n for n in self.fields if "." not in n or n.partition(".")[0] not in self.fields]


@dataclass
class Run:
    number: int
    spider: str
    arguments: dict[str, str]
    series: int  # The same for the runs of one spider with the same lasting arguments.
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
    fields: dict[str, int]  # The rows in which each is filled, in all tables.
    volatile: list[str]
    failures: list[str]
    findings: list[str]
    remarks: list[str]  # The summary's lines on stale pages, skipped links and warnings.
    tables: dict[str, Table]
    volatile_arguments: list[str]
    append_only: bool
    code: str  # A checksum of the spider's code.
    delivery: str  # Of held items: "begun", "done" or "failed". Empty if none were due.
    cause: str  # In a few words, why it is not good, or why the crawl failed all the same.
    blamed: list[list[Any]]  # Pages, each as its URL, its cache key in hex, and its status.
    has_error: bool  # Whether the crawl failed in a way which the rest does not tell.

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> Self:
        run = cls(*(_read(cell, each.type) for cell, each in zip(row, fields(cls), strict=True)))
        if not run.tables and run.ended:  # As in version 1.
            counts = run.added, run.changed, run.gone
            run.tables = {"": Table(None, {}, run.row_count, run.fields, *counts)}
        return run

    @property
    def is_accepted(self) -> bool:
        """Whether it counts as whole, whatever it lost."""
        return self.result in ("good", "stale")

    def has_arguments(self, given: Mapping[str, str]) -> bool:
        """Whether these name the run. They may leave its volatile ones out."""
        own = without_secrets(self.arguments)
        return lasting(own, self.volatile_arguments).items() <= given.items() <= own.items()


_FOLLOWS_A_PRUNED_RUN = "spider = ? AND baseline NOT IN (SELECT number FROM runs)"
_NAMES = [each.name for each in fields(Run)]


def _read(cell: object, kind: Any) -> Any:
    if kind == dict[str, Table]:
        return {name: _table(said) for name, said in from_json(cell, dict, dict).items()}
    if (container := get_origin(kind)) in (dict, list):
        element = get_args(kind)[-1]
        return from_json(cell, container, get_origin(element) or element)
    if kind is bool:
        return bool(cell)
    return checked(cell, str if kind is Result else kind)


def _table(said: dict[str, Any]) -> Table:
    kinds = {name: type(value) for name, value in vars(Table(key=[])).items()}
    known = {name: v for name, v in said.items() if name in kinds and v is not None}
    table = Table(**{name: checked(value, kinds[name]) for name, value in known.items()})
    for fields_or_shares in (table.fields, *table.shares.values()):
        for number in checked(fields_or_shares, dict).values():
            checked(number, int | float)
    return table


def recent_good_runs(db: sqlite3.Connection, series: int, number: int) -> list[Run]:
    """Up to `number`, oldest first, without those that only read the cache again."""
    good = "series = ?1 AND result = 'good'"
    last = f"(SELECT max(number) FROM runs WHERE {good})"
    has_news = f"(fetched + added + changed + gone > 0 OR number = {last})"
    return find_runs(db, f"{good} AND {has_news}", series, last=number)


def find_runs(
    db: sqlite3.Connection, condition: str = "1", *values: object, last: int = -1, skip: int = 0
) -> list[Run]:
    """Oldest first, without the newest `skip`. `condition` is SQL."""
    sql = f"SELECT {', '.join(_NAMES)} FROM runs WHERE {condition} ORDER BY number DESC"
    return [Run.of(row) for row in db.execute(f"{sql} LIMIT {skip:d}, {last:d}", values)][::-1]


def last_run(db: sqlite3.Connection, condition: str, *values: object) -> Run | None:
    return next(iter(find_runs(db, condition, *values, last=1)), None)


def count_runs(db: sqlite3.Connection, spider: str) -> dict[int, int]:
    """The number of runs in each series. The series that ran last comes first."""
    sql = "SELECT series, count(*) FROM runs WHERE spider = ? GROUP BY 1 ORDER BY max(number) DESC"
    return dict(db.execute(sql, [spider]))


def runs_between(
    db: sqlite3.Connection,
    spider: str,
    arguments: dict[str, str] | None = None,
    since: float | None = None,
    until: float | None = None,
    number: int | None = None,
) -> list[Run]:
    """The last run that ended by `until` and, with `since`, the good runs that led up to it.

    `number` is that of the run whose end `until` is. A later run may have ended before it.
    """
    own = "SELECT number FROM runs WHERE spider = ?1 AND number = ?3"
    ended = f"spider = ?1 AND ended <= ifnull(?2, ended) AND number <= ifnull(({own}), number)"
    runs = find_runs(db, ended, spider, until, number, last=1 if arguments is None else -1)
    if not (runs := [run for run in runs if arguments is None or run.has_arguments(arguments)]):
        narrowed = " that matches" if arguments is not None or until is not None else ""
        if until is not None and last_run(db, _FOLLOWS_A_PRUNED_RUN, spider):
            narrowed += ", and RUN_HISTORY_SECS has pruned its older runs"
        raise SetupError(f"There is no run of {spider} on record{narrowed}. See `scrapy runs`.")
    if since is None:
        return runs[-1:]
    counts = "number = ?2 OR (result = 'good' AND number < ?2)"
    condition = f"series = ?1 AND ({counts}) AND ended > ?3"
    return find_runs(db, condition, runs[-1].series, runs[-1].number, since)


def find_series(
    db: sqlite3.Connection, spider: str, arguments: dict[str, str], volatile: list[str]
) -> int | None:
    """That of the last run with the same lasting arguments."""
    wanted = lasting(arguments, volatile)
    sql = "SELECT series, arguments FROM runs WHERE spider = ? ORDER BY number DESC"
    for series, text in db.execute(sql, [spider]).fetchall():
        if lasting(without_secrets(from_json(text)), volatile) == wanted:
            return int(series)
    return None


def begin_run(
    db: sqlite3.Connection, spider: str, arguments: dict[str, str], volatile: list[str], crawl: str
) -> None:
    """Put a run on record, unless another worker or an earlier part of it has."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        series = find_series(db, spider, arguments, volatile)
        db.execute(
            """INSERT OR IGNORE INTO runs
            (spider, arguments, volatile_arguments, crawl, started, series)
            VALUES (?, ?, ?, ?, ?, coalesce(?, (SELECT max(series) + 1 FROM runs), 1))""",
            (spider, _as_text(arguments), json.dumps(volatile), crawl, time.time(), series),
        )


def note_cause(db: sqlite3.Connection, number: int, cause: str, *, replace: bool = False) -> None:
    """For a crawl that has failed in a way which its run does not tell."""
    sql = """UPDATE runs SET has_error = 1,
        cause = CASE WHEN cause = '' OR result = 'stale' OR ? THEN ? ELSE cause END
        WHERE number = ?"""
    db.execute(sql, (replace, scrubbed(cause), number))


def save_run(db: sqlite3.Connection, run: Run) -> None:
    values = asdict(run) | {"arguments": _as_text(run.arguments)}
    cells = [json.dumps(v) if isinstance(v, dict | list) else v for v in values.values()]
    columns = ", ".join(f"{name} = ?" for name in _NAMES)
    db.execute(f"UPDATE runs SET {columns} WHERE crawl = ?", [*cells, run.crawl])


def _as_text(arguments: dict[str, str]) -> str:
    return json.dumps(arguments, sort_keys=True)
