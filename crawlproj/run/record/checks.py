"""Tells a bad day from an ordinary one, as pure functions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from scrapy.settings import BaseSettings

from crawlproj.run.record.runs import Run, Table
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_number

RECENT_RUNS = 10
_FEWEST_LOST_ROWS = 10
# A field that only a few rows ever have, such as a discount, comes and goes by chance.
_FEWEST_LOST_VALUES, _COMMON_SHARE = 5, 0.25


class Limits(NamedTuple):
    rows: float = 0.25
    fill: float = 0.5

    @classmethod
    def read(cls, settings: BaseSettings) -> Self:
        limits = []
        for name, default in zip(("RUN_MAX_ROW_DROP", "RUN_MAX_FILL_DROP"), cls(), strict=True):
            if (limit := read_number(settings, name, default)) > 1:
                raise SetupError(f"{name} is a share from 0 to 1, such as {default}, not {limit:g}")
            limits.append(limit)
        return cls(*limits)


class Fall(NamedTuple):
    field: str | None  # None for the number of rows.
    before: float
    now: float
    table: str = ""

    def __str__(self) -> str:
        table = f"{self.table} " if self.table else ""
        if self.field is None:
            return f"{table}rows: {self.before:,.0f} → {self.now:,.0f}"
        return f"{table}{self.field}: {self.before:.0%} → {self.now:.0%} filled"


def falls(
    tables: Mapping[str, Table], recent: Sequence[Run], limits: Limits, *, append_only: bool
) -> list[Fall]:
    """What fell too far below the lowest of the `recent` good runs, which are oldest first."""
    found = []
    for name, table in tables.items():
        earlier = [run.tables[name] for run in recent if name in run.tables]
        found += [fall._replace(table=name) for fall in _falls(table, earlier, limits)]
    return [fall for fall in found if fall.field or not append_only]


def _falls(table: Table, recent: Sequence[Table], limits: Limits) -> list[Fall]:
    if not any(run.rows for run in recent):
        return []
    rows, fields = table.rows, table.fields
    found, lowest = [], min(run.rows for run in recent)
    recent = [run for run in recent if run.rows]
    if lowest - rows > lowest * limits.rows and lowest - rows >= _FEWEST_LOST_ROWS:
        found.append(Fall(None, lowest, rows))
    for name in recent[-1].fields if rows else ():
        if name in table.renamed:
            continue
        if name not in fields and name.partition(".")[0] in fields:
            continue  # A nested dict's keys may be data, such as dates.
        # The runs before the parser knew the field say nothing about it.
        first = next(place for place, run in enumerate(recent) if name in run.fields)
        usual = min(run.fields.get(name, 0) / run.rows for run in recent[first:])
        share = fields.get(name, 0) / rows
        is_telling = usual >= _COMMON_SHARE or (usual - share) * rows >= _FEWEST_LOST_VALUES
        if usual - share > usual * limits.fill and is_telling:
            found.append(Fall(name, usual, share))
    return found
