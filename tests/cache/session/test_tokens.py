"""Tokens that a page hands out, and that lapse."""

import hashlib
import json
import secrets
from urllib.parse import parse_qsl

import pytest

from tests.support import stores
from tests.support.sessions import HEAD, expired
from tests.support.site import Reply, redirect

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
