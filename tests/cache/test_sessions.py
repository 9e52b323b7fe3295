"""Logins, choices, polling and files. tests/differential mixes more of these at random."""

import os
import secrets
from dataclasses import replace
from urllib.parse import parse_qsl

import pytest

from crawlproj.cache.storage import Storage
from tests.support import stores
from tests.support.probe import OFFLINE
from tests.support.site import Reply, redirect

SPIDER = """
class Mine(scrapy.Spider):
    name, user, target, field = "mine", "ann", "/login", "password"

    async def start(self):
        yield scrapy.Request(self.site + "/form")

    def parse(self, response):
        yield {"form": True}
        body = f"name={self.user}&{self.field}=SECRET&k={response.css('input::attr(value)').get()}"
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        if self.user:
            yield response.follow(self.target, self.inside, method="POST", body=body, headers=kind)
        else:
            yield from self.inside(response)

    def inside(self, response):
        yield response.follow("/report", self.report)

    def report(self, response):
        yield {"report": response.text}
"""


@pytest.fixture
def crawl(foreign, site):
    tokens = set()

    def form(hit):
        tokens.add(token := secrets.token_hex(4))
        return f'<input name=k value="{token}">'

    def login(hit):
        sent = dict(parse_qsl(hit.body.decode()))
        if sent["k"] not in tokens:
            return Reply("expired", 403)
        tokens.remove(sent["k"])
        return Reply("ok", headers={"Set-Cookie": f"who={sent['name']}"})

    site.routes = {"/form": form, "/login": login, "/vote": login}
    site.routes["/report"] = lambda hit: hit.headers["Cookie"] or "nobody"
    foreign.spiders(SPIDER)

    def run(**options):
        site.log.clear()
        crawl.result = foreign.run("crawl", "mine", "-O", "items.jsonl", site=site.url, **options)
        return foreign.lines("items.jsonl")

    crawl = run
    return run


def items(user):
    return [{"form": True}, {"report": f"who={user}"}]


def test_each_run_logs_in_and_each_user_has_their_own_pages(crawl, site, cache_url):
    for user, is_new in (("ann", True), ("bob", True), ("ann", False)):
        assert crawl(user=user, HTTPCACHE_URL=cache_url) == items(user)
        assert site.paths() == ["/form", "/login", *["/report"] * is_new]
    assert crawl(HTTPCACHE_URL=cache_url, **OFFLINE) == items("ann")


def test_offline_a_users_page_is_not_given_to_a_run_without_the_login(crawl):
    crawl()
    assert crawl(user="", **OFFLINE) == [{"form": True}]
    assert crawl.result.stats["httpcache/ignore"] == 1


@pytest.mark.parametrize(
    ("options", "statuses"),
    [({}, [200, 200]), ({"target": "/vote", "field": "note"}, [403, 200, 200])],
    ids=["a login, before it is sent", "another form, once it is refused"],
)
def test_a_form_that_came_from_the_cache_is_fetched_again(crawl, site, foreign, options, statuses):
    async def forget_where_it_led(store):
        async for info in store.scan():
            if info.url.endswith("/form"):
                await Storage(store).write(
                    info.key, replace(await Storage(store).read(info.ref), no_reuse="")
                )

    crawl(**options)
    stores.with_store(f"sqlite:///{foreign.cache_file}", forget_where_it_led)
    assert crawl(**options) == items("ann")
    assert [hit.status for hit in site.log] == statuses
    assert crawl(**options, **OFFLINE) == items("ann")


def test_a_form_that_has_gone_meanwhile_is_an_error(crawl, site, foreign):
    crawl(user="")
    site.routes["/form"] = "closed"
    foreign.spiders(
        SPIDER.replace("if self.user:", "if response.css('input'):").replace(
            "yield from self.inside(response)", "pass"
        )
    )
    assert crawl() == [{"form": True}]
    assert "now leads to no POST" in crawl.result.err


def test_a_login_holds_for_later_requests_even_if_it_is_not_cached(probe, site):
    site.routes["/login"] = redirect("/", Set_Cookie="who=ann")
    site.routes["/"] = lambda hit: hit.headers["Cookie"] or "nobody"
    login = {"url": "/login", "method": "POST", "meta": {"dont_cache": True}}
    assert probe.bodies("/", login, "/") == ["nobody", "who=ann", "who=ann"]


def test_a_loop_of_two_pages_that_waits_for_a_change_ends(foreign, site):
    site.routes = {"/status": ["wait", "wait", "done"], "/pause": "zzz"}
    foreign.spiders(f"""
        class Mine(scrapy.Spider):
            name, start_urls = "mine", ["{site.url}/status"]

            def parse(self, response):
                if response.text == "done":
                    yield {{"done": True}}
                else:
                    other = "/pause" if response.text == "wait" else "/status"
                    yield response.follow(other, dont_filter=True)
    """)
    assert foreign.crawl("mine", CLOSESPIDER_PAGECOUNT=50).stats["item_scraped_count"] == 1


def test_a_link_to_the_page_itself_is_no_poll(foreign, site):
    site.default = "page"
    foreign.spiders(f"""
        class Mine(scrapy.Spider):
            name, start_urls = "mine", ["{site.url}/"]

            def parse(self, response):
                yield response.follow("/")
    """)
    foreign.crawl("mine")
    assert site.paths() == ["/"]


@pytest.mark.parametrize("old", ["file", "copy", "neither"])
def test_a_file_past_files_expires_is_asked_for(foreign, site, old):
    site.routes = {"/": "page", "/a.txt": ["old", "new"]}
    foreign.spiders(f"""
        class Mine(scrapy.Spider):
            name, start_urls = "mine", ["{site.url}/"]
            custom_settings = {{"ITEM_PIPELINES": {{"scrapy.pipelines.files.FilesPipeline": 1}}}}

            def parse(self, response):
                yield {{"file_urls": [response.urljoin("/a.txt")]}}
    """)
    foreign.crawl("mine", FILES_STORE="files")
    [file] = foreign.folder.glob("files/full/*")
    os.utime(file, (1, 1)) if old == "file" else file.unlink()
    if old == "copy":
        stores.age_by(f"sqlite:///{foreign.cache_file}", 91 * 86400)
    foreign.crawl("mine", FILES_STORE="files")
    assert file.read_text() == ("old" if old == "neither" else "new")


def test_a_live_browser_page_is_never_from_the_cache(probe, site):
    site.routes["/"] = ["1", "2"]
    live = {"url": "/", "meta": {"playwright": True, "playwright_include_page": True}}
    assert probe.bodies(live, live) + probe.bodies(live, **OFFLINE) == ["1", "2", "2"]
