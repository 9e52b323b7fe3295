"""Whose turn it is, on a clock that the test moves."""

import ast
import asyncio
import dataclasses
import math

import pytest
from scrapy import Request
from scrapy.squeues import LifoMemoryQueue

from crawlproj.frontier.scheduler import HostQueues
from crawlproj.politeness.hosts import OFFER_SECS, WAITING, Host
from tests.support.pacing import URL
from tests.support.project import ROOT


def test_a_request_is_sent_back_until_the_delay_is_over(pacing):
    pace = pacing(DOWNLOAD_DELAY=5)
    assert pace.send()
    pace.now += 4.9
    assert not pace.send() and not pace.send("http://www.a.test:8080/")
    assert pace.send("http://b.test/") and pace.send("data:,")
    assert (pace.wait(), pace.send()) == (0.1, True)


def test_jitter_only_adds(pacing):
    gaps = pacing(DOWNLOAD_DELAY=2, DOWNLOAD_DELAY_JITTER=0.5).gaps(100)
    assert 2 <= min(gaps) < 2.5 < max(gaps) <= 3


@pytest.mark.parametrize("name", ["a.test", "www.a.test"])
def test_a_host_can_have_its_own_delay(pacing, name):
    assert pacing(DOWNLOAD_DELAY=1, DOWNLOAD_SLOTS={name: {"delay": 7}}).gaps(2) == [7, 7]


@pytest.mark.parametrize(("delay", "gap"), [(0, 10), (5, 10), (20, 20)])
def test_crawl_delay_is_a_floor(pacing, delay, gap):
    pace = pacing(DOWNLOAD_DELAY=delay)
    found = [pace.hosts.crawl_delay_found(pace.host, asked) for asked in (10, 3, math.inf)]
    assert (found, pace.gaps(3)) == ([True, False, False], [gap] * 3)


def test_crawl_delay_counts_from_the_answer_and_a_delay_from_the_request(pacing):
    pace = pacing(DOWNLOAD_DELAY=4)
    assert (pace.send(takes=3), pace.wait()) == (True, 1)
    pace.hosts.crawl_delay_found(pace.host, 4)
    assert (pace.send(takes=3), pace.wait()) == (True, 4)


def test_randomize_download_delay_can_turn_jitter_off(pacing):
    pace = pacing(DOWNLOAD_DELAY=1, DOWNLOAD_DELAY_JITTER=0.5)
    pace.crawler.settings = pace.crawler.settings.copy()
    pace.crawler.settings.frozen = False
    pace.crawler.settings.set("RANDOMIZE_DOWNLOAD_DELAY", False, "cmdline")
    assert (pace.host.jitter, pace.hosts.named("b.test").jitter) == (0.5, 0)


def test_paused_hosts_are_not_looked_at_until_they_are_due(pacing):
    pace, looks = pacing(), []
    hosts, wait_for = pace.hosts, pace.hosts.wait_for
    queues = HostQueues(pace.crawler, LifoMemoryQueue, "")
    hosts.wait_for = lambda name: looks.append(name) or wait_for(name)

    async def pop():
        return queues.pop()

    for number in range(300):
        hosts.hold(host := hosts.named(f"{number}.test"), 10 + number)
        queues.push(hosts.send_back(Request(f"http://{host.key}/"), host))
    for _ in range(100):
        queues.push(Request(URL))
        assert pace.run(pop()).url == URL
    pace.now += 11
    assert [pace.run(pop()).url for _ in range(2)] == ["http://0.test/", "http://1.test/"]
    assert (pace.run(pop()), len(queues), len(looks)) == (None, 298, 302)


def test_a_host_that_falls_silent_stops_counting(pacing):
    pace = pacing()
    hosts, host = pace.hosts, pace.host

    async def silent():
        return hosts.went_silent(host)

    for _ in range(2):
        pace.run(hosts.take_turn(host, Request(URL)))
    hosts.download_ended(host, is_alive=True)
    assert not pace.run(silent())
    pace.now += host.patience
    assert (pace.run(silent()), hosts.silent, pace.send()) == (True, 1, False)


def test_a_hold_is_never_shortened(pacing):
    pace = pacing()
    pace.hosts.hold(pace.host, 30)
    pace.hosts.hold(pace.host, 1)
    assert pace.wait() == 30


def test_a_host_has_only_so_many_connections(pacing):
    pace = pacing(CONCURRENT_REQUESTS_PER_DOMAIN=2)
    hosts, host = pace.hosts, pace.host
    assert [pace.run(hosts.take_turn(host, Request(URL))) for _ in range(3)] == [True, True, False]
    assert (hosts.wait_for(host.key), hosts.room(), pace.send()) == (math.inf, {"a.test": 0}, False)
    hosts.download_ended(host)
    assert (hosts.wait_for(host.key), hosts.room(), pace.send()) == (0, {"a.test": 1}, True)


def test_a_freed_connection_goes_to_the_first_who_still_waits(pacing):
    pace = pacing()

    async def free_one():
        await pace.hosts.take_turn(pace.host, Request(URL))
        await pace.hosts.connection_freed(pace.host, 0)
        waits = [asyncio.create_task(pace.hosts.connection_freed(pace.host, 60)) for _ in range(2)]
        await asyncio.sleep(0)
        pace.hosts.download_ended(pace.host)
        await asyncio.sleep(0)
        return [wait.done() for wait in waits]

    assert pace.run(free_one()) == [True, False]


def test_a_turn_is_offered_to_one_request_until_it_arrives_or_is_late(pacing):
    pace, request = pacing(DOWNLOAD_DELAY=1), Request(URL)
    hosts, host = pace.hosts, pace.host
    hosts.offered(host.key, request)
    assert hosts.wait_for(host.key) == pytest.approx(OFFER_SECS)
    assert (hosts.arrived(host, request), hosts.wait_for(host.key)) == (True, 0)
    hosts.offered(host.key, request)
    pace.now += OFFER_SECS
    assert (hosts.wait_for(host.key), hosts.arrived(host, request)) == (0, False)


def test_requests_that_wait_for_robots_txt_wait_for_nothing_else(pacing):
    pace = pacing()
    hosts, host = pace.hosts, pace.host
    queue, _ = hosts.send_back(Request(URL), host, for_robots=True).meta[WAITING]
    hosts.hold(host, 30)
    hosts.robots_requested(host)
    assert (hosts.wait_for(queue), hosts.room()) == (math.inf, {queue: 0, host.key: 0})

    async def end():
        hosts.robots_ended(host)

    pace.run(end())
    assert (hosts.wait_for(queue), hosts.wait_for(host.key), hosts.room()) == (0, 30, {})


def test_no_other_module_changes_a_host():
    fields = {field.name for field in dataclasses.fields(Host)}
    for path in (ROOT / "crawlproj").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "politeness.hosts" in source:
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                    writes = isinstance(node.ctx, ast.Store) or node.attr in ("offers", "waiters")
                    assert not (writes and node.attr in fields), f"{path}:{node.lineno}"
