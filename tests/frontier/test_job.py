"""One process, with and without JOBDIR."""

import signal

import pytest

from tests.support.project import wait_until
from tests.support.site import Reply, codes, country_routes


@pytest.mark.parametrize(
    "settings", [{}, {"JOBDIR": "job"}, {"JOBDIR": "job", "BLOOM_ENABLED": True}]
)
def test_after_kill_9_only_what_was_in_flight_is_downloaded_again(project, site, settings):
    site.routes = country_routes(300, delay=0.02)
    project.settings |= settings
    project.crawl("countries", site, CLOSESPIDER_ITEMCOUNT=10)
    run = project.start("crawl", "countries", start_url=site.url)
    wait_until(lambda: len(site.log) > 120)
    run.signal(signal.SIGKILL)
    run.wait()
    project.crawl("countries", site)
    assert (project.column(), project.outputs()) == (codes(300), ["countries.csv"])
    assert len(site.paths()) <= 301 + 8


@pytest.fixture
def paused(project, site):
    site.routes = country_routes(80)
    project.settings["JOBDIR"] = "job"
    return lambda **more: project.crawl("countries", site, CLOSESPIDER_ITEMCOUNT=5, **more)


def test_a_finished_job_starts_anew(project, site, paused):
    for _ in range(2):
        assert project.crawl("countries", site).stats["item_scraped_count"] == 80


def test_a_loss_in_an_earlier_part_still_counts(project, site, paused):
    site.routes["/view/79"] = site.routes["/view/0"] = Reply("", 403)
    paused(code=1)
    assert "2 failures:" in project.crawl("countries", site, code=1).err
    assert project.outputs() == ["countries.partial.csv"]


def test_state_that_was_cut_after_the_pause_is_discarded(project, site, paused):
    paused()
    queue = max(
        (p for p in project.folder.glob("job/requests.queue/*/*") if p.is_file()),
        key=lambda p: p.stat().st_size,
    )
    assert b'"version":1' in queue.read_bytes()
    queue.write_bytes(queue.read_bytes()[:100])
    assert "replays the cache" in project.crawl("countries", site).err
    assert project.column() == codes(80)


def test_a_pasted_cookie_is_still_sent_after_a_resume(project, site, paused):
    site.routes["/"] = Reply(site.routes["/"], headers={"Set-Cookie": "seen=1"})
    project.settings["DEFAULT_REQUEST_HEADERS"] = {"Cookie": "session=abc"}
    paused(DOWNLOAD_DELAY=0.05)
    project.crawl("countries", site)
    assert all("session=abc" in hit.headers["Cookie"] for hit in site.log[1:])


def test_another_crawl_cannot_take_over_a_paused_job(project, site, paused):
    paused()
    assert "holds a paused crawl" in project.crawl("site", site, code=1).err
    assert project.crawl("countries", site).stats["item_scraped_count"] < 80
