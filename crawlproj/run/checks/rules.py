"""Tells a bad day from an ordinary one, by what the table's recent good runs had. No I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_high
from typing import Literal, NamedTuple, Self

from scrapy.settings import BaseSettings

from crawlproj.run.checks.measures import Measure, Shares
from crawlproj.run.record.runs import Run, Table
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_number

RECENT_RUNS = 30
_MARGIN = 0.05
# The shares that compare a run with the last, and what is taken for them until they have a history.
OF_CHANGE: dict[str, float] = {"unlike": 0.3, "gone": 0.5}
_FEWEST_LOST_ROWS, _FEWEST_LOST_VALUES = 10, 5


class Limits(NamedTuple):
    rows: float = 0.25
    fill: float = 0.5
    lost: float = 0

    @classmethod
    def read(cls, settings: BaseSettings) -> Self:
        limits, names = [], ("RUN_MAX_ROW_DROP", "RUN_MAX_FILL_DROP", "RUN_MAX_LOST")
        for name, default in zip(names, cls(), strict=True):
            if (limit := read_number(settings, name, default)) > 1:
                example = default or 0.02
                raise SetupError(f"{name} is a share from 0 to 1, such as {example}, not {limit:g}")
            limits.append(limit)
        return cls(*limits)


class Finding(NamedTuple):
    check: Measure | Literal["rows", "filled"]
    field: str  # Empty for the checks on whole rows.
    usual: float
    now: float
    table: str = ""

    def __str__(self) -> str:
        field, usual, now = self.field, f"{self.usual:.0%}", f"{self.now:.0%}"
        said = {
            "rows": f"rows: {self.usual:,.0f} → {self.now:,.0f}",
            "filled": f"{field}: {usual} → {now} filled",
            "unlike": f"{field}: {now} of the values are unlike before",
            "commonest": f"{field}: {usual} → {now} have the same value",
            "numbers": f"{field}: {usual} → {now} numbers",
            "texts": f"{field}: {usual} → {now} text",
            "gone": f"keys: {now} are gone",
        }[self.check]
        return f"{self.table} {said}" if self.table else said

    @property
    def is_about_rows(self) -> bool:
        """Whether lost pages, or a narrower window, explain it."""
        return not self.field

    def is_a_rewrite(self, table: Table, before: Table) -> bool:
        """Whether the same facts may only be written in another way, as after an edit."""
        if self.check == "filled":
            return self.field not in table.fields and bool(table.filled() - before.filled())
        return self.check not in ("rows", "commonest")


def earlier_tables(name: str, table: Table, recent: Sequence[Run]) -> list[Table]:
    """The table in those runs, oldest first, with the names that its fields have now."""
    found, names = [], table.renamed
    for run in reversed(recent):
        if earlier := run.tables.get(name):
            found.append(_renamed(earlier, names) if names else earlier)
            names = names | {old: names.get(new, new) for old, new in earlier.renamed.items()}
    return found[::-1]


def _renamed(table: Table, names: Mapping[str, str]) -> Table:
    def now(field: str) -> str:
        outer, dot, inner = field.partition(".")
        return names.get(field) or names.get(outer, outer) + dot + inner

    return replace(
        table,
        fields={now(field): rows for field, rows in table.fields.items()},
        shares={kind: {now(f): v for f, v in each.items()} for kind, each in table.shares.items()},
        rewritten=[now(field) for field in table.rewritten],
    )


def check(
    table: Table, shares: Shares, earlier: Sequence[Table], limits: Limits, *, append_only: bool
) -> list[Finding]:
    """At most one finding for each field, and one for the rows."""
    if not any(each.rows for each in earlier):
        return []
    found: dict[str, Finding] = {}
    for finding in (*_falls(table, earlier, limits, append_only), *_rises(shares, earlier, limits)):
        found.setdefault(finding.field, finding)
    return [each for each in found.values() if not (append_only and each.is_about_rows)]


def falls(
    tables: Mapping[str, Table], recent: Sequence[Run], limits: Limits, *, append_only: bool
) -> list[Finding]:
    """The checks that need only the numbers of rows and of filled fields."""
    return [
        finding._replace(table=name)
        for name, table in tables.items()
        for finding in check(
            table, {}, earlier_tables(name, table, recent), limits, append_only=append_only
        )
    ]


def usual_level(levels: Sequence[float], limit: float) -> float:
    """The median or the last, whichever is higher. But a deep fall that was good may come again."""

    def typical(earlier: Sequence[float]) -> float:
        return max(median_high(earlier), earlier[-1])

    dips = [now for n, now in enumerate(levels) if n and now < typical(levels[:n]) * (1 - limit)]
    return min([typical(levels), *dips])


def _falls(
    table: Table, earlier: Sequence[Table], limits: Limits, append_only: bool
) -> Iterator[Finding]:
    key = table.key if table.key and earlier[-1].filled().issuperset(table.key) else []
    rows = _count(table, key)
    usual = usual_level([_count(each, key) for each in _since_edit(earlier, "")], limits.rows)
    if usual - rows > usual * limits.rows and usual - rows >= _FEWEST_LOST_ROWS:
        yield Finding("rows", "", usual, rows)
    earlier = [each for each in earlier if each.rows]
    new_fields = table.fields.keys() - earlier[-1].fields.keys()
    has_new_keys = {field.rpartition(".")[0] for field in new_fields} & table.fields.keys()
    for field in earlier[-1].fields if table.rows else ():
        if field not in table.fields and field.startswith(tuple(f"{o}." for o in has_new_keys)):
            continue  # A nested dict's keys may be data, such as dates.
        levels = [each.fields.get(field, 0) / each.rows for each in _since_edit(earlier, field)]
        while len(levels) > 1 and not levels[0]:  # The parser did not know the field yet.
            del levels[0]
        usual, now = usual_level(levels, limits.fill), table.fields.get(field, 0) / table.rows
        has_vanished = (usual, now) == (1, 0) and not append_only
        is_telling = has_vanished or (usual - now) * table.rows >= _FEWEST_LOST_VALUES
        if usual - now > usual * limits.fill and is_telling:
            yield Finding("filled", field, usual, now)


def _count(table: Table, key: Sequence[str]) -> int:
    """An error page often gives a blank item, so a row counts only if it has the key."""
    known = [table.fields[field] for field in key if field in table.fields]
    return table.kept + max(known, default=table.rows)


def _rises(shares: Shares, earlier: Sequence[Table], limits: Limits) -> Iterator[Finding]:
    """A share of n rows is suspect if it is above its highest by 0.05 + 1/√n."""
    order = ["commonest", "unlike", "numbers", "texts", "gone"]
    for (kind, field), share in sorted(shares.items(), key=lambda pair: order.index(pair[0][0])):
        known = [each.shares.get(kind, {}).get(field) for each in _since_edit(earlier, field)]
        highest = max((each for each in known if each is not None), default=OF_CHANGE.get(kind))
        if highest is None or share.value <= highest + _MARGIN + 1 / math.sqrt(share.of):
            continue
        if kind != "gone" or (share.value > limits.rows and share.rows >= _FEWEST_LOST_ROWS):
            yield Finding(kind, field, highest, share.value)


def _since_edit(earlier: Sequence[Table], field: str) -> Sequence[Table]:
    """The runs before an edit that rewrote the field say nothing about it."""
    edits = [place for place, each in enumerate(earlier) if field in each.rewritten]
    return earlier[max(edits, default=0) :]


def as_recorded(shares: Shares, rewritten: Sequence[str]) -> dict[str, dict[str, float]]:
    """How far an edit has moved the values is nothing to learn from."""
    recorded: dict[str, dict[str, float]] = {}
    for (kind, field), share in shares.items():
        if kind not in OF_CHANGE or field not in rewritten:
            recorded.setdefault(kind, {})[field] = round(share.value, 3)
    return recorded
