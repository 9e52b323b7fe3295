import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request, Spider
from scrapy.http import JsonRequest

from crawlproj.frontier import codec
from tests.support.fuzz import chances, damaged, seeded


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
    with pytest.raises(codec.Unencodable, match=r"meta\['item'\]\['tags'\] holds a set"):
        encode(Request("http://a.test/", meta={"item": {"tags": {1}}}))


@pytest.mark.parametrize(
    "fields",
    [{"_class": "os.system"}, {"callback": "__init__"}, {"callback": "name"}, {"version": 2}],
)
def test_queued_data_cannot_choose_what_runs(fields):
    with pytest.raises(codec.Undecodable):
        decode(json.dumps({"version": 1, "url": "http://a.test/"} | fields).encode())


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
