"""What must not wait for a slow host, with the local scheduler and with the shared one."""

import pytest

from tests.support import conditions
from tests.support.hosts import many_hosts
from tests.support.project import wait_until
from tests.support.site import country_routes

# Longer than any machine has been up, which is what the monotonic clock counts.
AGES = 10**10


@pytest.fixture(autouse=True, params=["local", "shared"])
def scheduler(request, project):
    if request.param == "shared":
        project.settings["REDIS_URL"] = request.getfixturevalue("redis").url()


def test_the_first_request_to_a_host_does_not_wait_out_its_delay(project, site):
    site.default = "page"
    project.crawl("site", site, DOWNLOAD_DELAY=AGES, ROBOTSTXT_OBEY=False)
    assert site.paths() == ["/"]


def test_hits_that_waited_for_robots_txt_do_not_then_wait_behind_misses(project, site, other_site):
    site.default = other_site.default = "page"
    project.write("urls.txt", "\n".join(f"{site.url}/hit{n}" for n in range(5)))
    project.crawl("site", urls="urls.txt", ROBOTSTXT_OBEY=False)
    # The other host is asked only once all the requests before it have been sent back.
    site.routes["/robots.txt"] = lambda hit: wait_until(other_site.paths) and ""
    urls = [f"{site.url}/{kind}{n}" for kind in ("miss", "hit") for n in range(5)]
    project.write("urls.txt", "\n".join([*urls, other_site.url]))
    slow = {"DOWNLOAD_SLOTS": {"127.0.0.1": {"delay": AGES}}, "CONCURRENT_REQUESTS": 2}
    project.crawl("site", urls="urls.txt", CLOSESPIDER_ITEMCOUNT=6, **slow)
    assert (len(project.rows("site.partial.csv")), len(site.paths())) == (6, 5)


def test_silent_hosts_do_not_hold_the_others_up(project, make_site, site):
    def never(hit):
        return wait_until(site.paths) and ""

    silent = [make_site(f"127.0.2.{n}", {"/robots.txt": never, "/": "page"}) for n in range(1, 5)]
    site.default = "page"
    project.write("urls.txt", "\n".join(each.url for each in (*silent, site)))
    project.crawl("site", urls="urls.txt", CONCURRENT_REQUESTS=2, RETRY_TIMES=0)
    assert len(project.rows("site.csv")) == 5


def test_idle_connections_do_not_use_up_the_open_files(project):
    with many_hosts(healthy=450) as urls:
        project.write("urls.txt", "\n".join(urls["healthy"]))
        limit = conditions.open_files(350)
        result = project.run("crawl", "site", urls="urls.txt", prepare=limit, ROBOTSTXT_OBEY=False)
    assert (result.code, len(project.rows("site.csv"))) == (0, 450)


def test_a_higher_priority_beats_a_request_that_has_waited(project, site):
    site.default = "page"
    project.spiders(f"""
        class A(scrapy.Spider):
            name, start_urls = "a", ["{site.url}/" + str(n) for n in range(4)]

            def parse(self, response):
                yield {{"a": 1}}
                if response.url[-1] == "1":
                    __import__("time").sleep(0.5)  # The host's turn has come by then.
                    yield response.follow("/urgent", priority=9)
    """)
    project.crawl("a", DOWNLOAD_DELAY=0.3, DOWNLOAD_DELAY_JITTER=0, ROBOTSTXT_OBEY=False)
    assert site.paths().index("/urgent") <= site.paths().index("/1") + 2


def test_a_start_that_heeds_backout_is_read_lazily(project, site):
    site.default = "page"
    project.spiders(f"""
        class A(scrapy.Spider):
            name = "a"

            async def start(self):
                for n in range(100_000):
                    if self.crawler.engine.needs_backout():
                        await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
                    self.crawler.stats.inc_value("read")
                    yield scrapy.Request(f"{site.url}/{{n}}")

            def parse(self, response):
                yield {{"a": 1}}
    """)
    assert 5 <= project.crawl("a", DOWNLOAD_DELAY=0.2, CLOSESPIDER_ITEMCOUNT=5).stats["read"] < 80


def test_uvloop(project, site):
    site.routes = country_routes(20)
    project.crawl("countries", site, ASYNCIO_EVENT_LOOP="uvloop.Loop", DOWNLOAD_DELAY=0.01)
    assert len(project.rows()) == 20
