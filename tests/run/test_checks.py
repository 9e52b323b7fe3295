"""What the checks learn, and what they find, over series of runs."""

import random
import sqlite3
from contextlib import closing

import pytest

from crawlproj.run.checks.measures import fields_of, is_unlike, measure
from crawlproj.run.checks.rules import usual_level
from tests.support.fuzz import EXAMPLES
from tests.support.recording import Record


def goods(day=0, number=100):
    return [
        {
            "id": n,
            "name": f"Lamp {chr(65 + n % 26)}{chr(65 + n // 26)}",
            "price": n + 10.5 + day,
            "label": f"{n + 10},50 €",
            "offers": [{"tax": n % 7 + 1, "shop": f"shop {chr(65 + n % 9)}"}],
        }
        for n in range(number)
    ]


def each(rows, **changes):
    return [row | {name: change(row) for name, change in changes.items()} for row in rows]


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path, item_key="id")


@pytest.mark.parametrize("days", [1, 4])
@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"price": lambda r: 0}, "price: 0% → 100% have the same value"),
        ({"name": lambda r: "Access denied"}, "name: 0% → 100% have the same value"),
        ({"price": lambda r: r["price"] * 100}, "price: 100% of the values are unlike before"),
        ({"price": lambda r: str(r["price"])}, "price: 100% of the values are unlike before"),
        ({"label": lambda r: r["label"].replace(",", "")}, "label: 100% of the values are unlike"),
        ({"name": lambda r: f"<b>{r['name']}</b>"}, "name: 100% of the values are unlike"),
        ({"name": lambda r: r["name"][:-1]}, "name: 100% of the values are unlike"),
        ({"id": lambda r: f"p{r['id']}"}, "keys: 100% are gone"),
        ({"offers": lambda r: [{"shop": r["offers"][0]["shop"]}]}, "offers.tax: 100% → 0% filled"),
        ({"offers": lambda r: [r["offers"][0] | {"tax": 0}]}, "offers.tax: 14% → 100% have the"),
    ],
)
def test_a_whole_column_goes_wrong(record, days, changes, finding):
    assert {record.run(goods(day)).result for day in range(days)} == {"good"}
    for _ in range(2):  # A suspect run teaches nothing.
        run = record.run(each(goods(days), **changes))
        assert run.result == "suspect" and finding in "\n".join(run.findings), run.findings
    assert record.run(goods(days)).result == "good"


def test_rows_with_no_key_are_checked_too_and_may_all_change(tmp_path):
    record = Record(tmp_path)
    assert [record.run(goods(day)).result for day in range(2)] == ["good"] * 2
    swapped = each(goods(), name=lambda r: r["price"], price=lambda r: r["name"])
    assert "  name: 0% → 100% numbers" in record.run(swapped).findings


def churning(day):
    return each(goods(), name=lambda r: f"{r['name']} {'abcdefgh'[day]}")


def test_accepted_churn_is_learnt_and_reruns_do_not_unlearn_it(record):
    record.run(churning(0))
    assert record.run(churning(1)).result == "suspect"
    record.run(churning(1), accept=True)
    for _ in range(35):
        record.run(churning(1), fetched=0)
    assert record.run(churning(2)).result == "good"
    assert record.run(each(churning(3), price=lambda r: r["price"] * 3)).result == "suspect"


def test_runs_that_were_never_measured_teach_too(record):
    record.settings["RUN_CHECKS"] = False
    for day in (0, 1, 2, 2):
        record.run(churning(day))
    with closing(sqlite3.connect(record.path, isolation_level=None)) as db:
        db.execute("UPDATE runs SET tables = '{}', code = ''")  # As version 1 left them.
    record.settings["RUN_CHECKS"] = True
    assert record.run(each(churning(3), price=lambda r: 0)).findings[1].startswith("  price")
    assert record.run(churning(3)).result == "good"


def test_an_edit_explains_other_spellings_but_not_lost_facts(record):
    record.run(goods())
    record.code = "second"
    for lost in (None, 0):
        assert record.run(each(goods(), price=lambda r, lost=lost: lost)).result == "suspect"
    rewritten = each(goods(), price=lambda r: int(r["price"] * 100))
    run = record.run(
        [{k.replace("name", "title"): str(v) for k, v in r.items()} for r in rewritten]
    )
    assert run.result == "good" and "put down to a change of the spider" in run.remarks[0]
    assert record.run(rewritten).result == "suspect"  # The same code again, so it is the site.


def test_a_first_draft_blinds_nothing(record):
    for _ in range(3):
        record.run(each(goods(number=12), name=lambda r: "Home", price=lambda r: None))
    record.code = "second"
    assert record.run(goods()).result == "good"
    for rows in (goods(number=12), each(goods(), price=lambda r: None)):
        assert record.run(rows).result == "suspect"


def test_losing_a_fifth_each_day_is_noticed(record):
    results = [record.run(goods(number=number)).result for number in (100, 80, 64)]
    assert results == ["good", "good", "suspect"]


@pytest.mark.parametrize(
    ("levels", "usual"),
    [([20, 200], 200), ([20, 20, 20, 200], 200), ([100, 80], 100), ([100, 50, 100], 50)],
)
def test_the_usual_level(levels, usual):
    assert usual_level(levels, 0.25) == usual


def test_a_small_table_may_swing(record):
    for filled in (4, 3, 0, 4):
        rows = [row | {"note": "x" if row["id"] < filled else None} for row in goods(number=8)]
        assert record.run(rows).result == "good"


def test_nested_keys_that_are_dates_may_move_on(record):
    for day in range(3):
        rows = each(goods(), week=lambda r, day=day: {f"day {day + n}": r["id"] for n in range(2)})
        assert record.run(rows).result == "good"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        *((10, new, new not in (5, 20.0)) for new in (5, 20.0, 4.9, 21, 0, -10, "10", True)),
        ("3 of 9", "70 of 900", False),
        ("2026-01-31", "2026-02-01", False),
        ("$999.00", "$1,099.00", False),
        ("$9.99", "$999", True),
        (("a", "b"), ("b", "c", "d"), False),
        ((1, 2), (100, 200), True),
        (1.5, 10**400, True),
    ],
)
def test_what_is_unlike(old, new, expected):
    assert is_unlike(old, new) == expected


def random_value(chance, depth=0):
    kind = chance.randrange(3 + depth * 2)
    if kind == 0:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 1:
        return {name: random_value(chance, depth + 1) for name in chance.sample("abc", 2)}
    simple = [None, "", 0, -1, 1e308, 10**400, float("inf"), float("nan"), False, "1.2.3,4", "٣"]
    return chance.choice([*simple, "9" * 5000, "a"])


@pytest.mark.fuzz
def test_any_rows_can_be_measured():
    chance = random.Random(1)
    for _ in range(EXAMPLES):
        old, new = ({"f": [random_value(chance)], "g": random_value(chance, 1)} for _ in range(2))
        shares = measure([(old, new), (new, new), (None, old)], ["f.a"], {})
        assert all(0 <= share.value <= 1 for share in shares.values())
        assert not any(name.startswith("f.a") for name in fields_of(new, ["f.a"]))


def test_the_commonest_value_is_found_among_many():
    rows = [{"f": "same" if n % 4 == 0 else n} for n in range(20_000)]
    share = measure(((None, row) for row in rows), (), {})["commonest", "f"]
    assert share.value == pytest.approx(0.25, abs=0.001)
