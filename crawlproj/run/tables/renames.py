"""Finds the fields that a run has renamed, and gives older rows the new names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product

from crawlproj.run.record.runs import Run
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.tables.keys import MAIN_TABLE

Names = dict[str, str]  # The new name of each old one.


def find_renames(
    pairs: Iterable[tuple[Row, Row]], lost: Sequence[str], gained: Sequence[str], *, is_edited: bool
) -> Names:
    """A field that has gone is renamed if a new one has its value in most of the rows.

    Only after an edit are the rows that lacked the field left out of that count. Without one, the
    site may have put another optional field on a few. The fields' order decides a tie.
    """
    had: Counter[str] = Counter()
    equal = Counter(dict.fromkeys(product(lost, gained), 0))
    for old, new in pairs:
        filled = [name for name in lost if name in old]
        had.update(filled if is_edited else lost)
        equal.update((a, b) for a, b in product(filled, gained) if old[a] == new.get(b))
    names: Names = {}
    for (name, new_name), rows in equal.most_common():
        if rows * 2 > had[name] and name not in names and new_name not in names.values():
            names[name] = new_name
    return names


def renamed_in(runs: Sequence[Run], table: str) -> Names:
    """The last name of each field that these runs have renamed."""
    names: Names = {}
    others: Collection[str] = ()  # The tables that stayed beside this one when it began.
    for run in reversed(runs):
        if table in run.tables:
            holders, others = [run.tables[table]], run.tables.keys() - {MAIN_TABLE}
        else:  # Its rows were in another.
            holders = [each for name, each in run.tables.items() if name not in others]
        pairs = (pair for each in holders for pair in each.renamed.items())
        names = names | {old: names.get(new, new) for old, new in pairs}
    return names


def with_names(row: Row, names: Mapping[str, str]) -> Row:
    """A value whose name another field has taken since stays, as `NAME (old)`."""
    if not names:
        return row
    taken, result = {names[name] for name in row if name in names}, {}
    for name, value in row.items():
        if name in names or name not in taken:
            result[names.get(name, name)] = value
        elif is_filled(value):
            result[f"{name} (old)"] = value
    return result
