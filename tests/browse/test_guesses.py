"""What the screens infer: numbers in text, a selector's language, and like URLs."""

import re

import pytest

from crawlproj.browse.charts import number_in
from crawlproj.cache.query.selectors import language_of, like_pattern
from tests.support import stores


def test_an_amount_is_read_as_pages_write_it():
    amounts = {"$1,299.50": 1299.5, "1.299,50 €": 1299.5, "12,50 €": 12.5, "0,125": 0.125}
    amounts |= {"1 200 kr": 1200, "-3.5°": -3.5, "USD 7": 7, 4: 4, "$.99": None}
    assert {text: number_in(text) for text in amounts} == amounts
    others = ["2026-03-01", "1.2.3", "3 of 5", "", "in stock", True, None, [1], 10**400]
    assert set(map(number_in, [*others, float("nan")])) == {None}


def test_a_selectors_language_is_told_by_its_start():
    page = stores.entry("http://shop.test/")
    css = ["p::text", "a::attr(href)", ".price", "li:nth-child(2)", "[href='/@']", "h1::txt"]
    xpath = ["//p", ".//p", "(//p)[1]", "count(//p)", "descendant::p", "h1/text()"]
    assert [language_of(query, page) for query in css + xpath] == ["css"] * 6 + ["xpath"] * 6


@pytest.mark.parametrize(
    ("path", "alike", "unlike"),
    [
        ("/view/Peru-1", ["/view/Chad-2"], ["/index/2", "/view/a/b", "/view/a?edit=1"]),
        ("/2026/03/rain.html", ["/2025/12/snow.html"], ["/2025/12/snow.jpg", "/tag/a/b.html"]),
        ("/book/emma/index.html", ["/book/ulysses/index.html"], ["/book/index.html"]),
        ("/p/lamp/", ["/p/desk/"], ["/p/", "/c/desk/"]),
        ("/item.php?id=1&x=2", ["/item.php?x=1&id=7"], ["/list.php?id=1", "/item.php?idle=1"]),
        ("/", [], ["/about"]),
    ],
)
def test_like_urls(path, alike, unlike):
    pattern = re.compile(like_pattern(f"http://shop.test{path}"))
    matching = [p for p in (path, *alike, *unlike) if pattern.search(f"http://shop.test{p}")]
    assert matching == [path, *alike] and not pattern.search(f"http://shop.test.example{path}")
