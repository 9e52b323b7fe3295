"""HTTPCACHE_POLICY and Scrapy's own settings, in a plain Scrapy project that has the add-on."""

import pytest

from tests.support import stores
from tests.support.probe import OFFLINE, expired
from tests.support.site import Reply, with_etag

RFC = "scrapy.extensions.httpcache.RFC2616Policy"


def test_cache_control_is_ignored_by_default(probe, site):
    probe.declare_read_only()
    site.routes["/"] = [Reply("1", headers={"Cache-Control": "no-store, max-age=0"}), "2"]
    assert probe.bodies("/", "/") == ["1", "1"]


def test_header_driven_caching_reads_every_cache_control_line(probe, site):
    probe.declare_read_only()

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
    probe.declare_read_only()
    lasting, gone = {"Cache-Control": "max-age=1000"}, Reply("down", 503)
    site.routes["/error"] = [Reply("down", 503, lasting), "up"]
    site.routes["/stale"] = [Reply("old", headers={"Cache-Control": "max-age=0"}), gone]
    site.routes["/strict"] = [Reply(headers={"Cache-Control": "max-age=0, must-revalidate"}), gone]
    steps = "/error", "/stale", "/stale", "/strict", "/strict"
    answers = probe(*steps, HTTPCACHE_POLICY=RFC)
    assert [answers[0]["body"], answers[2]["body"], answers[4]["status"]] == ["up", "old", 503]
    assert len(site.hits("/stale")) == 4


def test_a_users_policy_is_consulted(probe, site):
    probe.declare_read_only()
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


def test_header_driven_caching_follows_the_rfc_where_scrapy_does_not(probe, site):
    probe.declare_read_only()

    def twice(*headers):
        return [Reply("1", headers=list(headers)), "2"]

    hour = ("Cache-Control", "max-age=3600")
    site.routes = {
        "/age": twice(hour, ("Age", "7200, 0")),
        "/ages": twice(hour, ("Age", "7200"), ("Age", "0")),
        "/utc": twice(("Expires", "Thu, 18 Aug 2095 02:01:18 UTC")),
        "/short": twice(("Expires", "Thu, 18 Aug 2095 2:01:18 GMT")),
        "/valid": twice(("Expires", "Thu, 18 Aug 2095 02:01:18 GMT")),
        "/check": [
            Reply("1", headers={"Cache-Control": "no-cache", "ETag": "1"}),
            Reply("no", 503),
        ],
    }
    steps = list(site.routes)
    assert probe.bodies(*steps, *steps, HTTPCACHE_POLICY=RFC)[6:] == [*"22221", "no"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_header_driven_caching_forgets_a_page_that_was_changed(probe, site, method):
    probe.declare_read_only()
    lasting = {"Cache-Control": "max-age=3600"}
    site.routes["/"] = [
        Reply("old", headers=lasting),
        Reply("", 409),
        "ok",
        Reply("new", headers=lasting),
    ]
    change = {"url": "/", "method": method}
    assert probe.bodies("/", change, "/", change, "/", HTTPCACHE_POLICY=RFC)[::2] == [
        "old",
        "old",
        "new",
    ]


def test_header_driven_caching_replays_all_but_no_store(probe, site):
    site.routes = {"/plain": "page", "/secret": Reply("x", headers={"Cache-Control": "no-store"})}
    probe(*site.routes, HTTPCACHE_POLICY=RFC)
    bodies = probe.bodies(*site.routes, HTTPCACHE_POLICY=RFC, **OFFLINE)
    assert [body[:10] for body in bodies] == ["page", "NotInCache"]
