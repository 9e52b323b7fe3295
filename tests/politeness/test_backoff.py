"""Pauses after a refusal, on a clock that the test moves."""

from email.utils import formatdate

import pytest
from scrapy import Request
from scrapy.http import Response

from crawlproj.politeness.backoff import retry_after
from crawlproj.politeness.hosts import SLOW_SECS
from crawlproj.run.errors import HostGivenUp
from tests.support.pacing import URL

NOW = 1_700_000_000


def date(seconds):
    return formatdate(NOW + seconds, usegmt=True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": " 1.5 "}, 1.5),
        ({"Retry-After": "9" * 400}, 1e9),
        ({"Retry-After": date(30)}, 30),
        ({"Retry-After": date(-30)}, 0),
        ({"Retry-After": date(-3570), "Date": date(-3600)}, 30),
        ({"Retry-After": date(30), "Date": "today"}, 30),
        ({"Retry-After": "-5"}, None),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_the_forms_of_retry_after(headers, seconds):
    assert retry_after(Response(URL, headers=headers), NOW) == seconds


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("asked", "pause"), [("90", 90), ("0", 1)])
def test_retry_after_pauses_only_that_host(pacing, status, asked, pause):
    pace = pacing()
    retry = pace.answer(status, {"Retry-After": asked})
    assert retry.dont_filter and "retry_times" not in retry.meta
    assert (pace.send(), pace.send("http://b.test/"), pace.wait()) == (False, True, pause)


def test_other_errors_are_left_to_the_retries(pacing):
    pace = pacing()
    assert (pace.answer(500, {"Retry-After": "9"}).status, pace.wait()) == (500, 0)


def test_a_bare_503_doubles_the_gap_and_good_answers_bring_it_back(pacing):
    pace = pacing(DOWNLOAD_DELAY=1)
    assert [pace.answer(503).status and pace.answer(503) and pace.wait() for _ in range(3)] == [
        2,
        4,
        8,
    ]
    assert [pace.answer(200) and pace.gaps(1)[0] for _ in range(9)] == [8, 8, 4, 4, 4, 2, 2, 2, 1]


def test_a_host_that_stays_at_503_is_down_and_not_drawn_out(pacing):
    pace = pacing()
    assert [pace.answer(503) and pace.wait() for _ in range(7)] == [0.2, 0.4, 0.8, 1.6, 3.2, 0, 0]


@pytest.mark.parametrize("settings", [{"RETRY_ENABLED": False}, {"RETRY_HTTP_CODES": [500]}])
def test_with_no_retries_a_429_still_pauses_the_host(pacing, settings):
    pace = pacing(**settings)
    assert (pace.answer(429).status, pace.wait()) == (429, 1)


def test_pauses_double_up_to_a_minute_and_start_anew_after_an_answer(pacing):
    pace = pacing()
    assert [pace.answer(429) and pace.wait() for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    pace.answer(200)
    assert (pace.answer(429) and pace.wait()) == 1


def test_neither_a_hit_nor_an_answer_during_the_pause_ends_the_doubling(pacing):
    pace = pacing()
    pace.answer(429)
    pace.answer(200)
    pace.wait()
    pace.answer(200, flags=["cached"])
    assert (pace.answer(429) and pace.wait()) == 2


def test_requests_that_are_refused_together_make_one_pause(pacing):
    pace = pacing()
    for _ in range(8):
        pace.answer(429)
    assert (pace.wait(), pace.crawler.stats.get_value("backoff/pauses")) == (1, 1)


@pytest.mark.parametrize(("delay", "slow"), [(0, 0.2), (3, 6), (40, 60)])
def test_the_host_is_then_slower_for_a_while(pacing, delay, slow):
    pace = pacing(DOWNLOAD_DELAY=delay)
    pace.answer(429)
    assert pace.gaps(2) == [slow, slow]
    pace.now += SLOW_SECS
    assert pace.gaps(2) == [delay, delay]


def test_the_host_is_given_up_when_the_budget_is_spent(pacing):
    pace = pacing(BACKOFF_MAX_SECS=10)
    assert [pace.answer(429) and pace.wait() for _ in range(4)] == [1, 2, 4, 3]
    request = Request(URL)
    assert pace.answer(429, request=request).status == 429 and request.meta["dont_retry"]
    with pytest.raises(HostGivenUp, match="BACKOFF_MAX_SECS"):
        pace.send()


def test_a_pause_longer_than_the_budget_is_not_begun(pacing):
    pace = pacing()
    assert pace.answer(429, {"Retry-After": "601"}).status == 429
    assert pace.host.given_up and pace.wait() == 0


def test_a_page_that_is_always_refused_runs_out_of_time_alone(pacing):
    pace, result, pauses = pacing(BACKOFF_MAX_SECS=10), Request(URL), []
    while isinstance(result := pace.answer(429, request=result), Request):
        pauses.append(pace.wait())
        pace.answer(200)
    assert (pauses, pace.host.given_up) == ([1, 2, 4], "")
