"""Logins, choices, polling and files. tests/differential mixes more of these at random."""

import gzip
import json
import os
import secrets
import uuid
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
        return f'<form><input type=hidden name=k value="{token}"><input type=password>'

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


def test_offline_a_login_is_found_though_the_stored_form_has_another_logins_token(crawl):
    crawl(user="ann")
    crawl(user="bob")
    assert crawl(user="ann", **OFFLINE) == items("ann")
    assert crawl(user="bob", **OFFLINE) == items("bob")
    assert crawl(user="eve", **OFFLINE) == [{"form": True}]


def test_offline_a_users_page_is_not_given_to_a_run_without_the_login(crawl):
    crawl()
    assert crawl(user="", **OFFLINE) == [{"form": True}]
    assert crawl.result.stats["httpcache/ignore"] == 1


@pytest.mark.parametrize(
    ("options", "statuses"),
    [({}, [200, 200]), ({"target": "/vote", "field": "note"}, [200, 200])],
    ids=["a login", "another form"],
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
    for _ in range(2):
        foreign.crawl("mine")
    assert site.paths() == ["/", "/"]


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
    assert probe.bodies(live, live) == probe.bodies(live, live, **OFFLINE) == ["1", "2"]


CHAIN = """
    import json, time
    class Chain(scrapy.Spider):
        name = "chain"
        async def start(self):
            yield self.first()
"""


def four_ways(foreign, site, reset=lambda: None, **settings):
    """The items with no cache, which a cold, a warm and an offline crawl must all give."""
    results, paths = [], []
    for way in ({"HTTPCACHE_ENABLED": False}, {}, {}, OFFLINE):
        reset()
        site.log.clear()
        foreign.crawl("chain", site, "-O", "items.jsonl", **settings, **way)
        results.append(foreign.lines("items.jsonl"))
        paths.append(site.paths())
    assert results[1:] == results[:1] * 3
    return results[0], paths[2]


@pytest.mark.parametrize("switch", ["/set?c=%s", "/in/%s"])
def test_a_cookie_that_repeats_a_choice_keeps_the_pages_after_it_apart(foreign, site, switch):
    for code in ("EUR", "USD"):
        site.routes[switch % code] = Reply("", headers={"Set-Cookie": f"money={code}; Path=/"})
    site.routes["/price"] = lambda hit: hit.headers["Cookie"]
    foreign.spiders(f"""{CHAIN}
        def first(self, code="EUR"):
            return scrapy.Request(self.start_url + {switch!r} % code, self.chosen)
        def chosen(self, response):
            yield response.follow("/price", dont_filter=True)
        def parse(self, response):
            yield {{"price": response.text}}
            if "EUR" in response.text:
                yield self.first("USD")
    """)
    assert four_ways(foreign, site) == ([{"price": "money=EUR"}, {"price": "money=USD"}], [])


@pytest.mark.parametrize(
    ("crawled", "other", "replayed"),
    [
        ("USD save EUR", "EUR USD", "USD aside EUR"),
        ("USD save EUR", "USD", "USD aside EUR"),
        ("USD aside EUR", "USD save", "USD save EUR"),
    ],
)
def test_a_replay_that_races_otherwise_gets_the_copy_with_its_choices(
    foreign, site, crawled, other, replayed
):
    for code in ("EUR", "USD"):
        site.routes[f"/{code}"] = Reply("", headers={"Set-Cookie": f"money={code}; Path=/"})
    site.routes |= {"/save": "saved", "/price": lambda hit: hit.headers["Cookie"]}
    foreign.spiders("""
    class Route(scrapy.Spider):
        name = "route"
        async def start(self):
            for request in self.go(None, *self.route.split(), "price"):
                yield request
        def go(self, response, step=None, *rest):
            if step is None:
                yield {"price": response.text}
            elif step == "aside":  # The save loses its race, so nothing descends from it.
                yield self.ask("save", lambda response: None, priority=1)
                yield from self.go(response, *rest)
            else:
                yield self.ask(step, lambda response: self.go(response, *rest))
        def ask(self, step, callback, **options):
            method = "POST" if step == "save" else "GET"
            return scrapy.Request(f"{self.start_url}/{step}", callback, method=method, **options)
    """)
    for route, way in ((crawled, {}), (other, {}), (replayed, OFFLINE)):
        arguments = "-a", f"route={route}", "-O", "items.jsonl"
        foreign.crawl("route", site, *arguments, CONCURRENT_REQUESTS=1, **way)
        last_choice = "USD" if route == other else "EUR"
        assert foreign.lines("items.jsonl") == [{"price": f"money={last_choice}"}]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_access_token_is_fetched_on_each_run_and_its_pages_are_not(foreign, site, method):
    tokens = []

    def issue(hit):
        tokens.append(uuid.uuid4().hex)
        body = gzip.compress(json.dumps({"data": {"accessToken": tokens[-1]}}).encode())
        return Reply(body, headers={"Content-Type": "application/json", "Content-Encoding": "gzip"})

    site.routes["/enter"] = issue
    site.default = lambda hit: Reply(hit.path, 200 if tokens[-1] in str(hit.headers) else 401)
    foreign.spiders(f"""{CHAIN}
        def first(self):
            return scrapy.Request(self.start_url + "/enter", self.entered, {method!r})
        def entered(self, response):
            self.headers = {{"Authorization": "Bearer " + response.json()["data"]["accessToken"]}}
            yield response.follow("/1", headers=self.headers)
        def parse(self, response):
            yield {{"page": response.text}}
            yield response.follow("/2", headers=self.headers)
    """)
    assert four_ways(foreign, site) == ([{"page": "/1"}, {"page": "/2"}], ["/enter"])


def test_a_logout_ends_a_login(probe, site):
    site.routes["/login"] = Reply("in", headers={"Set-Cookie": "id=abcdef123456"})
    site.routes |= {"/me": ["member", "nobody"], "/logout": "out"}
    plan = {"url": "/login", "method": "POST", "body": "password=x"}, "/me", "/logout", "/me"
    for settings in ({}, {}, OFFLINE):
        assert probe.bodies(*plan, **settings) == ["in", "member", "out", "nobody"]


@pytest.mark.parametrize("ignored", ["", "_"])
def test_a_job_is_started_anew_and_polled_with_a_cache_buster(foreign, site, ignored):
    jobs = {}

    def start(hit):
        jobs[name := uuid.uuid4().hex] = ["wait", "wait", "done"]
        return json.dumps({"job_id": name})

    site.routes["/start"] = start
    site.default = lambda hit: jobs[hit.path[1:33]].pop(0)
    foreign.spiders(f"""{CHAIN}
        def first(self):
            return scrapy.Request(self.start_url + "/start", self.started, "POST")
        def started(self, response):
            self.job, self.polls = response.json()["job_id"], 0
            return self.parse(None)
        def parse(self, response):
            self.polls += 1
            if response and response.text == "done" or self.polls > 9:
                return {{"state": response.text}}
            return scrapy.Request(f"{{self.start_url}}/{{self.job}}?_={{self.polls}}")
    """)
    items, _ = four_ways(foreign, site, jobs.clear, HTTPCACHE_IGNORED_PARAMETERS=ignored)
    assert items == [{"state": "done"}]


@pytest.mark.parametrize("order", ["row, again", "again, row"])
def test_one_url_that_gives_batch_after_batch_loses_none(foreign, site, order):
    foreign.spiders(f"""{CHAIN}
        def first(self):
            return scrapy.Request(self.start_url + "/next", dont_filter=True)
        def parse(self, response):
            row, again = {{"batch": response.text}}, self.first()
            return [{order}] if response.text != "end" else []
    """)
    batches = ["a", "b", "b", "c"]
    items, _ = four_ways(foreign, site, lambda: site.routes.update({"/next": [*batches, "end"]}))
    assert [item["batch"] for item in items] == batches
