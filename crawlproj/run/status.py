"""How each spider of a project is doing, from the record of runs."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

from scrapy.settings import Settings

from crawlproj.run.checks import causes
from crawlproj.run.checks.rules import RECENT_RUNS
from crawlproj.run.record.presence import Headway, headway_of, running_crawls
from crawlproj.run.record.runs import Run, find_runs, last_run
from crawlproj.run.summary import LIMITS, STALE_REMARK
from crawlproj.utils import runs_file
from crawlproj.utils.spiders import Found, missing_arguments, settings_of
from crawlproj.utils.text import count

NEVER_RUN, SKIPPED, BROKEN = "never run", "skipped", "broken"
_WORST_FIRST = (BROKEN, "unfinished", "suspect", "partial", "stale", NEVER_RUN, SKIPPED, "good")
# A run that is partial with nothing lost has met a limit, or has other machines for the rest.
_PASSED = f"""NOT has_error AND delivery NOT IN ('begun', 'failed') AND (
    result IN ('good', 'stale') OR result = 'partial' AND NOT lost AND (
        reason = 'finished' AND row_count OR reason IN ({", ".join(map(repr, LIMITS))})))"""


@dataclass
class Status:
    spider: str
    result: str
    cause: str = ""
    is_failing: bool = False
    running: Run | None = None
    run: Run | None = None  # The last one that is over.
    last_good: Run | None = None
    usual_rows: int | None = None
    failing_since: float | None = None
    headway: Headway | None = None  # Of the run that is going on.

    @property
    def is_running(self) -> bool:
        return self.running is not None

    @property
    def warning(self) -> str:
        return warning_of(self.run) if self.run else ""

    @property
    def rank(self) -> tuple[bool, int, bool, str]:
        place = _WORST_FIRST.index(self.result) if self.result in _WORST_FIRST else 0
        return not self.is_failing, place, not self.warning, self.spider


def statuses(settings: Settings, found: Found) -> list[Status]:
    """The worst first. Outside a project, those of the spiders on record."""
    by_record: defaultdict[Path, list[str]] = defaultdict(list)
    own = {n: settings_of(cls, settings, ["OUTPUT_DIR"]) for n, cls in found.spiders.items()}
    for name, each in own.items():
        by_record[runs_file.runs_path(each)].append(name)
    listed = [Status(name, BROKEN, cause, True) for name, cause in found.broken.items()]
    for path, names in (by_record or {runs_file.runs_path(settings): []}).items():
        running = running_crawls(path)
        with runs_file.reading(own[names[0]] if names else settings) as db:
            recorded = (name for (name,) in db.execute("SELECT DISTINCT spider FROM runs"))
            listed += [status_of(db, name, path, running) for name in names or list(recorded)]
    for status in listed:
        cls = found.spiders.get(status.spider)
        if status.result == NEVER_RUN and cls and (missing := missing_arguments(cls, {})):
            status.cause = needs(missing)
    return sorted(listed, key=lambda status: status.rank)


def status_of(db: sqlite3.Connection, spider: str, record: Path, running: set[str]) -> Status:
    latest = find_runs(db, "spider = ?", spider, last=len(running) + 1)
    going = next((run for run in reversed(latest) if run.crawl in running), None)
    headway = headway_of(record, going.crawl) if going else None
    if not (over := [run for run in latest if run.crawl not in running]):
        return Status(spider, "unfinished" if going else NEVER_RUN, running=going, headway=headway)
    run = over[-1]
    failing = is_failing(db, run)
    status = Status(spider, run.result, shown_cause(run), failing, going, run, headway=headway)
    status.last_good = last_run(db, "spider = ? AND result = 'good'", spider)
    if good := status.last_good:
        sql = """SELECT row_count FROM runs WHERE series = ? AND result = 'good'
            ORDER BY number DESC LIMIT ?"""
        counts = db.execute(sql, (good.series, RECENT_RUNS))
        status.usual_rows = median_high(runs_file.checked(rows, int) for (rows,) in counts)
    if status.is_failing:
        sql = f"""SELECT min(started) FROM runs WHERE spider = ?1 AND number > (SELECT
            ifnull(max(number), 0) FROM runs WHERE spider = ?1 AND number < ?2 AND {_PASSED})"""
        [(status.failing_since,)] = db.execute(sql, (spider, run.number))
    return status


def is_failing(db: sqlite3.Connection, run: Run) -> bool:
    """Whether the crawl ended with exit code 1, or never ended."""
    return not db.execute(
        f"SELECT 1 FROM runs WHERE number = ? AND {_PASSED}", [run.number]
    ).fetchall()


def needs(arguments: list[str]) -> str:
    return "needs " + " ".join(f"-a {name}=..." for name in arguments)


def warning_of(run: Run) -> str:
    """What makes a good run less than a whole observation of the site."""
    if run.result != "good":
        return ""
    stale = next((line for line in run.remarks if line.endswith(STALE_REMARK)), "")
    return stale or (f"{count(run.lost, 'page')} lost" if run.lost else "")


def shown_cause(run: Run) -> str:
    if run.cause or run.result != "good":
        return run.cause or causes.from_lines(run)
    return "its items were not all delivered" if run.delivery in ("begun", "failed") else ""
