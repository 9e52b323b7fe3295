import json
import random

import pytest
from scrapy import Request
from scrapy.http import Response

from crawlproj.utils.crawl_state import CrawlState
from crawlproj.utils.jars import Jars
from tests.support.fuzz import EXAMPLES

URLS = "http://a.test/", "https://www.a.test/x/y", "http://localhost:81/x", "http://[::1]/"
PAIRS = b"a=1", b"a=", b"a", b"=1", b'b="x y"', b"\xff=\xe2\x82\xac", b"c=" + b"9" * 50
ATTRIBUTES = (
    *(b"Path=/x", b"Path=", b"Domain=a.test", b"Domain=.www.a.test", b"Port=81", b"Secure"),
    *(b"Max-Age=0", b"Max-Age=999", b"Max-Age=" + b"9" * 30, b"Expires=soon", b"Version=1"),
    *(b"Expires=Thu, 01 Jan 1970 00:00:00 GMT", b"HttpOnly", b"Comment=\xff", b"Discard"),
)


def sent(jar, url):
    jar.add_cookie_header(request := Request(url))
    return sorted((request.headers.get("Cookie") or b"").split(b"; "))


@pytest.mark.fuzz
def test_a_saved_jar_sends_the_cookies_that_the_first_one_would():
    chance = random.Random(1)
    for _ in range(EXAMPLES):
        state, restored, key = CrawlState(), CrawlState(), chance.choice([None, 1, ("a", 2)])
        state.send = lambda key, value: None
        jar = Jars(state, lambda place: None)[key]
        for url in chance.choices(URLS, k=4):
            line = b"; ".join([chance.choice(PAIRS), *chance.sample(ATTRIBUTES, 2)])
            jar.extract_cookies(Response(url, headers={"Set-Cookie": line}), Request(url))
        for name, value in json.loads(json.dumps(state.values)).items():
            restored.receive(name, value)
        copy = Jars(restored, lambda place: None)[key]
        assert [sent(copy, url) for url in URLS] == [sent(jar, url) for url in URLS]
