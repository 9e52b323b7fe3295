"""That a whole crawl keeps the pace which test_hosts.py and test_backoff.py decide on."""

import signal
from itertools import pairwise

import pytest
from scrapy.settings import Settings
from scrapy.spiderloader import SpiderLoader

from tests.support.project import wait_until
from tests.support.recorded import needs_recordings, recorded_site
from tests.support.site import Reply, codes, country_routes, links


def pause_after(site, status):
    """The seconds of silence after each answer with `status`."""
    times = [(hit.time, hit.status) for hit in site.log]
    return [after[0] - at for (at, code), after in pairwise(times) if code == status]


def test_every_spider_keeps_the_polite_defaults():
    base = Settings()
    base.setmodule("crawlproj.settings")
    loader = SpiderLoader.from_settings(base)
    assert sorted(loader.list()) == ["countries", "movies", "site"]
    for name in loader.list():
        settings = base.copy()
        loader.load(name).update_settings(settings)
        assert settings["ROBOTSTXT_OBEY"] and settings["AUTOTHROTTLE_ENABLED"]
        assert settings["DOWNLOAD_DELAY"] >= 1 and 0 < settings["DOWNLOAD_TIMEOUT"] <= 60
        assert not settings["TELNETCONSOLE_ENABLED"] and not settings["REMOTE_CONTROL_ENABLED"]


def test_the_defaults_leave_a_second_between_requests(project, site):
    project.write("local/settings.py", "from crawlproj.settings import *")
    site.routes = country_routes(1)
    project.crawl("countries", site)
    assert len(site.gaps()) == 2 and min(site.gaps()) > 0.9


@pytest.mark.parametrize("throttle", [False, True])
def test_crawl_delay_is_a_floor_from_the_first_page_on(project, site, throttle):
    site.routes = country_routes(3) | {"/robots.txt": "User-agent: *\nCrawl-delay: 0.4"}
    result = project.crawl(
        "countries", site, AUTOTHROTTLE_ENABLED=throttle, DOWNLOAD_DELAY_JITTER=0.9
    )
    assert len(site.gaps()) == 4 and min(site.gaps()) >= 0.4
    assert result.err.count("Crawl-delay") == 1


def test_autothrottle_slows_the_crawl_of_a_slow_site(project, site):
    site.routes = country_routes(3, delay=0.4) | {"/robots.txt": Reply("", delay=0.4)}
    site.routes["/"] = Reply(site.routes["/"], delay=0.4)
    project.crawl("countries", site, AUTOTHROTTLE_ENABLED=True, AUTOTHROTTLE_START_DELAY=0)
    assert min(site.gaps()) > 0.3


def test_hits_never_wait_behind_misses(project, site):
    site.routes = country_routes(100)
    project.crawl("countries", site)
    site.routes = country_routes(200) | {"/index": links(*(f"/view/{n}" for n in range(200)))}
    site.log.clear()
    settings = {"DOWNLOAD_DELAY": 3600, "CLOSESPIDER_ITEMCOUNT": 100}
    result = project.crawl("countries", site.url + "/index", **settings)
    assert (result.stats["item_scraped_count"], site.paths()) == (100, ["/index"])


def test_a_refusal_pauses_and_slows_the_host_and_uses_up_no_retry(project, site):
    site.routes = country_routes(3)
    site.routes["/"] = [Reply("", 503, {"Retry-After": "1.2"}), Reply("", 500), site.routes["/"]]
    project.crawl("countries", site, RETRY_TIMES=1)
    assert pause_after(site, 503)[0] >= 1.2
    assert min(site.gaps()[2:]) > 0.12
    assert project.column() == codes(3)


def test_a_host_that_is_given_up_loses_its_waiting_pages(project, site):
    site.routes, site.default = {"/": country_routes(30)["/"], "/robots.txt": ""}, Reply("", 429)
    result = project.crawl(
        "countries", site, BACKOFF_MAX_SECS=1, CONCURRENT_REQUESTS_PER_DOMAIN=1, code=1
    )
    assert "30 failures" in result.err and "BACKOFF_MAX_SECS" in result.err
    assert len(site.paths()) == 3


@pytest.mark.parametrize("paused_at", ["/0", "/robots.txt"])
def test_other_hosts_go_on_and_ctrl_c_does_not_wait(project, site, other_site, paused_at):
    site.default = Reply("", 429, {"Retry-After": "500"})
    site.routes = {} if paused_at == "/robots.txt" else {"/robots.txt": ""}
    other_site.default = "page"
    urls = [f"{each.url}/{n}" for each in (site, other_site) for n in range(40)]
    project.write("urls.txt", "\n".join(urls))
    run = project.start("crawl", "site", urls="urls.txt", CONCURRENT_REQUESTS_PER_DOMAIN=2)
    wait_until(lambda: len(other_site.paths()) == 40)
    run.signal(signal.SIGINT)
    assert "0 failures" in run.wait().err
    assert len(site.paths()) <= 2


@needs_recordings
def test_a_crawl_that_runs_into_the_recorded_sites_ban_is_whole(project):
    with recorded_site("--crawl-delay", 0, "--ban", 2, "--countries", 40) as url:
        result = project.crawl("countries", url)
    assert (result.stats["backoff/pauses"] > 0, len(project.rows())) == (True, 40)
