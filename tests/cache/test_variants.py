"""Requests for one URL that must, or must not, share a page."""

import json
import secrets
import time

import pytest

from crawlproj.cache import open_cache
from crawlproj.cache.finder import MOST_VARIANTS
from tests.support.probe import OFFLINE, Probe, default_cache
from tests.support.site import Reply, redirect

ROTATE = """
import secrets

class Rotate:
    def process_request(self, request):
        request.headers["X-Client"] = secrets.token_hex(4)
        request.headers["Accept-Language"] = secrets.token_hex(2)
        if exits := request.meta.get("exits"):
            request.meta["proxy"] = secrets.choice(exits)

class Language:
    def process_request(self, request):
        request.headers["Accept-Language"] = request.meta["language"]
"""


def counting(site):
    site.default = lambda hit: str(hit.number)


def test_the_spiders_own_headers_meta_and_proxy_each_get_a_page(probe, site, cache_url):
    counting(site)
    asks = [{}, *({"headers": {"X-Page": str(n)}} for n in range(MOST_VARIANTS + 2))]
    asks += [
        {"headers": {name: "x"}} for name in ("Accept", "Accept-Language", "X-Api-Key", "Range")
    ]
    asks += [{"meta": {"proxy": site.url.replace("//", f"//{land}:pw@")}} for land in ("de", "fr")]
    asks += [
        {"meta": {"playwright": True}},
        {"meta": {"splash": {"wait": 1}}},
        {"meta": {"splash": {}}},
    ]
    steps = [{"url": "/", **ask} for ask in asks]
    steps += [{"url": f"/#/{route}", "meta": {"playwright": True}} for route in "ab"]
    for settings in ({}, {}, OFFLINE):
        bodies = probe.bodies(*steps, HTTPCACHE_URL=cache_url, **settings)
        assert bodies == [str(n + 1) for n in range(len(steps))]


def test_default_headers_and_key_meta_are_the_projects_to_choose(probe, site):
    counting(site)
    german = {"DEFAULT_REQUEST_HEADERS": {"Accept-Language": "de"}}
    english = {"url": "/", "headers": {"Accept-Language": "en"}}
    assert probe.bodies("/") + probe.bodies("/", english, **german) == ["1", "2", "1"]
    steps = [{"url": "/", "meta": meta} for meta in ({"land": "de"}, {"playwright": True})]
    assert probe.bodies(*steps, HTTPCACHE_KEY_META="land") == ["3", "1"]


def test_what_middlewares_rotate_causes_no_miss_even_after_a_retry(probe, site, make_site):
    probe.declare_read_only()
    exits = [make_site(), make_site()]
    for server in (site, *exits):
        server.default = lambda hit: "page" if "/end" in hit.path else redirect("/end", 301)
    site.routes["/end"] = [Reply("", 500), "page"]
    probe.project.write("local/rotate.py", ROTATE)
    probe.project.settings["DOWNLOADER_MIDDLEWARES"] = {"local.rotate.Rotate": 350}
    for _ in range(3):
        noise = {
            n: secrets.token_hex(2) for n in ("Referer", "User-Agent", "X-Request-Id", "Sec-Ch-Ua")
        }
        via = {"url": "/via", "meta": {"exits": [each.url for each in exits]}}
        assert probe.bodies({"url": "/", "headers": noise}, via) == ["page"] * 2
    assert sum(len(server.log) for server in (site, *exits)) == 4


def test_vary_variants_are_kept_up_to_the_limit(probe, site):
    probe.declare_read_only()
    site.default = lambda hit: Reply(
        hit.headers["Accept-Language"], headers={"Vary": "Accept-Language"}
    )
    probe.project.write("local/rotate.py", ROTATE)
    probe.project.settings["DOWNLOADER_MIDDLEWARES"] = {"local.rotate.Language": 350}
    tags = [f"l{n}" for n in range(MOST_VARIANTS + 1)]
    steps = [{"url": "/", "meta": {"language": tag}} for tag in tags]
    assert probe.bodies(*steps, *steps[1:]) == tags + tags[1:]
    assert len(site.log) == len(tags)
    assert probe.project.run("cache", "stats", "--json").json["pages"] == MOST_VARIANTS


@pytest.mark.parametrize(
    "cookie", ["v={n}", "v=abc; Expires=Thu, 01 Jan 2004 00:00:00 GMT", "v={id}"]
)
def test_vary_cookie_passes_over_a_visitor_cookie(probe, site, cookie):
    def page(hit):
        value = cookie.format(n=hit.number, id=secrets.token_hex(8))
        return Reply(hit.path, headers={"Vary": "Cookie", "Set-Cookie": value})

    site.default, paths = page, ["/a", "/b", "/c"]
    probe(*paths)
    assert probe.bodies(*paths[::-1]) == probe.bodies(*paths[::-1], **OFFLINE) == paths[::-1]
    assert len(site.log) == 3


def test_vary_cookie_heeds_a_preference(probe, site):
    site.routes["/night"] = Reply(headers={"Set-Cookie": "theme=dark"})
    site.default = lambda hit: Reply(hit.headers["Cookie"] or "light", headers={"Vary": "Cookie"})
    for settings in ({}, {}, OFFLINE):
        assert probe.bodies("/", "/night", "/", **settings)[::2] == ["light", "theme=dark"]
    assert len(site.log) == 3


def test_ignored_parameters_leave_the_key_and_the_cache(probe, site, tmp_path):
    probe.declare_read_only()

    def ask(key):
        body = json.dumps({"q": "lamp", "auth": {"api_key": key}})
        return [
            f"/list?api_key={key}&_={time.time_ns()}",
            {"url": "/post", "method": "POST", "body": body},
            {"url": "/bearer", "headers": {"Authorization": f"Bearer {key}"}},
        ]

    def page(hit):
        return redirect(hit.path.replace("list", "end"), 301) if "list" in hit.path else hit.path

    site.default = page
    settings = {
        "HTTPCACHE_IGNORED_PARAMETERS": "api_key, _,authorization",
        "HTTPCACHE_URL": f"file:///{tmp_path}/pages?compress=false",
    }
    probe(*ask("SECRET-1"), **settings)
    listing, *_ = probe(*(steps := ask("SECRET-2")), **settings)
    assert len(site.log) == 4
    assert (
        site.url + listing["body"] == listing["url"] == site.url + steps[0].replace("list", "end")
    )
    files = [path for path in (tmp_path / "pages").rglob("*") if path.is_file()]
    assert b"SECRET" not in b"".join(path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("stored", "asked", "why", "name"),
    [
        ({"headers": {"X-Page": "1"}}, {"headers": {"X-Page": "2"}}, "header x-page", "x-page"),
        ({"meta": {"proxy": "{url}"}}, {}, "another proxy", "proxy"),
        ({"meta": {"cookiejar": 1}}, {"meta": {"cookiejar": 2}}, "another user", "cookiejar"),
        (
            {"headers": {"X-Api-Key": "a1b2c3d4e5"}},
            {"headers": {"X-Api-Key": "f6a7b8c9d0"}},
            "another user",
            "x-api-key",
        ),
    ],
)
def test_a_miss_offline_says_why_and_its_advice_works(probe, site, stored, asked, why, name):
    site.default = "page"
    probe({"url": "/", **json.loads(json.dumps(stored).replace("{url}", site.url))})
    other, never = probe.bodies({"url": "/", **asked}, "/new", **OFFLINE)
    assert why in other and f"Add {name} to HTTPCACHE_IGNORED_PARAMETERS" in other
    assert "never fetched" in never
    assert probe.bodies({"url": "/", **asked}, HTTPCACHE_IGNORED_PARAMETERS=name, **OFFLINE) == [
        "page"
    ]


def test_offline_a_one_off_header_finds_its_page_but_a_new_cursor_does_not(probe, site):
    site.default = "page"
    first, second = ({"url": "/", "headers": {"X-Mark": f"1700000000{n}"}} for n in range(2))
    probe(first)
    assert probe.bodies(second, **OFFLINE) == ["page"]
    assert "x-mark" in probe.bodies(first, second, **OFFLINE)[1]


def test_the_summary_says_what_could_not_be_reused(project, site):
    site.routes = {"/": "page", "/400": Reply("", 400)}
    probe = Probe(project, site)
    probe("/", "/400")
    probe({"url": "/", "headers": {"X-Page": "2"}}, "/400")
    assert "2 stored pages could not be reused:\n  1: stored for another header" in probe.result.err
    assert "  1: an error or a ban page" in probe.result.err


def test_commands_and_the_mapping_tell_variants_and_posts_apart(probe, site):
    site.default = lambda hit: f"{hit.headers['X-Page']} {hit.body.decode()}"
    form = {"method": "POST", "headers": {"Content-Type": "application/x-www-form-urlencoded"}}
    pages = [{"url": "/", "headers": {"X-Page": page}} for page in "12"]
    probe(*({"url": "/", "body": f"q={q}&r=1", **form} for q in "ab"), *pages)
    run, url = probe.project.run, site.url + "/"
    listed = run("cache", "ls", "--json").json
    assert len({row["variant"] for row in listed}) == 4
    [key] = [row["key"][-8:] for row in listed if row["variant"] == "x-page: 1"]
    assert f"{url}  [{key}] x-page: 1" in run("cache", "ls").out
    choices = {"1 ": ["--entry", key], "2 ": ["-H", "X-Page: 2"], "None q=a&r=1": ["-d", "r=1&q=a"]}
    for text, options in choices.items():
        assert run("cache", "show", url, "--json", *options).json["text"] == text
        assert run("cache", "explain", url, "--json", *options).json["action"] == "hit"
    assert (
        "another value of the header x-page" in run("cache", "explain", url, "-H", "X-Page: 3").out
    )
    assert run("cache", "show", url, "-d", "q=c").code == 1
    assert run("cache", "rm", "--method", "post", "--json").json == {"deleted": 2}
    with open_cache(default_cache(probe)) as cache:
        assert {page: response.text for page, response in cache.items()} == {url: "2 "}
        del cache[url]
        assert len(cache) == 0


def test_a_page_that_repeats_an_ignored_value_is_not_given_to_a_request_without_it(probe, site):
    site.default, ignoring = "summer-sale-2025 shoes", {"HTTPCACHE_IGNORED_PARAMETERS": "ref"}
    probe("/p?ref=summer-sale-2025", **ignoring)
    assert probe.bodies("/p", **ignoring) == [site.default]
