"""HTTPCACHE_INCREMENTAL: every row, and few downloads."""

import json
import time
from datetime import UTC, datetime

import pytest

from benchmarks.incremental import simulate
from crawlproj.cache.estimate import DAY, Evidence, expiry
from crawlproj.practice.server import PracticeServer
from tests.support import stores
from tests.support.probe import default_cache
from tests.support.site import links, redirect, sitemap, with_etag

SPIDER = """
class Mapped(scrapy.spiders.SitemapSpider):
    name, sitemap_urls = "mapped", ["{url}/index.xml"]

    def parse(self, response):
        yield {{"text": response.text}}
"""


@pytest.fixture
def crawl(foreign, site):
    foreign.spiders(SPIDER.format(url=site.url))
    site.routes["/index.xml"] = with_etag(
        sitemap({f"{site.url}/s.xml": "2001-01-01"}, "sitemapindex")
    )

    def run(lastmods, **settings):
        site.routes["/s.xml"] = sitemap({site.url + path: when for path, when in lastmods.items()})
        site.log.clear()
        foreign.crawl("mapped", None, "-O", "a.jsonl", HTTPCACHE_INCREMENTAL=True, **settings)
        assert site.paths()[:2] == ["/index.xml", "/s.xml"]
        return sorted(site.paths()[2:]), sorted(row["text"] for row in foreign.lines("a.jsonl"))

    return run


def test_a_newer_lastmod_expires_a_page_and_an_older_one_keeps_none(
    crawl, site, foreign, cache_url
):
    foreign.settings["HTTPCACHE_URL"], old = (
        cache_url,
        dict.fromkeys(["/a", "/b", "/to"], "2001-01-01"),
    )
    site.routes |= {"/a": ["a1", "a2"], "/b": "b", "/to": redirect("/c", 301), "/c": ["c1", "c2"]}
    crawl(old)
    assert crawl(old) == ([], ["a1", "b", "c1"]) and site.log[0].status == 304
    news = old | dict.fromkeys(["/a", "/to"], datetime.now(UTC).isoformat())
    assert crawl(news) == (["/a", "/c", "/to"], ["a2", "b", "c2"])
    assert crawl(news)[0] == []
    assert len(crawl(news, HTTPCACHE_EXPIRATION_SECS=0.001)[0]) == 4


def test_a_sitemap_that_always_says_now_costs_one_refresh(crawl, site):
    site.default = "page"
    for _ in range(3):
        assert crawl(dict.fromkeys(["/a", "/b"], datetime.now(UTC).isoformat()))[0] == ["/a", "/b"]
    assert [crawl({"/a": "2999-01-01", "/b": "soon"})[0] for _ in range(2)] == [
        ["/a", "/b"],
        ["/b"],
    ]


def test_todays_date_counts_on_every_run(crawl, site):
    site.routes["/a"] = ["1", "2", "3"]
    assert [crawl({"/a": datetime.now(UTC).date()})[1] for _ in range(3)] == [["1"], ["2"], ["3"]]


def test_a_sitemap_that_failed_or_names_another_host(project, site):
    project.settings["HTTPCACHE_INCREMENTAL"] = True
    index = sitemap({f"{site.url}/s.xml": None}, "sitemapindex")
    site.routes = {"/i": index, "/a": ["<title>1</title>", "<title>2</title>"]}
    project.crawl("site", f"{site.url}/i", code=1)
    for title in "12":
        site.routes["/s.xml"] = sitemap({"http://old.test/a": datetime.now(UTC).isoformat()})
        project.crawl("site", f"{site.url}/i")
        assert title in project.column("title", "site.csv")


def test_an_announced_sitemap_is_read_again_after_a_bad_day(project, site):
    project.settings["HTTPCACHE_INCREMENTAL"] = True
    robots = f"\ufeffSitemap: {site.url}/map".encode()
    site.routes = {"/robots.txt": robots, "/": links("/a"), "/map": "<p>Back soon"}
    site.routes["/a"] = ["<title>1</title>", "<title>2</title>"]
    assert "it is no sitemap" in project.crawl("site", site).err
    site.routes["/map"] = sitemap({f"{site.url}/a": datetime.now(UTC).isoformat()})
    project.crawl("site", site)
    assert "2" in project.column("title", "site.csv")


def test_a_days_move_of_the_practice_site(project, tmp_path):
    log, port, project.settings["HTTPCACHE_INCREMENTAL"] = tmp_path / "log", 0, True
    for day, changed in ((1, None), (2, 7), (2, 0)):
        with PracticeServer(port, day=day, log=log) as server:
            port, said = server.port, project.crawl("countries", server.url).err
        hits = [json.loads(line) for line in log.read_text().splitlines()]
        if changed is not None:
            assert [hit["path"] for hit in hits[:2]] == ["/sitemap.xml", "/"]
            assert [hit["status"] for hit in hits[2:]] == [200] * changed
            assert ("1 added, 3 changed, 1 gone" in said) == bool(changed)
    assert len(project.rows()) == 252


@pytest.mark.parametrize(
    ("body", "settings", "action"),
    [
        ("<p>same<script>{}</script>", {}, "hit"),
        ("<p>{}", {}, "miss"),
        ("<p>{}", {"HTTPCACHE_EXPIRATION_PATTERNS": {"/a": "9d"}}, "hit"),
        ("<p>same<script>{}</script>", {"HTTPCACHE_EXPIRATION_SECS": "1d"}, "miss"),
    ],
)
def test_a_pages_expiry_is_learned_from_what_a_reader_sees(probe, site, body, settings, action):
    url, site.default = f"{site.url}/a", "new"
    versions = (stores.entry(url, body.format(n).encode(), age=n * DAY) for n in range(40, 1, -1))
    stores.put(default_cache(probe), *versions)
    probe.project.settings |= {"HTTPCACHE_INCREMENTAL": True, **settings}
    explained = probe.project.run("cache", "explain", url, "--json").json
    assert explained["action"] == action and ("estimate" in explained) == (not settings)
    if not settings:
        assert len(explained["estimate"]["changes"]) == (38 if action == "miss" else 0)
    for _ in range(2):
        probe({"url": "/a", "meta": {"is_start_request": False}})
        assert len(site.log) == (action == "miss")


def test_the_rule():
    now = time.time()

    def days(watched, *ago):
        return expiry(Evidence(now - watched * DAY, now, [now - n * DAY for n in ago])) / DAY

    assert 0.8 < days(0) < 1 and days(1) < days(30) < days(700) < 9
    assert days(300, 1, 2, 3) < days(300, 201, 202, 203) < days(300)
    assert days(300, *range(300)) == pytest.approx(0.45, abs=0.01)
    current, downloads = simulate([[], list(range(729))], expiry)
    assert current == 1 and downloads < 0.6
