"""Expiry, revalidation and retention, in a plain Scrapy project that has the add-on."""

import os
from pathlib import Path

import pytest

from tests.support import stores
from tests.support.probe import default_cache, expired
from tests.support.site import Reply, redirect, with_etag


@pytest.mark.parametrize(
    ("stored", "asking"), [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
)
def test_a_304_renews_an_expired_entry(probe, site, stored, asking):
    probe.declare_read_only()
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
    probe.declare_read_only()
    site.routes["/"] = [Reply("old", headers={"ETag": '"1"'}), "new"]
    assert probe.bodies("/", expired("/"), "/") == ["old", "new", "new"]
    assert probe.stats["httpcache/invalidate"] == 1


def test_validators_do_not_follow_a_redirect(probe, site):
    site.routes |= {"/": [with_etag("old"), redirect("/moved")], "/moved": with_etag("new")}
    assert probe.bodies("/", expired("/")) == ["old", "new"]


def test_an_expired_copy_is_served_after_the_retries(probe, site):
    probe.declare_read_only()
    site.routes["/"] = ["good", Reply("down", 500)]
    _, stale = probe("/", expired("/"))
    assert (stale["body"], stale["flags"], len(site.log)) == ("good", ["cached", "stale"], 4)
    site.stop()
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
    probe.declare_read_only()
    site.routes["/"] = ["1", "2", "3", "4"]
    refresh, bypass = ({"url": "/", "meta": {key: True}} for key in ("cache_refresh", "dont_cache"))
    assert probe.bodies("/", refresh, "/", bypass, "/") == ["1", "2", "2", "3", "2"]
    assert probe.bodies("/", "/", HTTPCACHE_REFRESH=True) == ["4", "4"]
    assert (probe.bodies("/"), len(site.log)) == (["4"], 4)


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


def test_a_304_leaves_the_headers_that_describe_the_body(probe, site):
    probe.declare_read_only()
    described = {"Content-Type": "text/html; charset=gbk", "Content-Language": "zh", "ETag": "1"}
    other = {"Content-Type": "text/plain", "Content-Language": "en"}
    site.routes["/"] = [Reply("囧".encode("gbk"), headers=described), Reply("", 304, other)]
    for answer in probe("/", expired("/"), "/"):
        assert dict(answer["headers"]).items() >= {*described.items()} - {("ETag", "1")}


def test_a_page_stored_while_the_clock_was_ahead_is_expired(probe, site):
    probe.declare_read_only()
    site.routes["/"] = ["old", "new"]
    probe("/")
    stores.age_by(default_cache(probe), -5000)
    assert probe.project.run("cache", "stats", "--json").json["expired"] == 1
    assert (probe.bodies("/", "/"), len(site.log)) == (["new", "new"], 2)


def test_a_requests_own_expiry_may_be_an_age(probe, site):
    site.routes["/"] = ["first", "second"]
    step = {"url": "/", "meta": {"cache_expiration_secs": "20h"}}
    assert probe.bodies(step) == probe.bodies(step, HTTPCACHE_EXPIRATION_SECS=1e-6) == ["first"]
