"""Workers on one Redis, as real processes, judged by the site's log and the stored items."""

import os
import signal
import time

import pytest

from tests.support.databases import stored_rows
from tests.support.project import wait_until
from tests.support.services import free_port
from tests.support.site import Reply, codes, country, country_routes, links, redirect

PAGES = 100


@pytest.fixture(autouse=True)
def shared(project, site, redis):
    project.settings |= {"REDIS_URL": redis.url(), "REDIS_LEASE_SECS": 2}
    site.routes = country_routes(PAGES, delay=0.1)


@pytest.fixture
def worker(project, site):
    """Starts a worker that gives its name as its user agent."""

    def start(name="", *arguments, **settings):
        return project.start(
            "crawl", "countries", *arguments, start_url=site.url, USER_AGENT=name or "w", **settings
        )

    return start


def pages_by(site, name):
    return sum(hit.headers["User-Agent"] == name and "/view/" in hit.path for hit in site.log)


def status(project):
    return project.run("queue", "status", "countries", "--json").json


def test_kill_9_of_a_worker_loses_nothing(project, site, worker, new_url):
    project.settings |= {"MONGO_URL": new_url("mongodb"), "MYSQL_URL": new_url("mysql")}
    doomed, survivor = worker("doomed"), worker()
    wait_until(lambda: pages_by(site, "doomed") > 15)
    doomed.signal(signal.SIGKILL)
    assert survivor.wait().code == 0
    assert project.column() == codes(PAGES)
    for setting in ("MONGO_URL", "MYSQL_URL"):
        rows = stored_rows(project.settings[setting], "countries")
        assert sorted(row["iso"] for row in rows) == codes(PAGES)
    assert len(site.paths()) <= PAGES + 1 + 8


def test_ctrl_c_returns_leases_at_once_and_the_same_command_resumes(project, site, worker):
    project.settings |= {"REDIS_LEASE_SECS": 3600, "HTTPCACHE_ENABLED": False}
    run = worker()
    wait_until(lambda: len(site.log) > 25)
    run.signal(signal.SIGINT)
    assert run.wait().code == 1
    state = status(project)
    assert (state["state"], state["leased"], state["done"]) == ("unfinished", 0, len(site.paths()))
    assert state["done"] + state["queued"] == PAGES + 1
    assert "unfinished crawl" in project.crawl("countries", site.url + "/index", code=1).err
    assert worker().wait().code == 0
    assert (project.column(), len(site.paths())) == (codes(PAGES), PAGES + 1)
    assert (status(project)["state"], project.outputs()) == ("finished", ["countries.csv"])


def test_workers_outstay_an_empty_queue_and_a_slow_page_keeps_its_lease(project, site, worker):
    site.routes["/"] = Reply(site.routes["/"], delay=5)
    runs = [worker("a"), worker("b")]
    assert [run.wait().code for run in runs] == [0, 0]
    assert (len(site.paths()), project.column()) == (PAGES + 1, codes(PAGES))
    assert min(pages_by(site, "a"), pages_by(site, "b")) > 10


def test_a_finished_crawl_starts_anew_and_reset_clears_one(project, site, worker, redis):
    site.routes = country_routes(60)
    for _ in range(2):
        assert worker().wait().stats["item_scraped_count"] == 60
    worker(CLOSESPIDER_ITEMCOUNT=1).wait()
    redis.client.set("somebody-else", 1)
    assert project.run("queue", "reset", "countries").code == 0
    assert (status(project), redis.client.get("somebody-else")) == ({"state": "none"}, b"1")
    assert worker().wait().stats["item_scraped_count"] == 60
    assert project.outputs() == ["countries.csv"]


@pytest.mark.parametrize("by_robots", [False, True])
def test_a_delay_holds_across_workers(project, site, worker, by_robots):
    site.routes = country_routes(8)
    site.routes["/robots.txt"] = "User-agent: *\nCrawl-delay: 0.5" * by_robots
    settings = {"DOWNLOAD_DELAY": 0.5 * (not by_robots), "DOWNLOAD_DELAY_JITTER": 0}
    first = worker(**settings)
    wait_until(site.paths)
    assert [run.wait().code for run in (worker(**settings), first)] == [0, 0]
    assert len(site.paths()) == 9 and min(site.gaps()) > 0.4


def test_a_back_off_holds_across_workers(project, site, worker):
    site.routes = country_routes(8)
    site.routes["/view/1"] = [Reply("", 429, {"Retry-After": "4"}), country("C1")]
    first = worker(CONCURRENT_REQUESTS_PER_DOMAIN=1)
    [refusal] = wait_until(lambda: site.hits("/view/1"))
    assert [run.wait().code for run in (worker(), first)] == [0, 0]
    assert not [hit for hit in site.log if 0 < hit.time - refusal.time < 4]


def test_hits_and_other_hosts_do_not_wait_for_a_slow_host(project, site, other_site):
    site.default = other_site.default = "page"
    project.write("urls.txt", "\n".join(f"{site.url}/hit{n}" for n in range(50)))
    project.crawl("site", urls="urls.txt")
    urls = [f"{site.url}/{kind}{n}" for kind in ("miss", "hit") for n in range(50)]
    project.write("urls.txt", "\n".join([*urls, *(f"{other_site.url}/{n}" for n in range(50))]))
    slow = {"DOWNLOAD_SLOTS": {"127.0.0.1": {"delay": 3600}}, "CLOSESPIDER_ITEMCOUNT": 101}
    project.crawl("site", urls="urls.txt", **slow)
    assert (len(site.paths()), len(other_site.paths())) == (51, 50)


def test_retries_and_redirects_are_queued_and_a_loss_fails_every_worker(project, site, worker):
    site.routes["/view/1"] = [Reply("", 500), Reply("", 500), redirect("/view/moved")]
    site.routes |= {"/view/moved": country("C1"), "/view/2": Reply("", 403)}
    for result in [run.wait() for run in (worker(), worker())]:
        assert (result.code, "/view/2: HTTP 403" in result.err) == (1, True)
    assert len(project.rows("countries.partial.csv")) == PAGES - 1
    assert project.outputs() == ["countries.partial.csv"]


def test_a_worker_that_cannot_get_robots_txt_takes_anothers_copy(project, site, worker):
    site.routes["/robots.txt"] = ["User-agent: *\nDisallow: /trap", Reply("", 503)]
    first = worker(CONCURRENT_REQUESTS=2)
    wait_until(site.paths)
    results = [run.wait() for run in (worker(HTTPCACHE_URL="memory://"), first)]
    assert [result.code for result in results] == [0, 0] and "another worker's" in results[0].err


def test_workers_create_one_mysql_table_together(project, worker, new_url):
    url = new_url("mysql")
    assert worker("", "--workers", 4, MYSQL_URL=url).wait().code == 0
    assert len(stored_rows(url, "countries")) == PAGES


@pytest.mark.parametrize("settings", [{}, {"REDIS_URL": "", "JOBDIR": "job"}])
def test_an_item_that_an_earlier_part_could_not_store_fails_the_last(
    project, site, new_url, settings
):
    site.routes = {"/": country_routes(80)["/"], "/robots.txt": ""}
    site.default = lambda hit: country(hit.path, capital="x" * 17_000_000 * (hit.number == 3))
    project.settings |= {"MONGO_URL": new_url("mongodb"), "CONCURRENT_REQUESTS": 1, **settings}
    project.crawl("countries", site, CLOSESPIDER_ITEMCOUNT=3, code=1)
    assert "a database did not take 1 item" in project.crawl("countries", site, code=1).err


def test_crawls_in_two_redis_databases_keep_their_own_rows(project, site, worker, redis):
    site.routes = country_routes(80, delay=0.05)
    worker(CLOSESPIDER_ITEMCOUNT=3).wait()
    assert worker(REDIS_URL=redis.url("1")).wait().code == 0
    assert "countries.partial.csv (80 rows), since a later run" in worker().wait().err


def test_a_crawl_whose_first_rows_are_not_on_record_is_no_good_run(project, site, worker):
    site.routes = country_routes(60, delay=0.05)
    worker(CLOSESPIDER_ITEMCOUNT=3).wait()
    [stage] = project.folder.glob("output/.*.run")
    stage.unlink()  # The first release kept none.
    assert "countries.csv (60 rows)" in worker().wait().err
    assert [run["result"] for run in project.run("runs", "--json").json] == ["partial"]


def test_a_lone_workers_csv_does_not_pass_for_the_whole(project, site, worker):
    runs = [worker(OUTPUT_DIR=f"output/{name}") for name in "ab"]
    assert ["have the rest" in run.wait().err for run in runs] == [True, True]
    parts = [project.column(name=f"{name}/countries.partial.csv") for name in "ab"]
    assert sorted(parts[0] + parts[1]) == codes(PAGES)
    assert not list(project.folder.glob("output/*/countries.csv"))


def test_plain_spiders_start_once_and_bad_meta_is_named(project, site):
    project.spiders(f"""
        class Plain(scrapy.Spider):
            name = "plain"
            start_urls = ["{site.url}/slow"]

            def parse(self, response):
                yield {{"url": response.url}}
                yield response.follow("/next", meta={{"page": response}})
    """)
    site.routes["/slow"] = Reply(delay=4)
    for result in [run.wait() for run in [project.start("crawl", "plain") for _ in range(2)]]:
        assert (result.code, "meta['page'] holds a HtmlResponse" in result.err) == (1, True)
    assert site.paths() == ["/slow"]


def test_a_request_that_kills_workers_is_set_aside_alone(project, site):
    project.spiders("""
        import os
        from crawlproj.spiders.countries import CountriesSpider as _Countries

        class Fragile(_Countries):
            name = "fragile"

            def parse_page(self, response):
                if response.url.endswith("/view/3"):
                    os.kill(os.getpid(), 9)
                return super().parse_page(response)
    """)
    site.routes = country_routes(12)
    result = project.crawl("fragile", site, "--workers", 1, REDIS_LEASE_SECS=1, code=1)
    assert f"1 failure:\n  {site.url}/view/3: set aside" in result.err
    assert len(project.rows("fragile.partial.csv")) == 11
    assert f"{site.url}/view/3" in project.run("queue", "status", "fragile").out


def test_workers_give_one_summary_and_one_whole_csv_even_if_one_is_killed(project, site, worker):
    run = worker("", "--workers", 2)
    wait_until(lambda: len(site.log) > 40)
    os.kill(run.children()[0], signal.SIGKILL)
    result = run.wait()
    assert (result.code, project.column(), project.outputs()) == (
        0,
        codes(PAGES),
        ["countries.csv"],
    )
    assert [line.split()[0] for line in result.err.splitlines()] == [
        "countries:",
        "Run",
        "Output:",
        "1",
    ]


@pytest.mark.parametrize("whole_group", [False, True])
def test_stopping_the_parent_stops_its_workers_cleanly(project, site, worker, whole_group):
    run = worker("", "--workers", 2, REDIS_LEASE_SECS=3600, CONCURRENT_REQUESTS=2)
    wait_until(lambda: len(site.log) > 25)
    run.signal(signal.SIGINT) if whole_group else run.process.terminate()
    result = run.wait()
    assert (result.code, "stopped before its end" in result.err) == (1, True), result.err
    state = status(project)
    assert (state["leased"], state["done"]) == (0, len(site.paths()))


def test_a_worker_that_is_busy_at_ctrl_c_still_stops_cleanly(project, site):
    project.spiders("""
        import pathlib, time
        from crawlproj.spiders import countries

        class Busy(countries.CountriesSpider):
            name = "busy"

            def parse_page(self, response):
                if not (sign := pathlib.Path("busy")).exists():
                    sign.touch()
                    time.sleep(2)  # It then hears from the terminal and its parent at once.
                yield from super().parse_page(response)
    """)
    run = project.start("crawl", "busy", "--workers", 1, start_url=site.url, REDIS_LEASE_SECS=3600)
    wait_until((project.folder / "busy").exists)
    run.signal(signal.SIGINT)
    assert run.wait().code == 1
    assert project.run("queue", "status", "busy", "--json").json["leased"] == 0


def test_many_workers_run_a_tiny_crawl_once(project, site, worker):
    site.routes = {"/": links("/view/1"), "/view/1": country("C1")}
    result = worker("", "--workers", 3, HTTPCACHE_ENABLED=False, popen={}).wait()
    assert (result.code, site.paths(), project.outputs()) == (
        0,
        ["/", "/view/1"],
        ["countries.csv"],
    )
    assert "countries.csv (1 row)" in result.err


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_workers_ride_out_a_short_outage(project, site, worker, redis, fault):
    runs = [worker(), worker()]
    wait_until(lambda: len(site.log) > 25)
    redis.stop() if fault == "stop" else redis.freeze()
    wait_until(lambda: "Trying again" in runs[0].err)
    time.sleep(1)
    redis.thaw()
    redis.start()
    assert [run.wait().code for run in runs] == [0, 0]
    assert project.column() == codes(PAGES)


@pytest.mark.parametrize(("fault", "cause"), [("empty", "came back empty"), ("gone", "Gave up")])
def test_losing_redis_is_not_a_finished_crawl(project, site, worker, redis, fault, cause):
    run = worker(REDIS_OUTAGE_SECS=1)
    wait_until(lambda: len(site.log) > 25)
    redis.client.flushall() if fault == "empty" else redis.stop()
    result = run.wait()
    assert (result.code, cause in result.err) == (1, True)
    assert "countries.csv" not in project.outputs()


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ([], {"REDIS_URL": "redis://:SECRET@127.0.0.1:{port}"}, "Can't use Redis at redis://:***@"),
        (["--workers", 2], {"REDIS_URL": "redis://:SECRET@127.0.0.1:{port}"}, "Can't use Redis"),
        ([], {"REDIS_URL": "localhost"}, "not a Redis URL"),
        ([], {"REDIS_URL": "redis://127.0.0.1:{port}/x"}, "not a Redis URL"),
        ([], {"REDIS_URL": "redis://127.0.0.1:{port}/0?foo=1"}, "not a Redis URL"),
        ([], {"JOBDIR": "job"}, "JOBDIR can't be used"),
        (["--workers", 2], {"REDIS_URL": ""}, "needs REDIS_URL"),
        (["--workers", 0], {}, "1 or more"),
        (["--workers", 2, "-O", "x.jsonl"], {}, "overwrite each other"),
    ],
)
def test_clear_errors_at_the_start(project, site, arguments, settings, cause):
    settings = {name: value.format(port=free_port()) for name, value in settings.items()}
    [line] = project.crawl("countries", site, *arguments, code=1, **settings).err.splitlines()
    assert cause in line and "SECRET" not in line


def test_queue_uses_a_spiders_own_server(shop, project, redis):
    shop.spider(f"custom_settings = {{'REDIS_URL': {redis.url()!r}}}")
    assert project.run("queue", "status", "shop", "--json").json == {"state": "none"}
