import json
import random
import sys
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from http import HTTPMethod
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Field, Item, Request, Spider
from scrapy.http import JsonRequest

from crawlproj.frontier import codec
from tests.support.fuzz import EXAMPLES, chances, damaged, mangled, seeded


class Example(Spider):
    name = "example"

    def page(self, response):
        return []


SPIDER = Example()
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
)
plain = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(scalars | st.just("$"), inner)
    ),
    max_leaves=8,
)


def encode(request):
    return codec.dumps(request.to_dict(spider=SPIDER))


def decode(data):
    return codec.to_request(codec.loads(data), SPIDER)


@seeded
@given(plain, st.binary(), st.sampled_from([Request, JsonRequest]))
def test_a_request_survives(value, body, cls):
    extras = {
        "meta": {"v": value},
        "cb_kwargs": {"v": value},
        "cookies": {"a": "b"},
        "priority": -3,
    }
    request = cls("http://a.test/", SPIDER.page, "POST", {"X": [body, b"2"]}, body, **extras)
    assert decode(encode(request)).to_dict(spider=SPIDER) == request.to_dict(spider=SPIDER)


def test_meta_that_is_not_plain_data_is_named():
    with pytest.raises(codec.Unencodable, match=r"meta\['item'\]\['tags'\] holds a object"):
        encode(Request("http://a.test/", meta={"item": {"tags": object()}}))


@pytest.mark.parametrize(
    "fields",
    [
        {"_class": "os.system"},
        {"callback": "__init__"},
        {"callback": "name"},
        {"version": 3},
        {"meta": {"$": "item", "of": "this:s", "value": []}},
        {"meta": {"$": "item", "of": "subprocess:Popen", "value": [["args", "x"]]}},
        {"meta": {"$": "enum", "of": "os:system", "value": "x"}},
    ],
)
def test_queued_data_cannot_choose_what_runs(fields):
    with pytest.raises(codec.Undecodable):
        decode(json.dumps({"version": 1, "url": "http://a.test/"} | fields).encode())
    assert "this" not in sys.modules


class Classic(Item):
    name = Field()


@dataclass(frozen=True)
class Data:
    inner: object


@attrs.define
class Attrs:
    price: object


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int


class Own(Request):
    pass


@pytest.mark.parametrize(
    "value",
    [
        Data([Classic(name="a"), Attrs(Decimal("1.50"))]),
        {Colour.RED: Point(1), "ids": {UUID(int=1)}, "more": frozenset("ab")},
        [date(2020, 1, 2), datetime(2020, 1, 2, 3, tzinfo=UTC), time(9, 30), timedelta(-1, 5, 7)],
        Counter("aab"),
        {HTTPMethod.GET: 1},
    ],
)
def test_items_dates_and_sets_survive(value):
    data = encode(Own("http://a.test/", cb_kwargs={"v": value}))
    request = decode(data)
    assert (request.cb_kwargs["v"], type(request.cb_kwargs["v"])) == (value, type(value))
    assert (type(request), json.loads(data)["version"]) == (Own, 2)


def test_a_zone_a_length_and_an_extra_attribute_survive():
    object.__setattr__(item := Data(1), "extra", 2)
    given = [datetime(2020, 1, 2, tzinfo=ZoneInfo("Europe/Berlin")), deque([1], 3), item]
    when, queue, item = decode(encode(Request("http://a.test/", meta={"v": given}))).meta["v"]
    assert (when.tzinfo.key, queue.maxlen, item.extra) == ("Europe/Berlin", 3, 2)


def test_a_local_class_is_named():
    with pytest.raises(codec.Unencodable, match="top level"):
        encode(Request("http://a.test/", meta={"v": type("Local", (Item,), {})()}))


@seeded
@given(chances, st.sampled_from(Request.attributes), plain)
def test_damage_gives_a_request_or_one_kind_of_error(chance, field, value):
    fields = Request("http://a.test/", SPIDER.page, meta={"b": b"x"}).to_dict(spider=SPIDER)
    for data in (damaged(codec.dumps(fields), chance), codec.dumps(fields | {field: value})):
        try:
            result = decode(data)
        except codec.Undecodable as error:
            result = error
        assert isinstance(result, Request | codec.Undecodable)


def any_value(chance, depth=3):
    leaves = [
        *(b"\xff", "$", 1.5, Decimal("1.50"), UUID(int=1), Colour.RED, frozenset("a"), {1}),
        *(date.min, time(9, 30), datetime.max, timedelta.min, Counter("aab")),
        datetime(2020, 10, 25, 2, 30, fold=chance.randrange(2), tzinfo=ZoneInfo("Europe/Berlin")),
    ]
    if not depth:
        return chance.choice(leaves)
    inner = any_value(chance, chance.randrange(depth))
    holders = [inner], (inner,), {"$": inner}, {Colour.RED: inner}, deque([inner], 2)
    return chance.choice([*holders, Point(inner), Data(inner), Attrs(inner), Classic(name=inner)])


@pytest.mark.fuzz
def test_nested_values_survive_and_mangled_ones_give_one_kind_of_error():
    chance = random.Random(1)
    for _ in range(EXAMPLES * 3):
        data = encode(Request("http://a.test/", meta={"v": (value := any_value(chance))}))
        assert repr(decode(data).meta["v"]) == repr(value)
        fields = json.loads(data)
        fields["meta"]["v"] = mangled(fields["meta"]["v"], chance)
        with suppress(codec.Undecodable):
            assert isinstance(decode(json.dumps(fields).encode()), Request)
