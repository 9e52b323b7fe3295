"""Users and their cookies, in a plain Scrapy project that has the add-on."""

import stat

import pytest

from tests.support.site import Reply, redirect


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


def test_replayed_cookies_follow_each_other_as_they_did_live(probe, site):
    site.default = lambda hit: Reply(headers={"Vary": "Cookie", "Set-Cookie": f"step={hit.path}"})
    for _ in range(2):
        probe("/1", "/2", "/3", "/4")
    assert len(site.log) == 4


def test_a_vary_mismatch_is_a_miss(probe, site):
    probe.declare_read_only()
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
    site.routes["/page"] = Reply(headers=cookies[1:])  # It opens no session for one who has one.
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


def test_secrets_are_not_stored_and_files_are_private(probe, site, tmp_path):
    site.routes["/login?token=SECRET"] = Reply("welcome", headers={"Set-Cookie": "session=abc"})
    site.default = Reply("page", headers={"Vary": "Cookie, Authorization, X-Api-Key"})
    login = {"url": "/login?token=SECRET", "method": "POST", "body": "password=SECRET"}
    secret = {
        "headers": {"Authorization": "SECRET", "X-Api-Key": "SECRET"},
        "cookies": {"a": "SECRET"},
    }
    steps = login, login, {"url": "/a", **secret}, {**login, "url": "/search"}
    folder = tmp_path / "caches"
    probe(*steps, HTTPCACHE_URL=f"file:///{folder}/files?compress=false")
    probe(*steps, HTTPCACHE_URL=f"sqlite:///{folder}/cache.db?compress=false")
    assert len(site.hits("/login?token=SECRET")) == 4
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert stored.count(b'"url":"') >= 6
    assert b"SECRET" not in stored
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}
