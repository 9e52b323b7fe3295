"""What is stored and what is reused, in a plain Scrapy project that has the add-on."""

import gzip
import os
import zlib

import brotli
import pytest

from crawlproj.cache.storage.codec import zstd
from tests.support import stores
from tests.support.probe import OFFLINE, Probe, default_cache, expired
from tests.support.site import Reply, redirect


def test_a_second_run_is_served_from_the_cache(probe, site):
    site.routes["/"] = ["first", "second"]
    assert probe.bodies("/") == ["first"]
    assert [probe.stats[f"httpcache/{name}"] for name in ("miss", "firsthand", "store")] == [1] * 3
    [answer] = probe("/")
    assert (answer["body"], answer["flags"], probe.stats["httpcache/hit"]) == (
        "first",
        ["cached"],
        1,
    )
    assert site.paths() == ["/"]


def test_retries_reach_the_server(probe, site):
    probe.declare_read_only()
    site.routes |= {f"/{code}": [Reply("no", code), "yes"] for code in (503, 429)}
    assert probe.bodies("/503", "/429", "/503", "/429") == ["yes"] * 4
    assert site.paths() == ["/503", "/503", "/429", "/429"]


def test_only_lasting_statuses_are_reused_and_all_are_replayed(probe, site):
    statuses = [500, 502, 599, 408, 429, 400, 401, 403, 407, 422, 202, 206, 404, 410]
    site.routes |= {f"/{code}": Reply("no", code) for code in statuses}
    for _ in range(2):
        site.log.clear()
        probe(*site.routes, RETRY_ENABLED=False)
    assert [hit.status for hit in site.log] == statuses[:-2]
    answers = probe(*site.routes, RETRY_ENABLED=False, HTTPCACHE_IGNORE_MISSING=True)
    assert [answer["status"] for answer in answers] == statuses


def test_a_replay_gives_a_failure_only_if_the_last_crawl_got_it(probe, site):
    site.routes["/"] = ["good", Reply("no", 403)]
    probe("/")
    assert probe.bodies(expired("/")) == probe.bodies("/", **OFFLINE) == ["no"]
    assert probe.bodies("/") == probe.bodies("/", **OFFLINE) == ["good"]


def test_a_ban_page_and_an_evicted_one_are_replayed(probe, site):
    site.routes = {"/ban": "CAPTCHA", "/junk": "junk"}
    probe.project.settings["HTTPCACHE_BAN_PATTERNS"] = "CAPTCHA"
    probe("/ban", {"url": "/junk", "meta": {"evict": True}})
    answers = [(a["body"], a["flags"]) for a in probe("/ban", "/junk", **OFFLINE)]
    assert answers == [("CAPTCHA", ["cached", "banned"]), ("junk", ["cached"])]


def test_an_unstored_answer_never_replaces_a_good_copy(probe, site):
    probe.declare_read_only()
    site.routes |= {f"/{code}": ["good", Reply("no", code)] for code in (503, 408, 429, 401, 403)}
    paths = list(site.routes)
    bodies = probe.bodies(*paths, *map(expired, paths), *paths, RETRY_ENABLED=False)
    assert bodies[5:] == ["good", "good", "good", "no", "no"] + ["good"] * 5


def test_a_ban_page_is_kept_out(probe, site):
    probe.declare_read_only()
    packed = Reply(gzip.compress(b"Solve this CAPTCHA"), headers={"Content-Encoding": "gzip"})
    site.routes["/"] = [packed, "good", packed]
    answers = probe("/", "/", expired("/"), "/", HTTPCACHE_BAN_PATTERNS="(?i)captcha")
    assert [answer["body"] for answer in answers] == ["Solve this CAPTCHA", "good", "good", "good"]
    assert [answer["flags"][-1:] for answer in answers] == [["banned"], [], ["stale"], ["cached"]]


def test_a_new_ban_pattern_applies_to_pages_that_are_already_stored(probe, site):
    site.routes["/"] = ["blocked", "good"]
    probe("/")
    assert probe.bodies("/", HTTPCACHE_BAN_PATTERNS="blocked") == ["good"]


def test_a_callback_evicts_its_page(probe, site, cache_url):
    probe.declare_read_only()
    site.routes["/"] = ["blocked", "good"]
    steps = {"url": "/", "meta": {"evict": True}}, "/", "/"
    assert probe.bodies(*steps, HTTPCACHE_URL=cache_url) == ["blocked", "good", "good"]
    assert len(site.log) == 2


PAGE = b"<html>" + os.urandom(3000).hex().encode() + b"</html>"


PACKED = {
    "gzip": gzip.compress(PAGE),
    "deflate": zlib.compress(PAGE),
    "br": brotli.compress(PAGE),
    "zstd": zstd.compress(PAGE),
}


def test_a_broken_body_is_never_stored_or_served(probe, site):
    site.routes["/cut"] = Reply(PAGE, cut=True)
    site.routes["/invalid"] = Reply(b"not gzip", headers={"Content-Encoding": "gzip"})
    for coding, packed in PACKED.items():
        site.routes[f"/{coding}"] = Reply(packed[:-20], headers={"Content-Encoding": coding})
    answers = probe(*site.routes, RETRY_GIVE_UP_LOG_LEVEL="INFO")
    assert [list(answer) for answer in answers] == [["error"]] * 6
    assert len(site.log) == 6 * 3
    assert stores.urls(default_cache(probe)) == []


def test_a_cut_body_that_the_user_accepts_is_not_stored(probe, site):
    site.routes["/"] = [Reply("0123456789", cut=True), "0123456789"]
    assert probe.bodies("/", "/", DOWNLOAD_FAIL_ON_DATALOSS=False) == ["01234", "0123456789"]


def test_bodies_are_stored_without_their_content_encoding(probe, site):
    for coding, packed in PACKED.items():
        site.routes[f"/{coding}"] = Reply(packed, headers={"Content-Encoding": coding})
    first, second = probe(*site.routes), probe(*site.routes)
    assert [answer["body"].encode() for answer in second] == [PAGE] * 4
    assert [answer | {"flags": []} for answer in second] == first
    assert {info.raw_size for info in stores.infos(default_cache(probe))} == {len(PAGE)}


def test_a_body_that_unpacks_past_the_limit_is_refused(probe, site):
    site.routes["/bomb"] = Reply(
        gzip.compress(bytes(50_000_000)), headers={"Content-Encoding": "gzip"}
    )
    site.routes["/large"] = "x" * 300_000
    probe("/large")
    errors = probe.bodies("/bomb", "/large", DOWNLOAD_MAXSIZE=200_000)
    assert ["DOWNLOAD_MAXSIZE" in error for error in errors] == [True, True]
    assert stores.urls(default_cache(probe)) == [site.url + "/large"]


@pytest.mark.parametrize(
    ("end", "meta"), [("CAPTCHA", {}), (Reply("no", 403), {}), ("junk", {"evict": True})]
)
def test_a_redirect_to_a_ban_is_not_replayed(probe, site, end, meta):
    site.routes = {"/": [redirect("/blocked"), "good"], "/blocked": end}
    steps = {"url": "/", "meta": meta}, "/"
    assert probe.bodies(*steps, HTTPCACHE_BAN_PATTERNS="CAPTCHA")[1] == "good"


def test_a_middleware_may_download_the_same_request_again(probe, site):
    probe.project.write(
        "local/again.py",
        """
        class Again:
            @classmethod
            def from_crawler(cls, crawler):
                cls.crawler = crawler
                return cls()

            async def process_response(self, request, response):
                if response.status != 401:
                    return response
                return await self.crawler.engine.download_async(request.copy())
        """,
    )
    site.routes["/"] = [Reply("no", 401), "yes"]
    assert probe.bodies("/", DOWNLOADER_MIDDLEWARES={"local.again.Again": 560}) == ["yes"]


def test_offline_neither_robots_txt_nor_evict_takes_a_page_away(probe, site):
    site.routes = {"/robots.txt": "User-agent: *\nDisallow: /", "/": "page"}
    probe("/robots.txt", "/")
    steps = {"url": "/", "meta": {"evict": True}}, "/"
    assert probe.bodies(*steps, ROBOTSTXT_OBEY=True, HTTPCACHE_IGNORE_MISSING=True) == ["page"] * 2


@pytest.mark.parametrize(("dont_filter", "requests"), [(False, 2), (True, 21)])
def test_an_endless_redirect_to_itself_is_an_error(probe, site, dont_filter, requests):
    site.routes["/"] = redirect("/", Set_Cookie="a=1")
    [error] = probe.bodies({"url": "/", "dont_filter": dont_filter})
    assert ("max redirections" in error, len(site.log)) == (True, requests)


@pytest.mark.parametrize("in_crawlproj", [False, True])
def test_identical_read_only_requests_at_once_are_one_download(make_project, site, in_crawlproj):
    probe = Probe(make_project(foreign=not in_crawlproj), site)
    probe.declare_read_only()
    site.routes["/"] = Reply("page", delay=0.3)
    assert probe.bodies(["/"] * 8, DOWNLOAD_DELAY=0.1) == ["page"] * 8
    assert site.paths() == ["/"]


def test_everything_about_a_response_survives(probe, site, cache_url):
    site.routes |= {
        "/post": lambda hit: hit.body,
        "/moved": redirect("/json", 301),
        "/json": Reply("{}", headers={"Content-Type": "application/json"}),
        "/xml": Reply("<a/>", headers={"Content-Type": "text/xml"}),
        "/text": Reply("hi", headers=[("Content-Type", "text/plain"), ("X-A", "1"), ("X-A", "2")]),
        "/png": Reply(bytes(range(256)), headers={"Content-Type": "image/png"}),
        "/empty": Reply(""),
    }
    posts = [{"url": "/post", "method": "POST", "body": body} for body in "ab"]
    steps = *posts, *list(site.routes)[1:], {"url": "/text", "method": "HEAD"}
    first = probe(*steps, HTTPCACHE_URL=cache_url)
    asked = len(site.log)
    assert probe(*steps, HTTPCACHE_URL=cache_url) == [a | {"flags": ["cached"]} for a in first]
    assert len(site.log) == asked
    assert [answer["body"] for answer in first[:2]] == ["a", "b"]
    assert len({answer["kind"] for answer in first}) == 5


def test_a_damaged_entry_is_a_counted_miss_and_is_replaced(probe, site, cache_url):
    probe.declare_read_only()
    site.routes["/"] = ["1", "2"]
    probe("/", HTTPCACHE_URL=cache_url)
    stores.damage(cache_url, "/")
    assert probe.bodies("/", "/", HTTPCACHE_URL=cache_url) == ["2", "2"]
    assert (probe.stats["httpcache/damaged"], probe.stats["httpcache/miss"]) == (1, 1)


def test_a_temporary_redirect_is_reused_only_with_its_good_target(probe, site):
    probe.declare_read_only()
    site.routes = {
        "/kept": redirect("/a"),
        "/failed": [redirect("/lapsed"), redirect("/a")],
        "/expired": [redirect("/b", 307), redirect("/a")],
        "/lapsed": Reply("no", 400),
        "/a": "a",
        "/b": "b",
    }
    assert probe.bodies("/kept", "/failed", "/expired") == ["a", "no", "b"]
    site.log.clear()
    short = {"HTTPCACHE_EXPIRATION_PATTERNS": {"/b": 1e-6}}
    assert probe.bodies("/kept", "/failed", "/expired", **short) == ["a"] * 3
    assert site.paths() == ["/failed", "/expired"]


def test_a_temporary_redirect_is_not_reused_if_its_target_varies_by_a_header(probe, site):
    probe.project.write(
        "local/rotate.py",
        """
        class Rotate:
            def __init__(self):
                self.agents = iter(open("agents").read())

            def process_request(self, request):
                request.headers["User-Agent"] = next(self.agents)
        """,
    )
    probe.project.settings["DOWNLOADER_MIDDLEWARES"] = {"local.rotate.Rotate": 450}
    for signature, agents in (("old", "aa"), ("new", "ab")):
        probe.project.write("agents", agents)
        target = Reply("file", headers={"Vary": "User-Agent"})
        site.routes = {"/file": redirect(f"/{signature}"), f"/{signature}": target}
        assert probe.bodies("/file") == ["file"]
