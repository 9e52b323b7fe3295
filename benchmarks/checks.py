"""How many seeded faults the checks catch in real tables, and how often they cry wolf."""

import json
import lzma
import random
import shutil
from argparse import Namespace
from collections import Counter
from pathlib import Path

from benchmarks.harness import scratch
from crawlproj.run.rows import is_filled
from tests.support.recording import Record

TUNED_ON = ("fires", "fuel")
DAYS_WITH_FAULTS = 40


def _is_number(value):
    return type(value) in (int, float)


def _each(change):
    """A fault that changes every value of one field."""

    def seed(rows, field, other):
        return [row | {field: change(row[field])} if field in row else row for row in rows]

    return seed


def _swap(rows, field, other):
    return [row | {field: row.get(other), other: row.get(field)} for row in rows]


def _cut(value):
    return value[: len(value) // 2] if isinstance(value, str) else value


def _if_number(change):
    return lambda value: change(value) if _is_number(value) else value


# Each with the kind of field that it can befall.
FAULTS = {
    "A constant": ("any", _each(lambda _: "Access denied")),
    "Zeros": ("number", _each(_if_number(lambda _: 0))),
    "×100": ("number", _each(_if_number(lambda value: value * 100))),
    "Swapped fields": ("any", _swap),
    "A number turned text": ("number", _each(_if_number(lambda value: f"{value:,}"))),
    "Markup": ("text", _each(lambda value: value and f"<b>{value}</b>")),
    "Cut text": ("text", _each(_cut)),
    "Changed keys": ("key", _each(lambda value: f"{value}-x")),
}


def checks(options: Namespace) -> None:
    if not options.tables or not (options.tables / "keys.json").exists():
        print("This needs --tables FOLDER, with keys.json and a NAME.jsonl.xz for each table.")
        return
    keys = json.loads((options.tables / "keys.json").read_text())
    groups = {"Tuned on": Counter(), "Not tuned on": Counter()}
    for name, key in keys.items():
        with lzma.open(options.tables / f"{name}.jsonl.xz") as file, scratch() as folder:
            versions = [json.loads(line)["rows"] for line in file]
            tally = _try_table(folder, name, key, list(filter(None, versions)))
        groups["Tuned on" if name in TUNED_ON else "Not tuned on"].update(tally)
    print(f"\n| Caught | {' | '.join(groups)} |\n| --- | --- | --- |")
    for kind in (*FAULTS, "All faults"):
        cells = [f"{t[kind, True]} of {t[kind, True] + t[kind, False]}" for t in groups.values()]
        print(f"| {kind} | {' | '.join(cells)} |")
    for title, name in (("Real breaks caught", "breaks"), ("Needless alarms", "needless")):
        cells = [f"{tally[name]} in {tally['runs']} runs" for tally in groups.values()]
        print(f"| {title} | {' | '.join(cells)} |")


def _try_table(folder: Path, name: str, key: list[str], versions: list[list[dict]]) -> Counter:
    """Each real version is a run. One that is suspect is accepted, unless it is a real break."""
    chance, tally = random.Random(name), Counter()
    record, trial = (Record(folder / each, item_key=key) for each in ("real", "trial"))
    trial.path.parent.mkdir()
    days = {1, 2, *chance.sample(range(3, len(versions)), DAYS_WITH_FAULTS - 2)}
    record.run(good := versions[0])
    for day, rows in enumerate(versions[1:], 1):
        is_short = len(rows) < 0.75 * len(good)
        is_break = is_short or bool(good[0].keys() - rows[0].keys())
        for kind, faulty in _seeded(rows, key, chance) if day in days and not is_break else ():
            shutil.copyfile(record.path, trial.path)
            is_caught = trial.run(faulty).result == "suspect"
            tally.update([(kind, is_caught), ("All faults", is_caught)])
        tally["runs"] += 1
        if (run := record.run(rows)).result == "suspect":
            tally["breaks" if is_break else "needless"] += 1
            print(f"{name}, version {day}{' (a break)' if is_break else ''}:{run.findings[1]}")
            if is_short:
                continue
            record.run(rows, accept=True)
        good = rows
    return tally


def _seeded(rows, key, chance):
    """A fault counts if it changes the field in most rows."""
    fields = [name for name in rows[0] if name not in key]
    sample = {f: next((row[f] for row in rows if is_filled(row.get(f))), None) for f in fields}
    by_kind = {
        "any": fields,
        "number": [field for field in fields if _is_number(sample[field])],
        "text": [field for field in fields if isinstance(sample[field], str)],
        "key": key,
    }
    for name, (kind, seed) in FAULTS.items():
        for field in chance.sample(by_kind[kind], len(by_kind[kind])):
            other = chance.choice([each for each in rows[0] if each != field])
            faulty = seed(rows, field, other)
            if sum(old != new for old, new in zip(rows, faulty, strict=True)) * 2 > len(rows):
                yield name, faulty
                break
