"""Each rule of the cache, through real crawls of a plain Scrapy project that has the add-on."""

import gzip
import os
import stat
import zlib
from pathlib import Path

import brotli
import pytest

from crawlproj.cache.storage.codec import zstd
from tests.support import stores
from tests.support.probe import Probe, expired
from tests.support.site import Reply, redirect

RFC = "scrapy.extensions.httpcache.RFC2616Policy"


def default_cache(probe):
    return f"sqlite:///{probe.project.cache_file}"


def with_etag(body):
    return lambda hit: Reply(
        body, 304 if hit.headers["If-None-Match"] == '"v1"' else 200, {"ETag": '"v1"'}
    )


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
    site.routes |= {f"/{code}": [Reply("no", code), "yes"] for code in (503, 429)}
    assert probe.bodies("/503", "/429", "/503", "/429") == ["yes"] * 4
    assert site.paths() == ["/503", "/503", "/429", "/429"]


def test_only_lasting_statuses_are_stored(probe, site):
    statuses = (500, 502, 599, 408, 429, 401, 403, 407, 206, 404, 410)
    site.routes |= {f"/{code}": Reply("no", code) for code in statuses}
    probe(*site.routes, RETRY_ENABLED=False)
    assert [info.status for info in stores.infos(default_cache(probe))] == [404, 410]


def test_an_unstored_answer_never_replaces_a_good_copy(probe, site):
    site.routes |= {f"/{code}": ["good", Reply("no", code)] for code in (503, 408, 429, 401, 403)}
    paths = list(site.routes)
    bodies = probe.bodies(*paths, *map(expired, paths), *paths, RETRY_ENABLED=False)
    assert bodies[5:] == ["good", "good", "good", "no", "no"] + ["good"] * 5


def test_a_ban_page_is_kept_out(probe, site):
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
    ("stored", "asking"), [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
)
def test_a_304_renews_an_expired_entry(probe, site, stored, asking):
    value = "Mon, 01 Jan 2024 00:00:00 GMT"
    site.routes["/"] = [Reply("page", headers={stored: value}), Reply("", 304, {"X-New": "yes"})]
    probe("/")
    stores.age_by(default_cache(probe), 1000)
    first, second = probe("/", "/", HTTPCACHE_EXPIRATION_SECS=500)
    assert [hit.headers[asking] for hit in site.log] == [None, value]
    assert (first["status"], first["body"], second["body"]) == (200, "page", "page")
    assert ["X-New", "yes"] in second["headers"]
    [info] = stores.infos(default_cache(probe))
    assert info.validated > info.stored + 999


def test_a_changed_page_replaces_the_expired_one(probe, site):
    site.routes["/"] = [Reply("old", headers={"ETag": '"1"'}), "new"]
    assert probe.bodies("/", expired("/"), "/") == ["old", "new", "new"]
    assert probe.stats["httpcache/invalidate"] == 1


def test_validators_do_not_follow_a_redirect(probe, site):
    site.routes |= {"/": [with_etag("old"), redirect("/moved")], "/moved": with_etag("new")}
    assert probe.bodies("/", expired("/")) == ["old", "new"]


def test_an_expired_copy_is_served_after_the_retries(probe, site):
    site.routes["/"] = ["good", Reply("down", 500)]
    _, stale = probe("/", expired("/"))
    assert (stale["body"], stale["flags"], len(site.log)) == ("good", ["cached", "stale"], 4)
    site.close()
    [stale] = probe(expired("/"))
    assert (stale["body"], stale["flags"]) == ("good", ["cached", "stale"])
    assert (probe.stats["httpcache/stale"], probe.stats["retry/count"]) == (1, 2)


def test_offline_serves_any_age_and_sends_nothing(probe, site):
    site.routes["/"] = "page"
    probe("/")
    stores.age_by(default_cache(probe), 1000)
    uncached = {"url": "/", "meta": {"dont_cache": True}}
    settings = {"HTTPCACHE_EXPIRATION_SECS": 1, "HTTPCACHE_RETENTION_SECS": 1}
    bodies = probe.bodies("/", "/new", uncached, HTTPCACHE_IGNORE_MISSING=True, **settings)
    assert [body[:10] for body in bodies] == ["page", "NotInCache", "NotInCache"]
    assert len(site.log) == len(stores.urls(default_cache(probe))) == 1


def test_expiry_by_pattern_and_by_meta(probe, site):
    site.routes |= {path: ["old", "new"] for path in ("/list", "/detail", "/other", "/list2")}
    probe(*site.routes)
    stores.age_by(default_cache(probe), 5000)
    bodies = probe.bodies(
        "/list",
        "/detail",
        "/other",
        {"url": "/list2", "meta": {"cache_expiration_secs": 0}},
        HTTPCACHE_EXPIRATION_SECS=100,
        HTTPCACHE_EXPIRATION_PATTERNS={"/list": 3600, "/detail": 0},
    )
    assert bodies == ["new", "old", "new", "old"]


def test_refresh_by_meta_and_for_a_whole_run(probe, site):
    site.routes["/"] = ["1", "2", "3", "4"]
    refresh, bypass = ({"url": "/", "meta": {key: True}} for key in ("cache_refresh", "dont_cache"))
    assert probe.bodies("/", refresh, "/", bypass, "/") == ["1", "2", "2", "3", "2"]
    assert probe.bodies("/", "/", HTTPCACHE_REFRESH=True) == ["4", "4"]
    assert (probe.bodies("/"), len(site.log)) == (["4"], 4)


def test_askers_never_share_a_page(probe, site):
    askers = [
        {},
        {"meta": {"cookiejar": 1}},
        {"meta": {"cookiejar": "1"}},
        {"meta": {"cache_identity": "ann"}},
        {"headers": {"Authorization": "Bearer a"}},
        {"headers": {"Authorization": "Bearer b"}},
        {"meta": {"http_user": "u", "http_pass": "p"}},
        {"cookies": {"user": "a"}},
        {"cookies": [{"name": "user", "value": "b"}]},
        {"headers": {"Cookie": "user=c"}, "meta": {"dont_merge_cookies": True}},
        {"headers": {"Cookie": "user=d"}, "meta": {"dont_merge_cookies": True}},
    ]
    expected = [str(number) for number in range(len(askers))]
    site.routes["/"] = expected.copy()
    steps = [{"url": "/", **asker} for asker in askers]
    assert probe.bodies(*steps) == probe.bodies(*steps) == expected
    assert len(site.log) == len(askers)


def test_explicit_cookies_keep_the_page_after_a_redirect_apart(probe, site):
    site.routes = {"/me": redirect("/home"), "/home": lambda hit: hit.headers["Cookie"]}
    for user in ("ann", "bob", "ann"):
        assert probe.bodies({"url": "/me", "cookies": {"user": user}}) == [f"user={user}"]
    assert len(site.log) == 4


@pytest.mark.parametrize(
    ("end", "meta"), [("CAPTCHA", {}), (Reply("no", 403), {}), ("junk", {"evict": True})]
)
def test_a_redirect_to_a_ban_is_not_replayed(probe, site, end, meta):
    site.routes = {"/": [redirect("/blocked"), "good"], "/blocked": end}
    steps = {"url": "/", "meta": meta}, "/"
    assert probe.bodies(*steps, HTTPCACHE_BAN_PATTERNS="CAPTCHA")[1] == "good"


def test_replayed_cookies_follow_each_other_as_they_did_live(probe, site):
    site.default = lambda hit: Reply(headers={"Vary": "Cookie", "Set-Cookie": f"step={hit.path}"})
    for _ in range(2):
        probe("/1", "/2", "/3", "/4")
    assert len(site.log) == 4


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


def test_a_vary_mismatch_is_a_miss(probe, site):
    vary = [("Vary", "Accept-Encoding"), ("Vary", "accept-language")]
    site.routes["/"] = lambda hit: Reply(hit.headers["Accept-Language"], headers=vary)
    english, german = ({"url": "/", "headers": {"Accept-Language": tag}} for tag in ("en", "de"))
    assert probe.bodies(english, english, german, german) == ["en", "en", "de", "de"]
    assert len(site.log) == 2


def test_the_live_cookie_wins_over_a_stored_one(probe, site):
    cookies = [("Set-Cookie", "session=old"), ("Set-Cookie", "theme=dark")]
    site.routes["/page"] = Reply(headers=cookies)
    site.routes["/login"] = Reply(headers={"Set-Cookie": "session=live"})
    site.routes["/who"] = lambda hit: hit.headers["Cookie"]
    probe("/page")
    _, page, who = probe("/login", "/page", "/who")
    assert sorted(who["body"].split("; ")) == ["session=live", "theme=dark"]
    assert [tuple(h) for h in page["headers"] if h[0] == "Set-Cookie"] == cookies


@pytest.mark.parametrize("way", ["/", "/via"])
def test_a_redirect_back_that_sets_a_cookie_reaches_the_page(probe, site, way):
    site.routes["/"] = lambda hit: (
        "in" if hit.headers["Cookie"] else redirect(way, Set_Cookie="a=1")
    )
    site.routes["/via"] = redirect("/")
    filtered = {"url": "/", "dont_filter": False}
    assert probe.bodies(filtered) == ["in"]
    asked = len(site.log)
    assert (probe.bodies(filtered), len(site.log)) == (["in"], asked)


@pytest.mark.parametrize("dont_filter", [False, True])
def test_an_endless_redirect_to_itself_is_repeated_once(probe, site, dont_filter):
    site.routes["/"] = redirect("/", Set_Cookie="a=1")
    [error] = probe.bodies({"url": "/", "dont_filter": dont_filter})
    assert ("max redirections" in error, len(site.log)) == (True, 2)


def test_secrets_are_not_stored_and_files_are_private(probe, site, tmp_path):
    site.routes["/login"] = Reply("welcome", headers={"Set-Cookie": "session=SECRET"})
    site.default = Reply("page", headers={"Vary": "Cookie, Authorization, X-Api-Key"})
    login = {"url": "/login", "method": "POST", "body": "password=SECRET"}
    secret = {
        "headers": {"Authorization": "SECRET", "X-Api-Key": "SECRET"},
        "cookies": {"a": "SECRET"},
    }
    steps = login, login, {"url": "/a", **secret}, {**login, "url": "/search"}
    folder = tmp_path / "caches"
    probe(*steps, HTTPCACHE_URL=f"file:///{folder}/files?compress=false")
    probe(*steps, HTTPCACHE_URL=f"sqlite:///{folder}/cache.db?compress=false")
    assert len(site.hits("/login")) == 4
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert stored.count(b'"url":"') == 4
    assert b"SECRET" not in stored
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("in_crawlproj", [False, True])
def test_identical_requests_at_once_are_one_download(make_project, site, in_crawlproj):
    probe = Probe(make_project(foreign=not in_crawlproj), site)
    site.routes["/"] = Reply("page", delay=0.3)
    assert probe.bodies(["/"] * 8, DOWNLOAD_DELAY=0.1) == ["page"] * 8
    assert site.paths() == ["/"]


def test_retention_and_the_size_cap_delete_only_when_set(probe, site, cache_url):
    site.default = lambda hit: os.urandom(5000)
    probe.project.settings["HTTPCACHE_URL"] = cache_url
    probe("/ancient")
    stores.age_by(cache_url, 1000)
    probe("/1", "/2", "/3")
    assert len(stores.urls(cache_url)) == 4
    probe("/3", HTTPCACHE_RETENTION_SECS=500)
    assert [Path(url).name for url in stores.urls(cache_url)] == ["1", "2", "3"]
    probe("/4", HTTPCACHE_MAX_BYTES=12_000)
    assert [Path(url).name for url in stores.urls(cache_url)] == ["3", "4"]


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


def test_cache_control_is_ignored_by_default(probe, site):
    site.routes["/"] = [Reply("1", headers={"Cache-Control": "no-store, max-age=0"}), "2"]
    assert probe.bodies("/", "/") == ["1", "1"]


def test_header_driven_caching_reads_every_cache_control_line(probe, site):
    def lines(*values):
        return [Reply("1", headers=[("Cache-Control", value) for value in values]), "2"]

    site.routes["/fresh"] = lines("max-age=1000", "public")
    site.routes["/secret"] = lines("no-store", "max-age=1000")
    site.routes["/check"] = lines("no-cache", "max-age=1000")
    site.routes["/etag"] = with_etag("1")
    steps = list(site.routes)
    assert probe.bodies(*steps, *steps, HTTPCACHE_POLICY=RFC)[4:] == ["1", "2", "2", "1"]
    assert [hit.status for hit in site.hits("/etag")] == [200, 304]


def test_header_driven_caching_keeps_our_rules(probe, site):
    lasting, gone = {"Cache-Control": "max-age=1000"}, Reply("down", 503)
    site.routes["/error"] = [Reply("down", 503, lasting), "up"]
    site.routes["/stale"] = [Reply("old", headers={"Cache-Control": "max-age=0"}), gone]
    site.routes["/strict"] = [Reply(headers={"Cache-Control": "max-age=0, must-revalidate"}), gone]
    steps = "/error", "/stale", "/stale", "/strict", "/strict"
    answers = probe(*steps, HTTPCACHE_POLICY=RFC)
    assert [answers[0]["body"], answers[2]["body"], answers[4]["status"]] == ["up", "old", 503]
    assert len(site.hits("/stale")) == 4


def test_a_users_policy_is_consulted(probe, site):
    probe.project.write(
        "local/policy.py",
        """
        from scrapy.extensions.httpcache import DummyPolicy

        class Mine(DummyPolicy):
            def should_cache_request(self, request):
                return "live" not in request.url

            def should_cache_response(self, response, request):
                return response.body != b"junk"

            def is_cached_response_fresh(self, cachedresponse, request):
                return cachedresponse.body != b"old"
        """,
    )
    site.routes |= {"/live": ["1", "2"], "/a": ["junk", "2"], "/b": ["old", "2"], "/c": ["1", "2"]}
    steps = list(site.routes)
    bodies = probe.bodies(*steps, *steps, expired("/c"), HTTPCACHE_POLICY="local.policy.Mine")
    assert bodies[4:] == ["2", "2", "2", "1", "2"]


def test_scrapys_own_settings_keep_their_meaning(probe, site):
    site.routes |= {"/": ["1", "2", "3"], "/404": Reply("no", 404)}
    assert probe.bodies("/", "/", HTTPCACHE_ENABLED=False) == ["1", "2"]
    probe("/", "/404", HTTPCACHE_IGNORE_HTTP_CODES="404", HTTPCACHE_DIR="elsewhere")
    cache = probe.project.folder / ".scrapy/elsewhere/cache.sqlite"
    assert stores.urls(f"sqlite:///{cache}") == [site.url + "/"]


def test_a_damaged_entry_is_a_counted_miss_and_is_replaced(probe, site, cache_url):
    site.routes["/"] = ["1", "2"]
    probe("/", HTTPCACHE_URL=cache_url)
    stores.damage(cache_url, "/")
    assert probe.bodies("/", "/", HTTPCACHE_URL=cache_url) == ["2", "2"]
    assert (probe.stats["httpcache/damaged"], probe.stats["httpcache/miss"]) == (1, 1)
