"""Holds a run's tables against the recent good runs, and notes what was measured."""

import sqlite3
from typing import NamedTuple

from crawlproj.run.checks import rules, sampling
from crawlproj.run.checks.measures import Shares
from crawlproj.run.checks.rules import Finding, Limits
from crawlproj.run.record.runs import Run, last_run, save_run


class Review(NamedTuple):
    faults: list[Finding]
    rewrites: list[Finding]  # What an edit of the spider explains.


def review(
    db: sqlite3.Connection, run: Run, recent: list[Run], limits: Limits, *, has_changed_pages: bool
) -> Review:
    found = Review([], [])
    is_edited = bool(recent) and _is_edited(db, run, recent[-1])
    for name, table in run.tables.items():
        before = recent[-1].tables.get(name) if recent else None
        if before and before.shares and not has_changed_pages and not is_edited and not run.fetched:
            table.shares = {k: v for k, v in before.shares.items() if k not in rules.OF_CHANGE}
            shares: Shares = {}
        else:
            shares = sampling.staged_shares(
                db, run, name, before.rows + before.kept if before else 0
            )
        for finding in _findings(db, run, name, shares, recent, limits):
            assert before
            if not has_changed_pages or (is_edited and finding.is_a_rewrite(table, before)):
                found.rewrites.append(finding)
                table.rewritten.append(finding.field)
            else:
                found.faults.append(finding)
        table.shares |= rules.as_recorded(shares, table.rewritten)
    return found


def _is_edited(db: sqlite3.Connection, run: Run, baseline: Run) -> bool:
    """An edit explains nothing once the code before it has had a suspect run."""
    since = "series = ? AND number > ? AND result = 'suspect' AND code = ?"
    was_suspect = last_run(db, since, run.series, baseline.number, baseline.code)
    return baseline.code not in ("", run.code) and not was_suspect


def _findings(
    db: sqlite3.Connection, run: Run, name: str, shares: Shares, recent: list[Run], limits: Limits
) -> list[Finding]:
    """Runs of an earlier release are measured late, and most of them only if that may matter."""
    if not recent or name not in recent[-1].tables:
        return []
    table, findings = run.tables[name], []
    for needed in (recent[-1:], recent):
        for each in needed:
            if (earlier := each.tables.get(name)) and earlier.rows and not earlier.shares:
                earlier.shares = rules.as_recorded(sampling.recorded_shares(db, each, name), [])
                save_run(db, each)
        earlier_tables = rules.earlier_tables(name, table, recent)
        findings = rules.check(table, shares, earlier_tables, limits, append_only=run.append_only)
        if not findings:
            break
    return [finding._replace(table=name) for finding in findings]
