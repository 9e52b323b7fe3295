"""Dropping repeated links early changes nothing but the time."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.project import wait_until
from tests.support.site import Reply, links

PATHS = ["/", *(f"/{n}" for n in range(7))]
COUNTERS = {
    "parse": """
    def parse(self, response):
        output = list(super().parse(response))
        print("links", sum(isinstance(value, scrapy.Request) for value in output))
        yield from output
    """,
    "another callback": """
    def request(self, url):
        return scrapy.Request(url, self.count)

    def count(self, response):
        output = list(self.parse(response))
        print("links", sum(isinstance(value, scrapy.Request) for value in output))
        yield from output
    """,
    "a middleware": """
    class Counter:
        async def process_spider_output(self, response, result):
            output = [value async for value in result]
            print("links", sum(isinstance(value, scrapy.Request) for value in output))
            for value in output:
                yield value

    custom_settings = {"SPIDER_MIDDLEWARES": {Counter: 500}}
    """,
}


@pytest.fixture
def mesh(site):
    site.routes = dict.fromkeys(PATHS, links(*PATHS))
    return site


def test_the_stats_and_the_record_count_every_link(project, mesh):
    result = project.crawl("site", mesh)
    assert sorted(mesh.paths()) == PATHS
    assert result.stats["dupefilter/filtered"] == 8 * 8 - 7
    assert result.stats["request_depth_max"] == 2  # As if every request had been built.
    with closing(sqlite3.connect(project.folder / "output/runs.sqlite")) as db:
        assert db.execute("SELECT links FROM pages WHERE items").fetchall() == [(8,)] * 8


@pytest.mark.parametrize("counter", COUNTERS.values(), ids=COUNTERS)
def test_the_users_own_code_sees_every_link(project, mesh, counter):
    project.spiders(
        f"from crawlproj.spiders.site import SiteSpider\nclass Mine(SiteSpider):\n"
        f"    name = 'mine'\n{counter}"
    )
    assert project.crawl("mine", mesh).out.splitlines() == ["links 8"] * 8


def test_a_link_that_was_too_deep_is_followed_from_a_nearer_page(project, site):
    site.routes = {"/": links("/slow", "/a"), "/a": links("/b"), "/b": links("/end"), "/end": ""}
    site.routes["/slow"] = lambda hit: (
        wait_until(lambda: site.hits("/b")) and Reply(links("/end"), delay=0.3)
    )
    project.crawl("site", site, DEPTH_LIMIT=2)
    assert "/end" in site.paths()
