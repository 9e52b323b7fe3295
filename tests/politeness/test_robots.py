import pytest

from tests.support import stores
from tests.support.site import Reply, codes, country_routes, redirect

RULES = "User-agent: *\nDisallow: /view/1"


@pytest.mark.parametrize(
    "reply", [Reply(RULES, 401), Reply(RULES, 403), Reply(RULES, 404), redirect("/robots.txt")]
)
def test_an_unavailable_file_allows_everything(project, site, reply):
    site.routes = country_routes(2) | {"/robots.txt": reply}
    project.crawl("countries", site)
    assert project.column() == codes(2)


@pytest.mark.parametrize("reply", [Reply("", 503), Reply("User-agent: *", cut=True)])
def test_an_unreachable_file_forbids_everything(project, site, reply):
    site.routes = country_routes(2) | {"/robots.txt": reply}
    assert "that forbids every page" in project.crawl("countries", site, code=1).err
    assert site.paths() == []


def test_a_copy_lasts_a_day_and_then_stands_in_for_a_failing_one(project, site):
    site.routes = country_routes(2) | {"/robots.txt": [RULES, Reply("", 500)]}
    project.crawl("countries", site)
    stores.age_by(f"sqlite:///{project.cache_file}", 25 * 3600)
    assert "an earlier copy" in project.crawl("countries", site).err
    assert (len(site.hits("/robots.txt")), site.paths()) == (4, ["/", "/view/0"])


def test_a_redirected_file_lasts_a_day_too(project, site):
    site.routes = country_routes(2) | {"/robots.txt": redirect("/rules"), "/rules": ["", RULES]}
    project.crawl("countries", site)
    stores.age_by(f"sqlite:///{project.cache_file}", 25 * 3600)
    project.crawl("countries", site)
    assert project.column() == codes(1)


def test_a_limit_ends_a_crawl_whose_robots_txt_is_paused(project, site):
    site.default = Reply("", 429, {"Retry-After": "500"})
    assert "closespider_timeout" in project.crawl("countries", site, CLOSESPIDER_TIMEOUT=1).err


def test_a_forbidden_start_url_is_an_error(project, site):
    site.routes["/robots.txt"] = "User-agent: Scrapy\nAllow: /\n\nUser-agent: *\nDisallow: /"
    assert "start URL is forbidden by robots.txt" in project.crawl("countries", site, code=1).err
    assert site.paths() == []


def test_offline_serves_a_stored_page_that_is_forbidden(project, site):
    site.routes = country_routes(2) | {"/robots.txt": RULES}
    project.crawl("countries", site)
    project.crawl("countries", site, ROBOTSTXT_OBEY=False)
    project.crawl("countries", site, HTTPCACHE_IGNORE_MISSING=True)
    assert project.column() == codes(2)


@pytest.mark.parametrize(
    ("rules", "fetched"),
    [
        ("User-agent: CrawlProj/0.1 # us\nDisallow: /", 0),
        ("User-agent: crawl\nAllow: /\n\nUser-agent: *\nDisallow: /", 0),
        ("User-agent: crawl\nUser-agent: crawlprojx\nDisallow: /", 1),
    ],
)
def test_a_group_is_ours_by_its_product_token(project, site, rules, fetched):
    site.routes = {"/robots.txt": rules, "/": "page"}
    project.crawl("site", site, code=1 - fetched)
    assert len(site.paths()) == fetched


def test_it_is_reached_outside_allowed_domains(project, site, other_site):
    site.default = other_site.default = "page"
    site.routes["/robots.txt"] = redirect(f"{other_site.url}/robots.txt")
    other_site.routes["/robots.txt"] = "User-agent: *\nDisallow: /no"
    project.spiders(f"""
        class A(scrapy.Spider):
            name, allowed_domains = "a", ["127.0.0.1"]

            async def start(self):
                yield {{"a": 1}}
                for url in "{site.url}/", "{other_site.url}/":
                    yield scrapy.Request(url, self.links, meta={{"allow_offsite": True}})

            def links(self, response):
                meta = {{"allow_offsite": True}}
                yield from response.follow_all(["/yes", "/no"], print, meta=meta)
    """)
    project.crawl("a")
    assert site.paths() == other_site.paths() == ["/", "/yes"]


def test_crawl_delay_holds_whatever_the_download_slot(project, site):
    site.default, site.routes["/robots.txt"] = "page", "User-agent: *\nCrawl-delay: 0.3"
    project.spiders(f"""
        class A(scrapy.Spider):
            name = "a"

            async def start(self):
                for n in range(4):
                    yield scrapy.Request(f"{site.url}/{{n}}", meta={{"download_slot": str(n)}})

            def parse(self, response):
                yield {{"a": 1}}
    """)
    project.crawl("a")
    assert len(site.gaps()) == 4 and min(site.gaps()) > 0.29


def test_a_crawl_delay_of_a_day_loses_that_host_alone(project, site, other_site):
    site.default = other_site.default = "page"
    site.routes["/robots.txt"] = "User-agent: *\nCrawl-delay: 86400"
    project.write("urls.txt", f"{site.url}\n{other_site.url}")
    assert "more than BACKOFF_MAX_SECS" in project.crawl("site", urls="urls.txt", code=1).err
    assert (site.paths(), other_site.paths()) == ([], ["/"])
