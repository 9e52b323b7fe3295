"""The history of rows, held against a plain list of what each run gave."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import permutations

import pytest

from crawlproj.run.record.runs import find_runs
from crawlproj.run.tables.changes import changes_in, history_of, net_changes
from crawlproj.run.tables.keys import key_of
from crawlproj.run.tables.reading import Rows
from crawlproj.run.tables.values import valid_json, without
from crawlproj.utils import runs_file
from crawlproj.utils.text import differing
from tests.support.fuzz import EXAMPLES
from tests.support.recording import Record

UNCHECKED = {"RUN_CHECKS": False}


@dataclass
class Product:
    sku: str
    price: int


@dataclass
class Review:
    sku: str
    number: int
    stars: int = 5


def counts(run):
    return run.added, run.changed, run.gone


def rows_of(record, run, **options):
    with record.reading() as db:
        return list(Rows(db, run, **options))


def difference(old, new):
    return sorted(
        ("added" if n not in old else "gone" if n not in new else "changed", n)
        for n in old.keys() | new.keys()
        if old.get(n) != new.get(n)
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_series_of_days_keys_and_bad_runs_is_told_back(tmp_path, seed):
    chance, record = random.Random(seed), Record(tmp_path, UNCHECKED, volatile_fields=["at"])
    prices, good = {0: 1}, []
    for _ in range(12):
        for number in chance.sample(range(1, 9), 3):
            prices[number] = chance.randrange(3)
        prices = {number: price for number, price in prices.items() if price}
        record.attributes["item_key"] = chance.choice(["id", "id", "sku", ("sku", "id")])
        items = [
            {"id": n, "sku": 8 - n, "price": price, "at": chance.random()}
            for n, price in prices.items()
        ]
        run = record.run(items, is_whole=chance.random() < 0.75)
        expected = difference(good[-1][1] if good else {}, prices)
        with record.reading() as db:
            told = sorted((change.change, change.row["id"]) for change in changes_in(db, run))
        assert told == [pair for pair in expected if run.result == "good" or pair[0] != "gone"]
        assert sum(counts(run)) == len(told)
        if run.result == "good":
            good.append((run, dict(prices)))
    history = rows_of(record, good[-1][0], history=True)
    for place, (run, prices) in enumerate(good):
        assert {row["id"]: row["price"] for row in rows_of(record, run)} == prices
        held = [row for row in history if row["first_run"] <= run.number <= row["last_run"]]
        assert sorted((row["id"], row["price"]) for row in held) == sorted(prices.items())
        with record.reading() as db:
            net = list(net_changes(db, [each for each, _ in good[place:]]))
        expected = difference(good[place - 1][1] if place else {}, good[-1][1])
        assert sorted((change.change, change.row["id"]) for change in net) == expected


SHOP = [{"id": n, "sku": f"s{n}", "price": n * 10} for n in range(1, 7)]


def renamed(rows, **names):
    return [{names.get(name, name): value for name, value in row.items()} for row in rows]


@pytest.mark.parametrize(
    ("old_key", "new_key", "names", "expected"),
    [
        ("id", "sku", {}, (0, 1, 0)),
        (None, "sku", {}, (0, 1, 0)),
        ("id", None, {}, (0, 1, 0)),
        ("id", "id", {"price": "cost"}, (0, 1, 0)),
        ("id", "number", {"id": "number"}, (0, 1, 0)),
        ("id", "code", {"sku": "code"}, (0, 1, 0)),
        (None, None, {"price": "cost"}, (0, 1, 0)),
        (None, None, {}, (1, 0, 1)),
    ],
)
def test_another_key_or_name_leaves_only_the_real_change(
    tmp_path, old_key, new_key, names, expected
):
    record = Record(tmp_path, item_key=old_key)
    record.run(SHOP)
    record.attributes["item_key"] = new_key
    today = renamed([SHOP[0] | {"price": 11}, *SHOP[1:]], **names)
    run = record.run(today)
    assert (run.result, counts(run), run.tables[""].renamed) == ("good", expected, names)
    assert sorted(rows_of(record, run), key=str) == today
    with record.reading() as db:
        fields = [change.fields for change in changes_in(db, run) if change.fields]
    assert fields == [{names.get("price", "price"): (10, 11)}] * expected[1]
    assert counts(record.run(today)) == (0, 0, 0)


def test_a_rows_history_reaches_back_past_its_new_key(tmp_path):
    record = Record(tmp_path, UNCHECKED, item_key="id")
    for record.attributes["item_key"], price in ("id", 1), ("id", 2), ("sku", 2), ("sku", 3):
        record.run([SHOP[0] | {"price": price}])
    with record.reading() as db:
        assert [change.row["price"] for _, change in history_of(db, 1, "s1")] == [1, 2, 3]


def test_earlier_versions_move_to_a_new_key_that_comes_with_a_new_name(tmp_path):
    record = Record(tmp_path, UNCHECKED, item_key="id")
    runs = [record.run([SHOP[0] | {"price": price}, *SHOP[1:3]]) for price in (1, 2)]
    record.attributes["item_key"] = "sku"
    runs.append(record.run(renamed([SHOP[0] | {"price": 3}, *SHOP[1:3]], price="cost")))
    history = rows_of(record, runs[-1], history=True)
    spans = [(row["cost"], row["first_run"], row["last_run"]) for row in history]
    assert spans == [(1, 1, 1), (2, 2, 2), (3, 3, 3), (20, 1, 3), (30, 1, 3)]
    with record.reading() as db:
        changes = [change.change for run in runs for change in changes_in(db, run, "s1")]
    assert changes == ["added", "changed", "changed"]


def test_rows_follow_their_class_into_its_table(tmp_path):
    record = Record(tmp_path, item_key="sku")
    items = [Product("a", 1), Product("b", 2), Review("a", 1)]
    record.run(map(vars, items[:2]))
    assert counts(record.run(items)) == (1, 0, 0)
    record.attributes["item_key"] = {Product: "sku", Review: ["sku", "number"]}
    run = record.run([*items, Review("a", 2)])
    assert (counts(run), run.tables["Review"].added) == ((1, 0, 0), 1)
    assert rows_of(record, run, table="Product") == [vars(item) for item in items[:2]]
    assert [row["table"] for row in rows_of(record, run)] == [*["Product"] * 2, *["Review"] * 2]


def test_windows_add_up_and_survive_another_key(tmp_path):
    record = Record(tmp_path, item_key="id", append_only=True)
    for window in SHOP[:4] * 9, [], SHOP[3:5]:
        assert record.run(window).result == "good"
    record.attributes["item_key"] = "sku"
    assert counts(record.run(SHOP[5:])) == (1, 0, 0)
    run = record.run([SHOP[0] | {"price": 9}])
    assert (counts(run), rows_of(record, run)[1:]) == ((0, 1, 0), SHOP[1:])


@pytest.mark.parametrize("key", ["sku", {Product: "sku", Review: "sku"}])
def test_classes_that_come_and_go_in_windows_stay_apart(tmp_path, key):
    record = Record(tmp_path, item_key=key, append_only=True)
    windows = [Product("a", 1), Product("b", 1)], [], [Review("b", 1)], [Product("c", 1)]
    for window in (*windows, [Review("a", 1)], [Product("a", 1)]):
        run = record.run(window)
    found = [(row["sku"], "price" in row) for row in rows_of(record, run)]
    assert sorted(found) == [("a", False), ("a", True), ("b", False), ("b", True), ("c", True)]


def test_a_key_that_is_renamed_between_windows_gives_no_row_twice(tmp_path):
    record = Record(tmp_path, item_key="id", append_only=True)
    record.run(SHOP[:2])
    record.attributes["item_key"] = "number"
    record.run(renamed(SHOP[2:3], id="number"))
    run = record.run(renamed(SHOP[:1], id="number"))
    assert (run.result, [row["sku"] for row in rows_of(record, run)]) == (
        "good",
        ["s1", "s2", "s3"],
    )


def test_a_history_stays_whole_across_a_new_table_and_a_new_name(tmp_path):
    record = Record(tmp_path, UNCHECKED, item_key="sku")
    for price in (1, 2):
        record.run([{"sku": "a", "cost": price}])
    record.attributes["item_key"] = {Product: "sku"}
    record.run([Product("a", 2)])
    run = record.run([Product("a", 3)])
    history = rows_of(record, run, table="Product", history=True)
    assert [(row["price"], row["first_run"]) for row in history] == [(1, 1), (2, 2), (3, 4)]


def test_versions_with_no_types_take_those_of_a_field_that_is_renamed(tmp_path):
    record = Record(tmp_path, UNCHECKED, item_key="id")
    first = record.run([{"id": 1, "price": Decimal(1)}])
    with runs_file.writing(tmp_path / "runs.sqlite") as db:
        db.execute("UPDATE rows SET types = NULL")  # As version 1 left them.
    for name in ("price", "cost"):
        last = record.run([{"id": 1, name: Decimal(2)}])
    assert rows_of(record, first) == [{"id": 1, "price": Decimal(1)}]
    assert [row["cost"] for row in rows_of(record, last, history=True)] == [Decimal(1), Decimal(2)]


def test_the_row_that_keeps_a_key_does_not_depend_on_the_order(tmp_path):
    rivals = [{"id": 1, "size": "S"}, {"id": 1, "size": "L"}, {"id": 1}, {"id": 1, "size": "S"}]
    kept = set()
    for number, items in enumerate(permutations(rivals)):
        run = (record := Record(tmp_path / str(number), item_key="id")).run(items)
        assert run.remarks[0].startswith("2 rows left out, for sharing a key")
        kept.add(json.dumps([rows_of(record, run), run.remarks]))
    assert len(kept) == 1 and "size" in kept.pop()


def test_pruning_keeps_the_current_rows_and_the_changes_of_the_runs_that_stay(tmp_path):
    record = Record(tmp_path, UNCHECKED, item_key="id")
    first = record.run(SHOP)
    for price in (1, 2, 3):
        last = record.run([SHOP[0] | {"price": price}, *SHOP[1:]])
    record.settings["RUN_HISTORY_SECS"] = 1e-9
    record.run(SHOP[:1], is_whole=False)
    record.run(SHOP[:1], is_whole=False)
    with record.reading() as db:
        assert [run.number for run in find_runs(db)] == [4, 6]
        assert [change.fields for change in changes_in(db, last)] == [{"price": (2, 3)}]
        assert db.execute("SELECT count(*) FROM rows").fetchone() == (8,)
    steady = rows_of(record, last, history=True)[-1]
    assert (steady["first_run"], steady["last_run"], steady["valid_to"]) == (1, 4, None)
    assert steady["valid_from"].timestamp() == pytest.approx(first.ended, abs=1e-3)


def random_value(chance, depth=0):
    simple = [None, "", " ", "é\\'\"", 0, 1.5, True, Decimal("1.10"), b"\xff\\'\"a", [], {}]
    simple += [date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC), time(4, 5), "2026-01-02"]
    kind = chance.randrange(3 + depth * 2)
    if kind == 0:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 1:
        return {name: random_value(chance, depth + 1) for name in chance.sample("abc", 2)}
    return chance.choice(simple)


@pytest.mark.fuzz
def test_rows_come_back_with_their_types_and_their_empty_fields(tmp_path):
    chance, record = random.Random(1), Record(tmp_path, item_key="id")
    items = [
        {"id": f"{n:07}", "z": random_value(chance), "a": random_value(chance)}
        for n in range(EXAMPLES)
    ]
    found = rows_of(record, record.run(items))
    assert found == items and list(found[0]) == ["id", "z", "a"]


def test_keys_of_several_fields_stay_apart():
    rows = [("a,b", "c"), ("a", "b,c"), ("a", None), (None, "a"), ('"a', 'b"'), ("a\r\n", "")]
    assert len({key_of({"x": x, "y": y}, ("x", "y")) for x, y in rows}) == len(rows)
    assert key_of({"x": "", "y": None}, ("x", "y")) is None
    assert key_of({"offer": Product("a", 1), "n": 0}, ("offer.sku", "n")) == "a,0"


def test_a_volatile_field_is_found_in_nested_items_and_lists():
    row = {"a": [{"at": 1, "b": {"at": 2, "c": 3}}, 7], "at": 4, "x.y": 5}
    assert without(row, ["a.at", "a.b.at", "x.y"]) == {"a": [{"b": {"c": 3}}, 7], "at": 4}


def test_long_values_are_shown_where_they_differ_and_json_is_valid():
    old, new = differing(*(f"{'x' * 500} costs {price} {'y' * 500}" for price in (10, 12)))
    assert "costs 10" in old and "costs 12" in new and len(old) < 110
    assert valid_json({"a": [float("nan"), (float("-inf"),)]}) == '{"a": [null, [null]]}'
