"""The five sentences of docs/sessions.md, in whole crawls."""

import hashlib
import itertools
import json
import secrets
import textwrap
from urllib.parse import parse_qsl

import pytest

from tests.support import stores
from tests.support.reparsing import items
from tests.support.site import Reply, links, redirect

HEAD = """
import hashlib
from scrapy.linkextractors import LinkExtractor

def post(response, path, callback, body="", **more):
    kind = {"Content-Type": "application/x-www-form-urlencoded"} | more.pop("headers", {})
    return response.follow(path, callback, method="POST", body=body, headers=kind, **more)

class Mine(%s):
    name, first = "mine", "/"

    async def start(self):
        yield scrapy.Request(self.start_url + self.first, dont_filter=True)
"""


def expired(pattern):
    return {"HTTPCACHE_EXPIRATION_PATTERNS": {pattern: 1e-6}}


@pytest.fixture
def crawl(project, site):
    """Gives the items of a crawl, and checks that its replay gives the same."""
    site.routes["/robots.txt"] = ""

    def run(*arguments, **settings):
        site.log.clear()
        crawled = items(project, "crawl", "mine", *arguments, start_url=site.url, **settings)
        run.said, asked = project.last.err, len(site.log)
        if "HTTPCACHE_ENABLED" not in settings:
            assert items(project, "reparse", "mine") == crawled and len(site.log) == asked
        return crawled

    def spider(body, base="scrapy.Spider"):
        project.spiders(HEAD % base + textwrap.indent(textwrap.dedent(body), "    "))

    run.spider = spider
    return run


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


WAYS = {
    "a header": 'post(response, "/do", self.done, headers={"X-Csrf-Token": self.token})',
    "a link": 'response.follow(f"/do?id={n}&_nonce={self.token}", self.done)',
    "a named field": 'post(response, "/do", self.done, f"id={n}&form_token={self.token}")',
    "any field": 'post(response, "/do", self.done, f"id={n}&k={self.token}")',
    "a hash of it": 'post(response, "/do", self.done, f"id={n}&k={self.hashed()}")',
}


@pytest.mark.parametrize("way", WAYS)
def test_a_lapsed_token_is_renewed_and_no_item_comes_twice(crawl, site, way):
    token = [""]

    def form(hit):
        token[0] = secrets.token_hex(6)
        return f'<input name=k value="{token[0]}">'

    def do(hit):
        sent = f"{hit.path} {hit.headers} {hit.body}"
        is_valid = token[0] in sent or hashlib.sha256(token[0].encode()).hexdigest() in sent
        return Reply("done", 200 if is_valid else 403)

    site.routes["/"], site.default = form, do
    source = """
        def parse(self, response):
            yield {"form": True}
            self.token = response.css("input::attr(value)").get()
            for n in range(%d):
                yield %s.replace(dont_filter=True)
        def hashed(self):
            return hashlib.sha256(self.token.encode()).hexdigest()
        def done(self, response):
            yield {"text": response.text}
    """
    crawl.spider(source % (0, WAYS[way]))
    crawl()
    token[0] = "lapsed"
    crawl.spider(source % (1 if way == "a hash of it" else 3, WAYS[way]))
    rows = crawl("--accept")
    assert rows == [{"form": True}, *[{"text": "done"}] * (1 if way == "a hash of it" else 3)]
    assert site.paths().count("/") == 1
    assert (403 in [hit.status for hit in site.log]) == (way == "a hash of it")


def test_a_form_with_a_token_leaves_one_entry(crawl, project, site):
    site.routes["/"] = lambda hit: Reply(
        f'<input name=nonce value="{secrets.token_hex(6)}">', headers={"Set-Cookie": "a=1"}
    )
    site.routes |= {"/save": redirect("/saved", 303), "/saved": "saved"}
    crawl.spider("""
        def parse(self, response):
            nonce = response.css("input::attr(value)").get()
            yield post(response, "/save", lambda page: {"text": page.text}, f"nonce={nonce}")
    """)
    assert [crawl() for _ in range(3)] == [[{"text": "saved"}]] * 3
    assert (site.paths(), len(stores.urls(f"sqlite:///{project.cache_file}"))) == (
        ["/", "/save"],
        4,
    )


def test_a_products_only_id_is_no_token(crawl, site):
    site.routes["/"] = [f'<input type=hidden name=item value="{n}">' for n in ("a1b2c3", "d4e5f6")]
    site.routes["/price"] = lambda hit: dict(parse_qsl(hit.body.decode()))["item"]
    crawl.spider("""
        def parse(self, response):
            item = response.css("input::attr(value)").get()
            yield post(response, "/price", lambda page: {"of": page.text}, f"item={item}")
    """)
    assert [crawl(**expired("/$")) for _ in range(2)] == [[{"of": "a1b2c3"}], [{"of": "d4e5f6"}]]


def test_a_logins_token_in_a_url_stands_for_the_login(crawl, site):
    token = [""]

    def login(hit):
        token[0] = secrets.token_hex(12)
        return json.dumps({"access": token[0]})

    def page(hit):
        more = {"next": f"/2?access_token={token[0]}"} if hit.path.startswith("/1") else {}
        return Reply(json.dumps({"page": hit.path[1]} | more), 200 if token[0] in hit.path else 401)

    site.routes |= {"/": "", "/in": login}
    site.default = page
    crawl.spider("""
        def parse(self, response):
            yield post(response, "/in", self.inside, "password=x")
        def inside(self, response):
            yield response.follow("/1?access_token=" + response.json()["access"], self.page)
        def page(self, response):
            yield {"page": response.json()["page"]}
            if "next" in response.json():
                yield response.follow(response.json()["next"], self.page)
    """)
    first = crawl()
    assert (crawl(), site.paths()) == (first, ["/in"])
    assert crawl(**expired("/2")) == first == [{"page": "1"}, {"page": "2"}]


GUEST = """
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {__name__ + ".Adder": 543}}
    def parse(self, response):
        self.token = response.json()["value"]
        yield self.ask(response, "/list", self.listed)
    def listed(self, response):
        yield {"listed": response.text}
        yield from (self.ask(response, f"/item/{n}", self.item) for n in range(4))
    def item(self, response):
        yield {"url": response.url.partition("?")[0], "text": response.text}
    def ask(self, response, path, callback):
        return response.follow(path + %s, callback)
"""
ADDER = """
class Adder:
    @classmethod
    def from_crawler(cls, crawler):
        cls.crawler = crawler
        return cls()
    def process_request(self, request):
        if "?" not in request.url and (token := getattr(self.crawler.spider, "token", "")):
            request.headers["X-Guest-Token"] = token
"""


def guest_site(project, site, query, refusal):
    """A site that knows one guest at a time. Returns the function that makes it forget."""
    known = {}

    def greet(hit):
        known["value"] = secrets.token_hex(12)
        return json.dumps(known)

    def answer(hit):
        is_known = known["value"] in f"{hit.path} {hit.headers}"
        return "welcome" if is_known else Reply("who?", refusal)

    site.routes["/"], site.default = greet, answer
    project.spiders(HEAD % "scrapy.Spider" + GUEST % query + ADDER)
    return lambda: known.update(value="forgotten")


@pytest.mark.parametrize(
    ("query", "refusal"),
    [("''", 200), ("'?sessionId=' + self.token", 200), ("'?s=' + self.token", 401)],
    ids=["added by a middleware", "a session's id", "refused on two levels"],
)
def test_a_guests_lapsed_token_costs_no_row(crawl, project, site, query, refusal):
    forget = guest_site(project, site, query, refusal)
    first = crawl()
    forget()
    assert crawl(**expired("/item/[13]")) == first and len(first) == 5


def test_a_page_is_downloaded_once_for_all_the_links_that_it_renews(crawl, project, site):
    forget = guest_site(project, site, "'?s=' + self.token", 401)
    first = crawl()
    forget()
    site.log.clear()
    assert crawl(CONCURRENT_REQUESTS=2, DOWNLOAD_DELAY=0.05, **expired("/item/[13]")) == first
    assert [hit.path for hit in site.log].count("/") == 1


def test_a_paused_crawl_with_only_the_addon_renews_its_tokens(foreign, site):
    forget = guest_site(foreign, site, "'?token=' + self.token", 200)
    foreign.crawl("mine", site)
    forget()
    job = expired("/item/") | {"JOBDIR": "job", "CONCURRENT_REQUESTS": 1}
    foreign.crawl("mine", site, "-o", "all.jsonl", CLOSESPIDER_ITEMCOUNT=1, **job)
    assert len(foreign.lines("all.jsonl")) < 5
    foreign.crawl("mine", site, "-o", "all.jsonl", **job)
    texts = {row["url"]: row["text"] for row in foreign.lines("all.jsonl") if "url" in row}
    assert list(texts.values()) == ["welcome"] * 4
    assert not (foreign.folder / "job/cache-pages.json").exists()
