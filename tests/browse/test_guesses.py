"""What the screens infer: numbers in text, a selector's language, and like URLs."""

import re

import pytest

from crawlproj.cache.query.selectors import language_of, like_pattern
from crawlproj.run.tables.amounts import readings
from crawlproj.run.tables.choosing import RowQuery
from tests.support import stores


@pytest.mark.parametrize(
    ("values", "ways"),
    [
        (["$1,299.50", "$5"], [[1299.5, 5]]),
        (["1.299,50 €", "999 €", "1.299 €"], [[1299.5, 999, 1299]]),
        (["12,50 €", "0,125 €"], [[12.5, 0.125]]),
        (["1 200 kr", "1\u00a0200\u202f000 kr", "1'200 kr"], [[1200, 1200000, 1200]]),
        (["−5 °C", "-3.5 °C", "+2°C"], [[-5, -3.5, 2]]),
        (["-$5", "$-6", "$7"], [[-5, -6, 7]]),
        (["12,34,567", "84,000", 4], [[1234567, 84000, 4]]),
        (["999 €", "1.299 €"], [[999, 1.299], [999, 1299]]),
        (["900K", "1.2M"], []),
        (["5 €", "5 $"], []),
        (["1.5", "1,5"], []),
    ],
)
def test_amounts_are_read_together(values, ways):
    assert readings(values) == ways


def test_amounts_sort_as_numbers_beside_words_and_blanks():
    values = dict(enumerate(["", "100 €", "on request", "9 €", "1.200 €", None]))
    assert RowQuery().in_order(values) == [3, 1, 4, 2, 0, 5]


def test_what_is_no_amount():
    others = ["2026-03-01", "1.2.3", "3 of 5", "", "in stock", "$.99", "(5)", "5-", "--5", "1e5"]
    others += ["1/2", "SKU-5", "1 2", True, None, [1], 10**400, float("nan"), float("inf")]
    assert [value for value in others if readings([value])] == []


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
