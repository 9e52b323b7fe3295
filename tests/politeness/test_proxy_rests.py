"""Which proxy is next, on a clock that the test moves."""

import pytest
from scrapy import Request
from scrapy.http import Response

from crawlproj.politeness.proxies import ProxyMiddleware
from tests.support.pacing import URL

BAD, GOOD = "http://bad.test", "http://good.test"


@pytest.fixture
def pace(pacing):
    return pacing(PROXIES=[BAD, GOOD])


@pytest.fixture
def ask(pace):
    """Sends a request, and gives its proxy. Each proxy answers with a status, or fails if None."""
    middleware = ProxyMiddleware(pace.crawler)

    def ask(bad=None, good=200):
        request = Request(URL)
        middleware.process_request(request)
        proxy = request.meta["proxy"]
        if status := bad if proxy == BAD else good:
            middleware.process_response(request, Response(URL, status))
        else:
            middleware.process_exception(request, OSError())
        pace.now += 0.001
        return proxy

    return ask


def rest(pace, ask):
    """The seconds until the bad proxy is tried again, and fails."""
    began = pace.now
    while ask() == GOOD:
        pace.now += 0.499
    return round(pace.now - began)


def test_rests_double_up_to_ten_minutes(pace, ask):
    assert [rest(pace, ask) for _ in range(8)] == [0, 30, 60, 120, 240, 480, 600, 600]


def test_an_answer_makes_the_next_rest_short_again(pace, ask):
    assert [rest(pace, ask) for _ in range(2)] == [0, 30]
    pace.now += 60
    assert [ask(200) for _ in range(4)].count(BAD) == 2
    assert [rest(pace, ask) for _ in range(2)][1] == 30


@pytest.mark.parametrize(("bad", "good", "tries"), [(407, 200, 1), (503, 200, 3), (503, 503, 5)])
def test_a_status_rests_a_proxy_only_if_it_is_not_the_sites(ask, bad, good, tries):
    assert [ask(bad, good) for _ in range(10)].count(BAD) == tries


def test_the_host_pauses_when_all_proxies_rest(pace, ask):
    assert (ask(None, None), pace.wait()) == (BAD, 0)
    assert (ask(None, None), pace.wait()) == (GOOD, 0.999)
