"""Compares lines and words. `difflib` takes minutes where many are alike, as in JSON."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from crawlproj.utils.text import cut

_AROUND = 40  # Characters that stay on each side of a change in a shortened line.
_MOST_WORDS = 50_000

Line = list[tuple[str, bool]]  # Its stretches, and whether each differs.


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


def unified(before: list[str], after: list[str], context: int, longest: int = 0) -> Iterator[str]:
    """The lines of a unified diff, without its two headings.

    A line of more than `longest` characters, if that is given, loses what has not changed.
    """
    for hunk in hunks(before, after, context):
        first, last = hunk[0], hunk[-1]
        old, new = range(first.old.start, last.old.stop), range(first.new.start, last.new.stop)
        yield f"@@ -{_span(old)} +{_span(new)} @@"
        for stretch in hunk:
            gone, come = [before[n] for n in stretch.old], [after[n] for n in stretch.new]
            if not stretch.is_changed:
                yield from (f" {cut(line, longest) if longest else line}" for line in gone)
                continue
            for place, pair in enumerate(zip(gone, come, strict=False)):
                if 0 < longest < max(map(len, pair)):
                    gone[place], come[place] = map(_joined, marked(*pair, longest))
            yield from (f"-{line}" for line in gone)
            yield from (f"+{line}" for line in come)


def marked(old: str, new: str, longest: int) -> tuple[Line, Line]:
    """Both texts, with the words that differ. Past `longest`, equal stretches are shortened."""
    before, after = (re.findall(r"\w{1,40}|\W", text) for text in (old, new))
    left: Line = []
    right: Line = []
    for stretch in _word_stretches(before, after):
        for line, words, span in ((left, before, stretch.old), (right, after, stretch.new)):
            text = "".join(words[span.start : span.stop])
            if not stretch.is_changed and max(len(old), len(new)) > longest:
                text = _shortened(text, is_first=not line, is_last=span.stop == len(words))
            line.append((text, stretch.is_changed))
    return left, right


def _joined(line: Line) -> str:
    return "".join(text for text, _ in line)


def _shortened(text: str, *, is_first: bool, is_last: bool) -> str:
    short = f"{'' if is_first else text[:_AROUND]}…{'' if is_last else text[-_AROUND:]}"
    return short if len(text) > 3 * _AROUND else text


def _word_stretches(before: list[str], after: list[str]) -> Iterable[Stretch]:
    """The time grows with the square, so of very long texts only the equal ends are found."""
    from rapidfuzz.distance import Postfix, Prefix

    if len(before) + len(after) <= _MOST_WORDS:
        return _stretches(before, after)
    start = Prefix.similarity(before, after)
    end = Postfix.similarity(before[start:], after[start:])
    old_end, new_end = len(before) - end, len(after) - end
    return [
        Stretch(range(start), range(start), False),
        Stretch(range(start, old_end), range(start, new_end), True),
        Stretch(range(old_end, len(before)), range(new_end, len(after)), False),
    ]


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
