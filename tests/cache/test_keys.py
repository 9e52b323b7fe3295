import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.settings import Settings
from scrapy.utils.request import RequestFingerprinter

from crawlproj.cache.keys import Keys
from crawlproj.cache.keys.traits import AFTER
from tests.support.fuzz import chances, seeded

KEYS = Keys(RequestFingerprinter(), Settings({"HTTPCACHE_IGNORED_PARAMETERS": ["stamp"]}))
FORM = "application/x-www-form-urlencoded"


def key(body, kind="application/json"):
    request = Request("http://a.test/", method="POST", body=body, headers={"Content-Type": kind})
    return KEYS.address(request).ref.key


def multipart(pairs, edge):
    parts = [
        f'--{edge}\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in pairs
    ]
    return "".join(parts) + f"--{edge}--\r\n", f"multipart/form-data; boundary={edge}"


@seeded
@given(st.dictionaries(st.text("abc", min_size=1), st.text("xyz é&="), min_size=1), chances)
def test_order_boundary_and_ignored_fields_never_matter_but_values_do(fields, chance):
    def keys(pairs):
        pairs = [*pairs, ("stamp", str(chance.random()))]
        chance.shuffle(pairs)
        edge = chance.randbytes(8).hex()
        return (
            key(json.dumps(dict(pairs))),
            key(urlencode(pairs), FORM),
            key(*multipart(pairs, edge)),
        )

    assert keys(fields.items()) == keys(fields.items())
    changed = fields | {min(fields): fields[min(fields)] + "!"}
    assert not set(keys(fields.items())) & set(keys(changed.items()))


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        ("a=1&a=2", "a=2&a=1", FORM),
        ("a=%FF", "a=%FE", FORM),
        ("[1, 2]", "[2, 1]", "application/json"),
        ('{"a": 1}', '{"a": "1"}', "application/json"),
        ('{"a": 0.10000000000000000001}', '{"a": 0.1}', "application/json"),
        ('{"a": 1, "a": 2}', '{"a": 2}', "application/json"),
        ('{"a": []}', '{"a": {}}', "application/json"),
    ],
)
def test_what_may_carry_a_meaning_is_kept(one, other, kind):
    assert key(one, kind) != key(other, kind)


@seeded
@given(st.binary() | st.text('{}[]":,-\r\nb1 name=').map(str.encode))
def test_any_body_has_a_key(body):
    assert len({key(body, kind) for kind in (FORM, "multipart/form-data; boundary=b")}) in (1, 2)


def test_a_request_keeps_its_name_when_the_session_moves_on():
    request = Request("http://a.test/choose/oak")
    assert KEYS.address(request).name == KEYS.address(request, {AFTER: "a step"}).name
