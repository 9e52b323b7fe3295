"""Lays charts out. Every position is a percentage, so that a chart takes its box's width."""

from collections.abc import Sequence
from typing import NamedTuple

from crawlproj.run.record.runs import Run

_FEWEST_SLOTS = 12  # So that a single run is not one huge bar.


class Mark(NamedTuple):
    run: Run
    value: float
    x: float
    y: float
    width: float = 0


def bars(runs: Sequence[Run], values: Sequence[float], top: float = 0) -> list[Mark]:
    """A zero keeps a sliver, so that it can be told from no run."""
    slot, top = 100 / max(len(runs), _FEWEST_SLOTS), top or max(values, default=0) or 1
    return [
        Mark(run, value, number * slot, 100 - max(100 * value / top, 4), slot * 0.8)
        for number, (run, value) in enumerate(zip(runs, values, strict=True))
    ]


def points(runs: Sequence[Run], values: Sequence[float]) -> list[Mark]:
    """By time, between the lowest value and the highest."""
    across, up = _shares([run.started for run in runs]), _shares(values)
    return [
        Mark(run, value, 2 + 96 * x, 92 - 84 * y)
        for run, value, x, y in zip(runs, values, across, up, strict=True)
    ]


def _shares(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]
