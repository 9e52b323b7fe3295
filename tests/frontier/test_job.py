"""One process, with and without JOBDIR."""

import signal

import pytest

from tests.support.project import wait_until
from tests.support.site import Reply, codes, country_routes


@pytest.mark.parametrize(
    "settings", [{}, {"JOBDIR": "job"}, {"JOBDIR": "job", "BLOOM_ENABLED": True}]
)
def test_after_kill_9_only_what_was_in_flight_is_downloaded_again(project, site, settings):
    site.routes = country_routes(150, delay=0.04)
    project.settings |= settings
    project.crawl("countries", site, CLOSESPIDER_ITEMCOUNT=10)
    run = project.start("crawl", "countries", start_url=site.url)
    wait_until(lambda: len(site.log) > 70)
    run.signal(signal.SIGKILL)
    run.wait()
    project.crawl("countries", site)
    assert (project.column(), project.outputs()) == (codes(150), ["countries.csv"])
    assert len(site.paths()) <= 151 + 8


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


def test_a_plain_spider_is_not_resumed_with_another_argument(shop, project):
    slow = {"JOBDIR": "job", "CLOSESPIDER_ITEMCOUNT": 3, "DOWNLOAD_DELAY": 0.03}
    shop.crawl(city="Oslo", password="hunter2", **slow)
    assert "hunter2" not in (project.folder / "job/job.json").read_text()
    assert "paused with -a city=Oslo" in shop.crawl(city="Rome", JOBDIR="job", code=1).err
    shop.crawl(city="Oslo", password="hunter2", JOBDIR="job")
    assert len(shop.ids()) == 40


def test_a_secret_argument_is_not_stored_and_a_job_that_has_it_resumes(project, site, paused):
    paused(_token="hunter2-secret")
    state = project.folder / "job/job.json"
    assert "_token=***" in state.read_text()
    state.write_text(state.read_text().replace("***", "hunter2-secret"))  # As released.
    site.log.clear()
    project.crawl("countries", site, _token="hunter2-secret")
    assert project.column() == codes(80) and "/" not in site.paths()
