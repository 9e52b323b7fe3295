"""What must not wait for a slow host, with the local scheduler and with the shared one."""

import pytest

from tests.support.project import wait_until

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
