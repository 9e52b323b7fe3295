"""Compares two lists of lines. `difflib` takes minutes where many are alike, as in JSON."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple


class Stretch(NamedTuple):
    """Lines that are equal in both lists, or lines that replace others."""

    old: range
    new: range
    is_changed: bool


def hunks(before: list[str], after: list[str], context: int) -> Iterator[list[Stretch]]:
    """Groups of changes, each with up to `context` equal lines around it."""
    hunk: list[Stretch] = []
    lead: list[Stretch] = []  # The equal lines before the next hunk.
    for stretch in _stretches(before, after):
        old, new, is_changed = stretch
        is_last = (old.stop, new.stop) == (len(before), len(after))
        if is_changed:
            hunk += [*lead, stretch]
            lead = []
        elif hunk and len(old) <= 2 * context and not is_last:
            hunk.append(stretch)
        else:
            if hunk:
                yield [*hunk, Stretch(old[:context], new[:context], False)]
            hunk, lead = [], [Stretch(old[-context:], new[-context:], False)]
    if hunk:
        yield hunk


def unified(before: list[str], after: list[str], context: int) -> Iterator[str]:
    """The lines of a unified diff, without its two headings."""
    for hunk in hunks(before, after, context):
        first, last = hunk[0], hunk[-1]
        old, new = range(first.old.start, last.old.stop), range(first.new.start, last.new.stop)
        yield f"@@ -{_span(old)} +{_span(new)} @@"
        for stretch in hunk:
            if stretch.is_changed:
                yield from (f"-{before[number]}" for number in stretch.old)
                yield from (f"+{after[number]}" for number in stretch.new)
            else:
                yield from (f" {before[number]}" for number in stretch.old)


def _stretches(before: list[str], after: list[str]) -> Iterator[Stretch]:
    from rapidfuzz.distance import Indel

    numbers: dict[str, int] = {}  # RapidFuzz would compare the lines by their hashes.
    old, new = ([numbers.setdefault(n, len(numbers)) for n in lines] for lines in (before, after))
    for is_changed, group in groupby(Indel.opcodes(old, new), lambda step: step.tag != "equal"):
        steps = list(group)
        yield Stretch(
            range(steps[0].src_start, steps[-1].src_end),
            range(steps[0].dest_start, steps[-1].dest_end),
            is_changed,
        )


def _span(lines: range) -> str:
    if len(lines) == 1:
        return str(lines.stop)
    return f"{lines.start + 1 if lines else lines.start},{len(lines)}"
