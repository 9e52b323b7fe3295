"""Which old row a new one continues, when keys, names and classes change, and when they don't."""

import random
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from crawlproj.run.tables.changes import changes_in, net_changes
from crawlproj.run.tables.keys import key_of
from tests.run.test_row_history import SHOP, UNCHECKED, Product, counts, renamed, rows_of
from tests.support.recording import Record


@dataclass
class Sold(Product):
    pass


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path, UNCHECKED, item_key="id")


@pytest.fixture
def windows(record):
    record.attributes["append_only"] = True
    return record


def edit(record, **attributes):
    record.code += "!"
    record.attributes |= attributes


def as_set(rows):
    return sorted(sorted(row.items()) for row in rows)


@pytest.mark.parametrize("seed", range(20))
def test_any_windows_keys_and_names_lose_and_repeat_no_row(windows, seed):
    chance, known, name = random.Random(seed), {}, "price"
    keys = ["id", "day", ("home", "away"), ("day", "id")]
    for _ in range(10):
        window = {n: chance.randrange(2) for n in chance.sample(range(9), chance.choice([0, 1, 3]))}
        if chance.random() < 0.3:
            edit(windows, item_key=chance.choice(keys))
        known |= {
            n: {"id": n, "day": date(2026, 1, n + 1), "home": n // 3, "away": n % 3, name: price}
            for n, price in window.items()
        }
        run = windows.run([known[n] for n in window])
        assert as_set(rows_of(windows, run)) == as_set(known.values())


@pytest.mark.parametrize("key", [("home", "away"), None])
@pytest.mark.parametrize("is_edited", [False, True])
def test_rows_with_swapped_values_stay_apart_after_an_empty_window(windows, key, is_edited):
    first, second = {"home": "a", "away": "b"}, {"home": "b", "away": "a"}
    windows.attributes["item_key"] = key
    windows.run([first])
    windows.run([])
    windows.code += "!" * is_edited
    assert as_set(rows_of(windows, windows.run([second]))) == as_set([first, second])


@pytest.mark.parametrize("key", ["number", ("number", "id")])
@pytest.mark.parametrize("gap", [[], [[]]], ids=["at once", "after an empty window"])
def test_a_key_with_a_new_field_replaces_only_a_row_that_is_seen_again(windows, key, gap):
    old = [{"id": n, "title": f"old {n}"} for n in (1, 2, 3)]
    new = [{"id": 1, "number": 2, "title": "new"}, old[2] | {"number": 9}]
    late = {"id": 2, "number": 1, "title": "late"}
    windows.run(old)
    edit(windows, item_key=key)
    for window in *gap, new, [late]:
        run = windows.run(window)
    assert as_set(rows_of(windows, run)) == as_set([*old[:2], *new, late])


def test_of_rows_that_a_new_key_joins_the_newest_is_continued(windows):
    edit(windows, item_key="url")
    for url in "ab":
        windows.run([{"id": 1, "url": url}])
    edit(windows, item_key="id")
    windows.run([{"id": 2, "url": "x"}])
    run = windows.run([{"id": 1, "url": "c"}])
    assert [row["url"] for row in rows_of(windows, run)] == ["a", "c", "x"]


def test_a_new_name_holds_for_the_rows_of_earlier_windows_also_after_pruning(windows):
    old = [row | {"price": Decimal(row["price"])} for row in SHOP]
    new = renamed(old, price="cost")
    windows.run(old[:4])
    edit(windows)
    windows.run(new[3:])
    assert counts(windows.run(new[:1])) == (0, 0, 0)
    windows.settings["RUN_HISTORY_SECS"] = 1e-9
    run = windows.run([])
    assert rows_of(windows, run) == new
    assert [row["first_run"] for row in rows_of(windows, run, history=True)] == [1, 1, 1, 1, 2, 2]


def test_pruning_keeps_the_start_of_a_row_that_was_renamed_twice(record):
    for name in ("price", "cost", "amount"):
        first = record.run(renamed(SHOP, price=name))
    before = rows_of(record, first, history=True)
    record.settings["RUN_HISTORY_SECS"] = 1e-9
    run = record.run(renamed(SHOP, price="amount"))
    assert rows_of(record, run, history=True) == [row | {"last_run": 4} for row in before]


def test_an_optional_field_of_a_few_rows_is_renamed_only_by_an_edit(record):
    record.run([SHOP[0] | {"featured": True}, *SHOP[1:]])
    assert counts(record.run([SHOP[0] | {"closed": True}, *SHOP[1:]])) == (0, 1, 0)
    edit(record)
    run = record.run([SHOP[0] | {"is_closed": True}, *SHOP[1:]])
    assert (counts(run), run.tables[""].renamed) == ((0, 0, 0), {"closed": "is_closed"})


def test_equal_fields_are_renamed_in_their_order(record):
    for price in (7, 10):
        record.run([{"id": 1, "price": price, "list_price": 10}])
    run = record.run([{"id": 1, "current": 10, "regular": 10}])
    first = rows_of(record, run, history=True)[0]
    assert (first["current"], first["regular"]) == (7, 10)


def test_a_name_that_is_used_again_hides_no_value(record):
    for fields in {"price": "$1", "amount": 1}, {"amount": 2}, {"price": 2}:
        run = record.run([{"id": 1} | fields])
    first = rows_of(record, run, history=True)[0]
    assert (first["price"], first["price (old)"]) == (1, "$1")


@pytest.mark.parametrize("key", ["id", None])
def test_a_volatile_field_can_be_renamed(record, key):
    for name in ("at", "seen_at"):
        edit(record, item_key=key, volatile_fields=[name])
        run = record.run(rows := [row | {name: name} for row in SHOP])
    assert (counts(run), as_set(rows_of(record, run))) == ((0, 0, 0), as_set(rows))
    assert counts(record.run(rows)) == (0, 0, 0)


def test_fields_that_come_and_go_in_windows_are_not_renamed(windows):
    windows.attributes["volatile_fields"] = ["views", "bids"]
    first = [{"id": n, "asking": n, "views": 9} for n in (1, 2)]
    second = {"id": 2, "sold_for": 2, "bids": 9}
    windows.run(first)
    assert rows_of(windows, windows.run([second])) == [first[0], second]


def test_an_old_key_is_not_taken_for_the_value_of_a_new_one(windows):
    rows = [{"id": 1}, {"id": 2, "ref": 7}, {"ref": 1}]
    windows.run(rows[:2])
    edit(windows, item_key="ref")
    assert as_set(rows_of(windows, windows.run(rows[2:]))) == as_set(rows)


@pytest.mark.parametrize("code", [UUID, lambda int: {"year": 2026, "no": int}])
def test_a_key_that_is_no_text_finds_its_row_in_a_later_window(windows, code):
    rows = [{"id": n, "code": code(int=n)} for n in range(3)]
    windows.attributes["item_key"] = "id" if code is UUID else "code"
    windows.run(rows[:1])
    edit(windows, item_key="code")
    for window in rows[1:2], [], rows[2:], rows[:1]:
        run = windows.run(window)
    assert len(rows_of(windows, run)) == 3


@pytest.mark.parametrize("append_only", [False, True])
def test_dicts_become_a_class_and_that_takes_all_of_its_past_into_a_table(record, append_only):
    edit(record, item_key="sku", append_only=append_only)
    first = record.run([{"sku": sku, "price": 1} for sku in "ab"])
    edit(record)
    assert counts(record.run([Product("a", 2), Product("b", 1)])) == (0, 1, 0)
    edit(record, item_key={Product: "sku"})
    run = record.run([Product("c", 1)])
    assert run.tables["Product"].gone == (0 if append_only else 2)
    assert len(rows_of(record, first, table="Product")) == 2
    assert len(rows_of(record, run, table="Product", history=True)) == 4


def test_a_rename_outlasts_the_joining_of_tables(record):
    edit(record, item_key={dict: "sku", Sold: "sku"})
    for name, price in ("p", 1), ("p", 2), ("cost", 2):
        record.run([{"sku": "a", name: price}, Sold("b", 1)])
    edit(record, item_key="sku")
    run = record.run([{"sku": "a", "cost": 2}, Sold("b", 1)])
    assert [row.get("cost") for row in rows_of(record, run, history=True)] == [1, 2, None]


def test_a_rename_outlasts_a_move_to_another_table(record):
    edit(record, item_key="sku")
    runs = [record.run([{"sku": "a", "cost": price}]) for price in (1, 2)]
    runs.append(record.run([Product("a", 2)]))
    edit(record, item_key={Product: "sku"})
    runs.append(record.run([Product("a", 2)]))
    for run in runs[2:]:
        assert [row["price"] for row in rows_of(record, run, history=True)] == [1, 2]
    with record.reading() as db:
        assert list(net_changes(db, runs[2:])) == []


@pytest.mark.parametrize("key", ["sku", {Product: "sku", Sold: "sku"}])
@pytest.mark.parametrize("price", [1, 2])
def test_a_class_that_the_code_still_has_is_not_replaced_by_a_new_one(record, key, price):
    edit(record, item_key=key)
    first = record.run([Product("a", 1), Product("b", 1)])
    before = rows_of(record, first)
    run = record.run([Sold("a", price)])
    assert (counts(run), rows_of(record, first)) == ((1, 0, 2), before)


def test_a_date_in_a_key_is_typed_without_quotes(record):
    row = {"id": date(2026, 1, 2), "price": Decimal("1.5"), "is_new": True}
    assert key_of(row, list(row)) == "2026-01-02,1.5,true"
    run = record.run([row])
    with record.reading() as db:
        assert [change.change for change in changes_in(db, run, "2026-01-02")] == ["added"]
