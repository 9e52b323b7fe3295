"""The five sentences of docs/sessions.md, in whole crawls."""

import itertools
import secrets

import pytest

from tests.support.sessions import expired
from tests.support.site import Reply, links, redirect


def test_each_repeat_has_its_own_answer_and_the_next_crawl_gets_them_all(crawl, site):
    numbers = itertools.count()
    site.routes["/random"] = lambda hit: redirect(f"/page/{next(numbers) // 2}")
    site.default = lambda hit: f"{hit.path} {hit.number}"
    crawl.spider("""
        def parse(self, response):
            for _ in range(4):
                yield response.follow("/random", self.page, dont_filter=True)
        def page(self, response):
            yield {"text": response.text}
    """)
    first = crawl(CONCURRENT_REQUESTS=1)
    assert (len({row["text"] for row in first}), len(site.paths())) == (4, 9)
    assert (crawl(), site.paths()) == (first, [])


def test_a_site_that_renews_a_cookie_is_downloaded_once_from_any_start(crawl, site):
    site.default = lambda hit: Reply(
        links("/", *(f"/{n}" for n in range(6))) + secrets.token_hex(4),
        headers={"Set-Cookie": f"seen={secrets.token_hex(8)}; Path=/"},
    )
    crawl.spider(
        """
        rules = [scrapy.spiders.Rule(LinkExtractor(), "page", follow=True)]
        def page(self, response):
            yield {"url": response.url}
        """,
        "scrapy.spiders.CrawlSpider",
    )
    first = crawl()
    for options in ({}, {"DEPTH_PRIORITY": 1}, {"first": "/3"}):
        assert (crawl(**options), site.paths()) == (first, [])


def test_an_action_is_sent_again_until_the_suggested_pattern_is_declared(crawl, site):
    site.routes["/"] = Reply(links("/p/1", "/p/2"), headers={"Set-Cookie": "sid=a1b2c3d4"})
    site.default = lambda hit: hit.path
    crawl.spider("""
        def parse(self, response):
            for link in response.css("a::attr(href)").getall():
                yield post(response, link + "/stock", self.stock)
        def stock(self, response):
            yield {"text": response.text}
    """)
    first = crawl()
    assert "sent again" not in crawl.said
    assert (crawl(), len(site.paths())) == (first, 3)
    assert "2 POSTs were sent again" in crawl.said
    assert "HTTPCACHE_READ_ONLY_PATTERNS = ['/p/[^/]+/stock$']" in crawl.said
    for _ in range(2):
        assert crawl(HTTPCACHE_READ_ONLY_PATTERNS="/p/[^/]+/stock$") == first
    assert site.paths() == []


def test_pages_are_apart_by_how_a_login_ended(crawl, site):
    site.routes["/in"] = [Reply('{"ok": true}'), Reply('{"ok": false}'), Reply('{"ok": true}')]
    site.routes |= {"/": "", "/me": ["member", "nobody"]}
    crawl.spider("""
        def parse(self, response):
            yield post(response, "/in", self.inside, "password=x")
        def inside(self, response):
            yield response.follow("/me", lambda page: {"me": page.text})
    """)
    assert [crawl()[0]["me"] for _ in range(3)] == ["member", "nobody", "member"]


def test_pages_are_apart_by_earlier_actions_of_their_jar_that_are_not_above_them(probe, site):
    store = [""]
    site.routes["/pick"] = lambda hit: Reply(
        store.append(hit.body) or "", 200, {"Set-Cookie": "a=1"}
    )
    site.routes["/prices"] = lambda hit: store[-1]
    for names in (["oslo"], ["oslo", "bergen"], ["bergen"], ["oslo", "bergen", "oslo"], ["oslo"]):
        picks = [{"url": "/pick", "method": "POST", "body": name} for name in names]
        assert probe.bodies(*picks, "/prices")[-1] == names[-1]


@pytest.fixture
def tracker(crawl, site):
    """A search opens a session, from which "next" comes. Each crawl finds the old ones gone."""
    sessions = set()

    def search(hit):
        assert not hit.headers["Cookie"]
        sessions.clear()
        sessions.add(cookie := f"sid={secrets.token_hex(8)}")
        return Reply(links("/list"), headers={"Set-Cookie": f"{cookie}; Path=/"})

    def ticket(hit):
        following = int(hit.path[3:]) + (2 if hit.headers["Cookie"] in sessions else 1)
        return links(f"/t/{following}") if following < 12 else ""

    site.routes |= {"/": search, "/list": links("/t/1")}
    site.default = ticket
    crawl.spider("""
        def parse(self, response):
            yield {"url": response.url}
            yield from response.follow_all(css="a")
    """)
    first = crawl()
    sessions.clear()
    return first


def test_the_stored_pages_above_a_download_are_downloaded_first_once_each(crawl, site, tracker):
    assert crawl(**expired("/t/[5-9]")) == tracker
    assert site.paths() == ["/", "/list", *(f"/t/{n}" for n in (1, 3, 5, 7, 9))]
    assert (crawl(), site.paths()) == (tracker, [])


@pytest.mark.parametrize("way", ["workers", "a pause"])
def test_another_process_catches_up_too(project, site, tracker, request, way):
    project.settings |= expired("/t/[5-9]")
    if way == "workers":
        url = request.getfixturevalue("redis").url()
        project.crawl("mine", site, "--workers", 2, REDIS_URL=url)
    else:
        project.crawl("mine", site, JOBDIR="job", CLOSESPIDER_PAGECOUNT=3)
        project.crawl("mine", site, JOBDIR="job")
    assert set(project.column("url", "mine.csv")) == {row["url"] for row in tracker}


def test_a_download_fails_if_the_page_that_opens_its_session_does(crawl, project, site, tracker):
    site.routes["/"] = Reply("", 500)
    assert (
        crawl(**expired("/t/5")) == tracker and "1 page served from an expired copy" in crawl.said
    )
    project.run("cache", "rm", f"{site.url}/t/5")
    assert "its session needs" in project.crawl("mine", site, code=1).err
    assert "/t/5" not in site.paths()
