"""The session's pure decisions, as tables."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import HtmlResponse, JsonRequest, TextResponse

from crawlproj.cache.session import actions, graphql, places, tokens
from crawlproj.cache.session.actions import Ending
from crawlproj.utils.suffixes import cookie_site
from tests.support.fuzz import seeded

URL = "http://a.test/page"
COOKIE, SET = {"Cookie": "sid=a1b2c3d4"}, [("sid", "a1b2c3d4")]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def post(body="a=1", headers=None, url=URL, method="POST"):
    return Request(url, method=method, body=body, headers=FORM | (headers or {}))


def asks(query, **more):
    return JsonRequest(URL, data={"query": query, **more}, headers=COOKIE)


@pytest.mark.parametrize(
    ("request_", "ending", "kind"),
    [
        (Request(URL), Ending(), ""),
        (Request(URL, method="HEAD", headers=COOKIE), Ending(200, SET), ""),
        (Request("http://a.test/login"), Ending(200, SET), ""),
        (Request(f"{URL}?password=x"), Ending(), "action"),
        (post(), Ending(), ""),
        (post(url="http://a.test/login"), Ending(), ""),
        (post("keyword=lamp&author=ann"), Ending(), ""),
        (post(headers=COOKIE), Ending(), "session"),
        (post(), Ending(200, SET), "session"),
        (post(headers={"Authorization": "Token t"}), Ending(), "action"),
        (post(headers={"X-Api-Key": "k"}), Ending(), "action"),
        (post(headers={"Proxy-Authorization": "Basic x"}), Ending(), ""),
        (post("password=x"), Ending(), "action"),
        *((post(), Ending(status), "action") for status in (201, 204, 303, 403)),
        (post(headers=COOKIE), Ending(503), ""),
        *((post(method=name), Ending(), "action") for name in ("PUT", "DELETE", "OPTIONS")),
        (asks("{ books { id } }"), Ending(200, SET), ""),
        (asks("mutation { mark }"), Ending(), "session"),
        (Request(f"{URL}?query=mutation{{mark}}"), Ending(), "action"),
        (Request(f"{URL}/oak", headers=COOKIE), Ending(302, (), "/page"), "choice"),
        (Request(f"{URL}/oak"), Ending(302, (), "/page"), ""),
        (Request(f"{URL}/oak"), Ending(301, SET, "/page"), "hop"),
        (Request(f"{URL}/de"), Ending(200, [("lang", "de")]), "preference"),
    ],
)
def test_the_kind_of_step(request_, ending, kind):
    assert actions.kind_of(request_, ending) == kind


def test_a_declaration_wins_and_the_meta_key_over_a_pattern():
    def kind(request):
        read_only = actions.declared_read_only(request, [re.compile("/page$")])
        return actions.kind_of(request, Ending(200, SET), read_only=read_only)

    assert (kind(post()), kind(post(url=f"{URL}/2"))) == ("", "session")
    assert kind(Request(URL, meta={"cache_read_only": False})) == "session"


def test_a_logout_is_an_action_only_after_one():
    logout = Request("http://a.test/sign-out")
    assert [actions.is_action(logout, is_logged_in=each) for each in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("request_", "operation"),
    [
        (asks('query A($b: C = {d: 1}) @e { f(g: "mutation }") } # mutation {'), "query"),
        (asks("fragment F on mutation { a } query { ...F mutation }"), "query"),
        (asks('"""a { """ mutation { a }'), ""),
        (asks("query A { a } mutation B { b }"), "mutation"),
        (asks("query A { a } mutation B { b }", operationName="A"), "query"),
        (asks("subscription { a }"), "mutation"),
        (JsonRequest(URL, data=[{"query": "{ a }"}, {"query": "mutation { a }"}]), "mutation"),
        (JsonRequest(URL, data=[{"query": "{ a }"}, {"id": "stored"}]), ""),
        (JsonRequest(URL, data={"id": "stored", "variables": {"query": "{ a }"}}), ""),
        (post("{ a }", {"Content-Type": "application/graphql"}), "query"),
        (post("query=%7B+a+%7D"), "query"),
        *((asks(text), "") for text in ("query", "lamp {red}", '{"a": true}', "{ a", "", 1, {})),
    ],
)
def test_the_graphql_operation(request_, operation):
    assert graphql.operation_of(request_) == operation


@seeded
@given(st.text('{}()"#\\\n@ aquerymtion'))
def test_only_a_text_with_no_mutation_in_it_is_a_query(text):
    assert graphql.operation_of(asks(f"mutation {{ a }} {text}")) != "query"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (
            (Ending(302, SET, "/in?sid=a1b2c3"), b""),
            (Ending(302, [("sid", "x")], "/in?sid=d4e5f6"), b""),
            True,
        ),
        (
            (Ending(), b'{"token": "a", "ok": true}'),
            (Ending(), b'{"ok": true, "token": "b"}'),
            True,
        ),
        ((Ending(), b'{"ok": true}'), (Ending(), b'{"ok": false}'), False),
        ((Ending(302, (), "/in"), b""), (Ending(302, (), "/in?error=1"), b""), False),
        ((Ending(200, SET), b""), (Ending(), b""), False),
        ((Ending(), b""), (Ending(403), b""), False),
    ],
)
def test_endings_differ_by_their_outcome_and_not_by_ids(one, other, is_same):
    assert (actions.name_ending(*one) == actions.name_ending(*other)) == is_same


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        ('<input value="{}" type=hidden name=k><input name=j value="other">', "a1b2c3", "d4"),
        ('<meta name="csrf-token" content="{}">', "a1+b2/c3=", "x"),
        ('<script>go({{user: "ann", token: "{}"}})</script>', "a1b2c3", "d4e5f6"),
        ('<a href="/do?id=4&amp;n=zzzzzz">x</a><a href="/do?id=5&amp;n={}">x</a>', "a1b2c3", "d4"),
        ("<p>Key: <code id=key>{}</code>", "a1b2c3", "d4"),
        ("{}", "a1b2c3", "d4e5f6"),
    ],
)
def test_a_value_is_found_again_in_its_place(template, old, new):
    pages = [HtmlResponse(URL, body=template.format(value).encode()) for value in (old, new)]
    assert places.value_at(pages[1], places.place_of(pages[0], old)) == new


@seeded
@given(*[st.text("ab1+/=\\", min_size=6).map("t{}t".format)] * 2)
def test_a_token_in_json_is_read_back_and_written_into_any_part(old, new):
    pages = [TextResponse(URL, body=json.dumps({"token": each}).encode()) for each in (old, new)]
    place = places.place_of(pages[0], old)
    assert places.value_at(pages[0], place) == old
    request = JsonRequest(URL, data={"token": old})
    [value] = tokens.values_of(request)
    token = tokens.Token(*value, "label", False, list(place), [], "")
    assert json.loads(tokens.with_token(request, token, new).body) == {"token": new}


@pytest.mark.parametrize(
    "body",
    [
        "<input name=id value=a1b2c3><input name=id value=d4e5f6>",
        '<a href="/f?token=a1b2c3"></a><a href="/f?token=d4e5f6"></a>',
        '[{"token": "a1b2c3"}, {"token": "d4e5f6"}]',
        "xa1b2c3x",
    ],
)
def test_one_of_a_list_has_no_place(body):
    assert places.place_of(HtmlResponse(URL, body=body.encode()), "a1b2c3") is None


@pytest.mark.parametrize(
    ("url", "pattern", "other"),
    [
        ("http://a.test/p/12/stock", "/p/[^/]+/stock$", "http://a.test/p/7/stock"),
        ("http://a.test/find.php?q=1", r"/find\.php\?", "http://a.test/find.php?q=2"),
        ("http://u:secret@a.test/", r"a\.test/$", "http://a.test/"),
    ],
)
def test_the_pattern_to_paste(url, pattern, other):
    assert actions.pattern_for(url) == pattern and re.search(pattern, other)


def test_a_cookies_site_is_the_domain_under_the_public_suffix():
    hosts = ["www.shop.co.uk", "bank.co.uk", "a.github.io", "www.shop.test", "127.0.0.1", "box"]
    sites = ["shop.co.uk", "bank.co.uk", "a.github.io", "shop.test", "127.0.0.1", "box"]
    assert list(map(cookie_site, hosts)) == sites
