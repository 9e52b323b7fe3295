import re
from dataclasses import replace

import pytest

from crawlproj.cache.entry import Entry
from crawlproj.cache.policy import Rules, decide

DAY = 86400


def stored(path="/", **fields):
    url = "http://a.test" + path
    return Entry(url=url, response_url=url, stored=0, validated=0, **fields)


TAGGED = stored(headers=[("Etag", '"1"')])


@pytest.mark.parametrize(
    ("rules", "entry", "options", "action", "rule"),
    [
        (Rules(), None, {}, "miss", "not stored"),
        (Rules(), stored(), {}, "hit", "EXPIRATION_SECS"),
        (Rules(expiration=2 * DAY), stored(), {}, "hit", "EXPIRATION_SECS"),
        (Rules(expiration=DAY), stored(), {}, "miss", "EXPIRATION_SECS"),
        (Rules(expiration=DAY), TAGGED, {}, "revalidate", "EXPIRATION_SECS"),
        (Rules(expiration=DAY), TAGGED, {"expiration": 0}, "hit", "cache_expiration_secs"),
        (Rules(patterns=((re.compile("a"), 1), (re.compile(""), 0))), stored(), {}, "miss", "'a'"),
        (Rules(), stored("/robots.txt"), {"expiration": 0}, "miss", "24-hour"),
        (Rules(), stored("/?see=/robots.txt"), {}, "hit", "EXPIRATION_SECS"),
        (Rules(retention=DAY), TAGGED, {}, "miss", "RETENTION"),
        (Rules(retention=1, expiration=1, offline=True), stored(), {}, "hit", "IGNORE_MISSING"),
        (Rules(refresh=True), TAGGED, {"refresh_since": 1}, "miss", "HTTPCACHE_REFRESH"),
        (Rules(), stored(vary={"*": ""}), {}, "miss", "Vary: *"),
        (Rules(), stored(status=400), {}, "miss", "error"),
        (Rules(), stored(no_reuse="login"), {}, "miss", "login"),
        (Rules(offline=True), stored(no_reuse="login"), {"again": True}, "hit", "IGNORE_MISSING"),
        (Rules(), TAGGED, {"again": True}, "miss", "asked for again"),
        (Rules(expiration=DAY), TAGGED, {"wants_live_page": True}, "miss", "browser"),
        (Rules(), replace(TAGGED, validated=3 * DAY), {}, "revalidate", "future"),
        (Rules(), replace(TAGGED, validated=2 * DAY + 1), {"refresh_since": 1}, "miss", "refresh"),
    ],
)
def test_decisions(rules, entry, options, action, rule):
    decision = decide(rules, entry, now=2 * DAY, **options)
    assert decision.action == action
    assert rule in decision.rule
