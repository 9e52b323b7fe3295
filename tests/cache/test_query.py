"""The library under the command line."""

import asyncio

import pytest
from scrapy.settings import Settings

from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import open_catalog
from crawlproj.cache.query.explain import explain_page
from crawlproj.cache.query.filters import Filter, parse_status
from crawlproj.cache.query.history import difference
from crawlproj.cache.query.page import find_page
from crawlproj.cache.query.question import Question
from tests.support import stores


@pytest.fixture
def ask(cache_url):
    pages = [
        stores.entry(f"http://a.test/?n={n}&x=1", status=404 if n % 2 else 200) for n in range(10)
    ]
    stores.put(cache_url, *pages)

    async def run(question):
        settings = Settings({"HTTPCACHE_URL": cache_url, "HTTPCACHE_ENABLED": True})
        async with open_catalog(ProjectCache(settings)) as catalog:
            return await question(catalog)

    return lambda question: asyncio.run(run(question))


def test_paging_gives_each_chosen_page_once(ask):
    chosen = Filter(status=[parse_status("4xx")])
    parts = [ask(lambda c, at=at: c.listing(chosen, offset=at, limit=2)) for at in (0, 2, 4)]
    assert [(len(part.pages), part.has_more) for part in parts] == [
        (2, True),
        (2, True),
        (1, False),
    ]
    listed = sorted(info.url for part in parts for info in part.pages)
    assert listed == [f"http://a.test/?n={n}&x=1" for n in (1, 3, 5, 7, 9)]


def test_a_page_is_found_by_its_url_and_nothing_is_printed(ask, capsys):
    assert ask(lambda c: find_page(c, Question("http://a.test/?x=1&n=3"))).entry.status == 404
    assert ask(lambda c: find_page(c, Question("http://a.test/none"))) is None
    assert (
        ask(lambda c: explain_page(c, Question("http://a.test/?x=1&n=2"))).decision.action == "hit"
    )
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("cells", [30, 500], ids=["grows long", "long"])
def test_a_diff_of_the_source_shows_only_the_added_tag_of_a_long_line(cells):
    old, new = (
        stores.entry("http://a.test/", b"<p>a</p><p>b</p>\n" + b"<td>x</td>" * cells + more)
        for more in (b"", b"<td>y</td>")
    )
    changed = [line for line in difference(old, new, source=True) if line[0] in "+-"]
    assert changed == ["+<td>y</td>"]
