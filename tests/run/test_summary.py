"""What the user is told, and the exit code."""

import gzip
import itertools
import os
import pty

import pytest

from crawlproj.run.summary import Summary
from tests.support import conditions
from tests.support.services import free_port
from tests.support.site import Reply, codes, country, country_routes, redirect


def test_a_good_crawl_is_quiet_and_sums_itself_up(project, site):
    site.routes = country_routes(3)
    del site.routes["/view/2"]
    result = project.crawl("countries", site)
    first, *rest = result.err.splitlines()
    assert first.startswith("countries: 4 pages fetched, 0 from the cache, 2 items, 0 failures, in")
    output = f"Output: output{os.sep}countries.csv (2 rows)"
    unchecked = "Run 1 was not checked, since it is the first run of countries."
    assert rest == ["1 link skipped:", f"  {site.url}/view/2: HTTP 404", unchecked, output]
    assert "DEBUG: Crawled (200)" in project.crawl("countries", site, "-L", "DEBUG").err


def test_a_worker_that_could_not_start_fails_only_an_unfinished_crawl():
    late = Summary("", errors=["Redis is away"])
    whole = Summary.of_workers("x", [late, Summary("x", reason="finished", all_items=1)])
    assert (whole.exit_code, "could not start: Redis is away" in whole.text(1)) == (0, True)
    assert Summary.of_workers("x", [late]).errors == ["Redis is away"]


def test_a_terminal_gets_a_live_line(project, site):
    site.routes = country_routes(3, delay=0.5)
    ours, theirs = pty.openpty()
    project.crawl("countries", site, popen={"stderr": theirs})
    screen = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "\rcountries: 1 page fetched, 0 from the cache, 0 items, 0 failures" in screen


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("", 503), "HTTP 503 on every try"),
        (Reply("", 403), "HTTP 403"),
        (Reply(country("C1"), cut=True), "ResponseDataLossError"),
        (Reply("junk", headers={"Content-Encoding": "gzip"}), "not valid gzip"),
        (country("C1", population="\x1b[2Jmany"), "the parser failed: ValueError"),
        (redirect("/view/1"), "max redirections"),
        (redirect("/user/login"), "it redirects to"),
        ("Solve the CAPTCHA", "HTTPCACHE_BAN_PATTERNS"),
    ],
)
def test_a_lost_page_is_named_and_fails_the_run(project, site, reply, cause):
    site.routes = country_routes(3) | {"/view/1": reply}
    result = project.crawl("countries", site, code=1, HTTPCACHE_BAN_PATTERNS="CAPTCHA")
    assert f"1 failure:\n  {site.url}/view/1: " in result.err
    assert cause in result.err and "\x1b" not in result.err
    assert project.outputs() == ["countries.partial.csv"]


@pytest.mark.fuzz
def test_oversized_endless_and_deep_responses_are_refused_under_a_memory_cap(project, site):
    member = gzip.compress(bytes(50_000_000))
    site.routes = country_routes(5) | {
        "/view/1": Reply(bytes(33 * 1024 * 1024)),
        "/view/2": lambda hit: Reply(itertools.repeat(b"x" * 65536)),
        "/view/3": Reply(member * 100, headers={"Content-Encoding": "gzip"}),
        "/view/4": "<div>" * 1_000_000 + country("C4"),
    }

    result = project.crawl(
        "countries", site, code=1, popen={}, prepare=conditions.memory(700_000_000)
    )
    failures = result.err.partition("4 failures:")[2]
    assert (
        failures.count("DOWNLOAD_MAXSIZE"),
        failures.count("4096") + failures.count("4,096"),
    ) == (3, 1)
    assert project.column(name="countries.partial.csv") == codes(1)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("example.com", "must start with http"),
        ("", "must start with http"),
        ("http://", "no valid host"),
        ("http://127.0.0.1:99999/", "Port out of range"),
        ("http://ann:SECRET@127.0.0.1/", "HTTPAUTH_USER"),
        ("http://127.0.0.1:{port}/", "Connection was refused"),
    ],
)
def test_a_dead_or_malformed_start_url(project, url, cause):
    result = project.crawl("countries", start_url=url.format(port=free_port()), code=1)
    assert cause in result.err and "SECRET" not in result.err
    assert len(result.err.splitlines()) <= 4


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("", 404), "HTTP 404"),
        (redirect("http://127.0.0.1:9/"), "If the site has moved"),
        ("<html>Another site</html>", "No items were found"),
    ],
)
def test_a_start_url_that_gives_nothing(project, site, reply, cause):
    site.routes["/"] = reply
    assert cause in project.crawl("countries", site, code=1).err


@pytest.mark.parametrize(
    ("spider", "options", "cause"),
    [
        ("countrys", {}, "Choose from: countries, movies, site"),
        ("countries", {"starturl": "x"}, "no argument 'starturl'"),
        ("countries", {"OUTPUT_DIR": "scrapy.cfg/out"}, "Can't write to OUTPUT_DIR"),
        ("countries", {"HTTPCACHE_DIR": "../scrapy.cfg/cache"}, "Can't use the cache"),
        (
            "countries",
            {"HTTPCACHE_EXPIRATION_SECS": "1 fortnight"},
            "HTTPCACHE_EXPIRATION_SECS must be",
        ),
        ("countries", {"HTTPCACHE_BAN_PATTERNS": "("}, "HTTPCACHE_BAN_PATTERNS"),
        ("countries", {"PROXIES": "http://ann:SE,CRET@x"}, "PROXIES: entry 1 is not"),
        ("countries", {"BLOOM_ENABLED": True, "BLOOM_ERROR_RATE": 2}, "BLOOM_ERROR_RATE"),
    ],
)
def test_bad_settings_are_named_in_one_line(project, spider, options, cause):
    [line] = project.crawl(spider, code=1, **options).err.splitlines()
    assert line.startswith("Error: ") and cause in line


def test_a_redirect_to_the_login_page_is_asked_for_again(project, site):
    site.routes = country_routes(1) | {"/view/0": [redirect("/user/login"), country("C0")]}
    project.crawl("countries", site, code=1)
    project.crawl("countries", site)
    assert project.column() == ["C0"]


@pytest.mark.parametrize("feed", ["scrapy.cfg/items.jsonl", "/dev/full:jsonl"])
def test_a_feed_that_cannot_be_written_fails_the_run(project, site, feed):
    site.routes = country_routes(1)
    result = project.run("crawl", "countries", "-O", feed, start_url=site.url)
    assert (result.code, "feed" in result.err.splitlines()[-1]) == (1, True)


def test_scrapys_own_tools_disturb_neither_the_csv_nor_reparse(project, site):
    site.routes = country_routes(3)
    project.crawl("countries", site)
    page = f"{site.url}/view/1"
    # Scrapy's own `parse` logs a deprecation warning.
    project.settings |= {"REDIS_URL": f"redis://127.0.0.1:{free_port()}", "LOG_LEVEL": "ERROR"}
    assert project.run("shell", page, "-c", "response.status").out == "200\n"
    assert project.run("fetch", "--spider", "countries", page).err.count("items") == 0
    parsed = project.run("parse", "--spider", "countries", "--pipelines", page, start_url=site.url)
    assert ("Land of C1" in parsed.out, project.column()) == (True, codes(3))
    assert "3 items, 0 failures" in project.run("reparse", "countries").err


def test_a_spider_that_is_not_on_our_base_is_judged_too(project, site):
    project.spiders(f"""
        class Plain(scrapy.Spider):
            name = "plain"
            start_urls = ["{site.url}/"]

            def parse(self, response):
                yield {{"a": 1}}
                raise KeyError("oops")
    """)
    site.routes["/"] = "page"
    assert "KeyError: 'oops' (spiders.py, line 9)" in project.crawl("plain", code=1).err
    assert "1 failure:" in project.run("runspider", "local/spiders.py").err


def test_the_lines_of_workers_have_one_order_whichever_ends_first():
    follower = Summary("x", reason="finished", notes={"csv": "Output"})
    judge = Summary("x", reason="finished", notes={"remarks": "Run 1", "csv": "Output"})
    for workers in ([follower, judge], [judge, follower]):
        assert list(Summary.of_workers("x", workers).notes.values()) == ["Run 1", "Output"]
