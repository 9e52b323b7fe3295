import base64
from urllib.parse import urlsplit

import pytest

from tests.support import conditions
from tests.support.services import free_port
from tests.support.site import Reply, codes, country_routes, redirect

LOGIN = "Basic " + base64.b64encode(b"ann:SE@CRET").decode()


@pytest.fixture
def make_proxy(make_site, site):
    """A proxy that answers in the site's place, so that any direct request shows in its log."""

    def make():
        def answer(hit):
            if hit.headers["Proxy-Authorization"] != LOGIN:
                return Reply("", 407)
            return site.routes.get(urlsplit(hit.path).path, site.default)

        proxy = make_site()
        proxy.default = answer
        return proxy

    site.routes = country_routes(8)
    return make


def with_login(url, password="SE%40CRET"):
    return url.replace("//", f"//ann:{password}@")


def test_rotation_does_not_speed_up_a_host(project, site, make_proxy):
    proxies = [make_proxy(), make_proxy()]
    listed = ",".join(with_login(proxy.url) for proxy in proxies)
    result = project.crawl("countries", site, "-L", "DEBUG", PROXIES=listed, DOWNLOAD_DELAY=0.3)
    assert ([len(proxy.log) for proxy in proxies], site.log) == ([5, 5], [])
    site.log = proxies[0].log + proxies[1].log
    assert min(site.gaps()) > 0.2
    assert (project.column(), "CRET" in result.err) == (codes(8), False)


def test_failing_proxies_rest_and_cost_no_request(project, site, make_proxy):
    wrong, good = make_proxy(), make_proxy()
    listed = f"http://127.0.0.1:{free_port()},{with_login(wrong.url, 'x')},{with_login(good.url)}"
    result = project.crawl("countries", site, PROXIES=listed, RETRY_TIMES=0)
    assert (project.column(), len(wrong.log), site.log) == (codes(8), 1, [])
    assert result.err.count("It rests") == 2


def test_a_proxy_that_only_answers_503_rests_and_costs_no_page(project, site, make_proxy):
    broken, good = make_proxy(), make_proxy()
    broken.default = Reply("", 503)
    listed = f"{broken.url},{with_login(good.url)}"
    project.crawl("countries", site, PROXIES=listed, RETRY_TIMES=1, DOWNLOAD_DELAY=0.05)
    assert project.column() == codes(8) and len(broken.log) < 6


def test_www_and_the_bare_host_share_one_crawl_delay(project, make_site):
    proxy = make_site()  # It stands in for both names, so that neither is looked up.
    pages = country_routes(3) | {"/robots.txt": "User-agent: *\nCrawl-delay: 0.3"}
    proxy.routes = {f"http://www.a.test{path}": page for path, page in pages.items()}
    proxy.routes["http://a.test/"] = redirect("http://www.a.test/")
    project.crawl("countries", "http://a.test/", PROXIES=proxy.url)
    assert len(proxy.log) == 7 and min(proxy.gaps()[2:]) >= 0.3


def test_many_waiting_hosts_in_a_job_keep_few_files_open(project, make_site):
    proxy = make_site()
    proxy.default = "page"
    project.write("urls.txt", "\n".join(f"http://{n}.test/" for n in range(150)))
    settings = {"PROXIES": proxy.url, "JOBDIR": "job", "DOWNLOAD_DELAY": 2}
    project.crawl("site", urls="urls.txt", prepare=conditions.open_files(120), **settings)
    assert len(project.rows("site.csv")) == 150


def test_it_never_falls_back_to_a_direct_connection(project, site):
    result = project.crawl(
        "countries", site, PROXIES=f"127.0.0.1:{free_port()}", RETRY_TIMES=0, code=1
    )
    assert ("The proxy" in result.err, site.log) == (True, [])
