"""`scrapy crawl --all` and `scrapy status`, in a project that is not ours."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from itertools import pairwise

import pytest

from tests.support.project import wait_until
from tests.support.shop import REFRESH
from tests.support.site import Reply

BASE = """
import os, time

class Base(scrapy.Spider):
    item_key, pages = "id", 1

    async def start(self):
        for n in range(self.pages):
            yield scrapy.Request(f"{{URL}}/{{self.name}}/{{n}}")

    def parse(self, response):
        return self.parse_item(response)

    def parse_item(self, response):
        for p in response.css("p"):
            yield {{"id": response.url + p.attrib["id"], "price": p.css("b::text").get()}}

URL = {url!r}
"""
PAGE = "".join(f'<p id="{n}"><b>{n}</b></p>\n' for n in range(20))


@pytest.fixture
def fleet(foreign, site):
    site.default, site.routes["/robots.txt"] = PAGE, "User-agent: *\nDisallow: /shut"
    with (foreign.folder / "local/settings.py").open("a") as settings:
        settings.write('COMMANDS_MODULE, DOWNLOAD_DELAY = "crawlproj.commands", 0\n')

    def define(**bodies):
        classes = (f"class S_{n}(Base):\n    name = {n!r}\n    {b}\n" for n, b in bodies.items())
        foreign.spiders(BASE.format(url=site.url) + "".join(classes))

    return define


def status(project, *arguments):
    result = project.run("status", *arguments, "--json")
    lines = {line["spider"]: line for line in map(json.loads, result.out.splitlines())}
    assert result.code == any(line["failing"] for line in lines.values()), result.err
    return lines


def test_each_failure_has_its_cause_and_stops_no_other_spider(fleet, foreign, site):
    needy = {
        "required": "def __init__(self, city): pass",
        "optional": "def __init__(self, city=None): assert city, 'Give a city'",
    }
    names = "fine", "banned", "redesigned", "buggy", "dying", "unbuilt", "shut"
    fleet(**dict.fromkeys(names[:-1], "pages = 2"), **needy)
    assert {line["result"] for line in status(foreign).values()} == {"never run"}
    first = foreign.run("crawl", "--all", "--jobs", 3)
    assert first.code == 0 and "optional is skipped: AssertionError: Give a city" in first.err
    assert "needs -a city=..." in first.out and len(site.paths()) == 12
    site.routes |= {f"/banned/{n}": Reply("no", 403) for n in range(2)}
    site.routes |= {f"/redesigned/{n}": PAGE.replace("b>", "i>") for n in range(2)}
    fleet(
        **dict.fromkeys(names[:3], "pages = 2"),
        buggy="def parse_item(self, response): yield {}['x']",
        dying="def parse(self, response): os._exit(3)",
        unbuilt="def __init__(self, size=None): raise ValueError('no')",
        shut="custom_settings = {'ROBOTSTXT_OBEY': True}",
    )
    second = foreign.run("crawl", "--all", "--jobs", 3, "--json", **REFRESH)
    codes = {line["name"]: line["exit_code"] for line in map(json.loads, second.out.splitlines())}
    assert (second.code, codes) == (1, dict.fromkeys(names, 1) | {"fine": 0})
    lines = status(foreign)
    assert {name: line["cause"].partition(" (")[0] for name, line in lines.items()} == {
        "fine": "",
        "banned": "HTTP 403 on 2 of 2 pages",
        "redesigned": "price: 100% → 0% filled",
        "buggy": "KeyError in parse_item on 1 of 1 page",
        "dying": "it died with exit code 3",
        "unbuilt": "ValueError: no",
        "shut": "no rows, and links skipped: forbidden by robots.txt",
    }
    assert list(lines)[-1] == "fine" and (
        lines["banned"]["rows"],
        lines["banned"]["usual_rows"],
    ) == (0, 40)
    foreign.run("crawl", "banned", **REFRESH)
    assert status(foreign)["banned"]["failing_since"] == lines["banned"]["failing_since"]


def test_one_screen_shows_the_changed_page_and_commands_that_work(fleet, foreign, site):
    fleet(one="")
    foreign.crawl("one")
    site.routes["/one/0"] = PAGE.replace("b>", "i>")
    foreign.crawl("one", code=1, **REFRESH)
    screen, asked = foreign.run("status", "one"), len(site.log)
    assert (
        screen.code == 1
        and '-<p id="0"><b>0</b></p>' in screen.out
        and '"0" → (empty)' in screen.out
    )
    now, then, fix, _ = map(shlex.split, status(foreign, "one")["one"]["commands"].values())
    for command, tags in ((now, "0"), (then, "20")):
        assert foreign.run(*command[1:], "-c", "len(response.css('b'))").out.strip() == tags
    assert "20 changed" in foreign.run(*fix[1:]).out and len(site.log) == asked
    site.routes["/one/0"] = Reply("<h1>Go away</h1>", 403)
    foreign.crawl("one", code=1, **REFRESH)
    assert "+Go away" in foreign.run("status", "one").out
    assert "There is no spider 'two'" in foreign.run("status", "two").err


@pytest.mark.parametrize("addons", [{}, {"crawlproj.addon.ProjectAddon": -1}])
def test_spiders_on_one_host_keep_its_delay_together(fleet, foreign, site, addons):
    fleet(**dict.fromkeys("abc", "pages = 4"))
    addons |= {"crawlproj.cache.Addon": 0}
    assert foreign.run("crawl", "--all", "--jobs", 3, DOWNLOAD_DELAY=0.3, ADDONS=addons).code == 0
    times = sorted(hit.time for hit in site.log)
    # A busy machine can delay one request, and so shorten the gap to the next.
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    assert len(times) == 12 and gaps[3] > 0.25


def test_a_hung_spider_is_ended_and_a_broken_module_named(fleet, foreign):
    fleet(fine="", typo="def __init__(self, size=None): oops")
    foreign.write("local/more/__init__.py", "")
    foreign.write("local/more/bad.py", "raise RuntimeError('oops')")
    foreign.write(
        "local/more/stuck.py",
        """
        import scrapy, time
        class Stuck(scrapy.Spider):
            name, start_urls = "stuck", ["data:,"]
            def parse(self, response):
                time.sleep(600)
        """,
    )
    foreign.settings["SPIDER_MODULES"] = "local.spiders,local.more"
    result = foreign.run("crawl", "--all", "--jobs", 3, RUN_STALL_SECS=20)
    assert result.code == 1 and "local.more.bad can't be loaded: RuntimeError: oops" in result.err
    lines = status(foreign)
    assert lines["stuck"]["cause"].startswith("it hung")
    assert lines["typo"]["cause"].startswith("NameError")
    assert lines["fine"]["result"] == "good"


def test_a_spider_that_is_slow_to_close_has_not_overrun(fleet, foreign):
    fleet(slow="def closed(self, reason): time.sleep(22)")
    assert foreign.run("crawl", "--all", CLOSESPIDER_TIMEOUT=5).code == 0


def test_ctrl_c_stops_all_and_a_run_in_progress_is_not_failing(fleet, foreign, site):
    fleet(**dict.fromkeys("abc", "pages, custom_settings = 500, {'DOWNLOAD_DELAY': 0.05}"))
    run = foreign.start("crawl", "--all", "--jobs", 2, CONCURRENT_REQUESTS=1)
    wait_until(lambda: {path[1] for path in site.paths()} == {"a", "b"})
    assert [line["running"] for line in status(foreign).values()] == [True, True, False]
    run.signal(signal.SIGINT)
    result = run.wait()
    assert result.code == 1 and "1 spider did not start" in result.err
    assert "Traceback" not in result.err
    assert [line["cause"] for line in status(foreign).values()] == ["stopped by shutdown"] * 2 + [
        ""
    ]


def test_a_killed_crawl_and_a_failed_feed_are_failing(fleet, foreign):
    fleet(killed="def parse(self, r): os.kill(os.getpid(), 9)", fed="")
    foreign.run("crawl", "killed")
    foreign.run("crawl", "fed", "-O", "a.jsonl", FEED_EXPORT_BATCH_ITEM_COUNT=1)
    causes = [line["cause"] for line in status(foreign).values() if line["failing"]]
    assert causes == ["killed", "Scrapy has turned the feeds off. Its log has the cause."]
    assert [path.name for path in (foreign.folder / "output").iterdir()] == ["runs.sqlite"]


def test_options_reach_each_spider_and_one_feed_for_all_is_refused(fleet, foreign):
    fleet(a="", b="")
    for feed in ("all.jsonl", "%(time)s.jsonl"):
        assert "Put %(name)s in its name" in foreign.run("crawl", "--all", "-O", feed).err
    assert (
        foreign.run("crawl", "--all", "-O", "%(name)s-%(tag)s.jsonl", tag="x", JOBDIR="job").code
        == 0
    )
    assert [len(foreign.lines(f"{name}-x.jsonl")) for name in "ab"] == [20, 20]
    assert foreign.run("crawl", "--all", "--fail-on", "unchecked", tag="y").code == 1


def test_our_own_spiders_run_with_workers_and_site_is_skipped(project, redis):
    result = project.run(
        "crawl", "--all", "--workers", 2, REDIS_URL=redis.url(), CLOSESPIDER_PAGECOUNT=9
    )
    assert result.code == 0 and "site is skipped: The spider site needs" in result.err, result.err


def test_a_crawl_that_is_overtaken_keeps_its_number_and_replaces_nothing(shop, project):
    reached, gate = threading.Event(), threading.Event()

    def slow(path):
        if path == "/p/39" and not reached.is_set():
            reached.set()
            gate.wait(60)

    shop.broken = slow
    first = project.start("crawl", "shop", start_url=shop.site.url)
    wait_until(
        lambda: len(shop.site.paths()) == 51 or (reached.is_set() and "/p/0" in shop.site.paths())
    )
    shop.prices = dict.fromkeys(shop.prices, 11)
    shop.crawl(**REFRESH)
    gate.set()
    result = first.wait()
    assert result.code == 0 and "run 2 began later, and ended first" in result.err
    assert [(run["number"], run["result"]) for run in shop.runs()] == [(1, "stale"), (2, "good")]
    assert set(project.column("price", "shop.csv")) == {"11"}
    assert {change["run"] for change in shop.changes("--since", "2001-01-01")} == {2}
    assert {change["run"] for change in shop.changes("--until", 1)} <= {1}


def test_a_closed_pipe_does_not_hide_a_failing_spider(shop, project):
    shop.broken = lambda path: Reply("no", 403)
    shop.crawl(code=1)
    run = project.start("status", popen={"stdout": subprocess.PIPE})
    run.process.stdout.close()
    assert run.wait().code != 0 and "Traceback" not in run.err


def test_json_into_a_closed_pipe_is_quiet(shop, project):
    run = project.start(
        "crawl", "shop", "--json", start_url=shop.site.url, popen={"stdout": subprocess.PIPE}
    )
    run.process.stdout.close()
    result = run.wait()
    assert (result.code, "Traceback" in result.err, "Broken" in result.err) == (0, False, False)


SCRIPT = """
import scrapy, sys
from scrapy.crawler import AsyncCrawlerProcess

class A(scrapy.Spider):
    name = "a"
    async def start(self):
        for page in ("full", "empty"):  # An empty start page is doubted, in the cache.
            yield scrapy.Request(f"{sys.argv[1]}/{self.name}/{page}")
    def parse(self, response):
        if "full" in response.url:
            yield {"url": response.url}

class B(A):
    name = "b"

addons = {"crawlproj.cache.Addon": 0, "crawlproj.run.Addon": 1}
settings = {"ADDONS": addons, "HTTPCACHE_URL": sys.argv[2], "LOG_LEVEL": "WARNING"}
process = AsyncCrawlerProcess(settings | {"TELNETCONSOLE_ENABLED": 0, "REMOTE_CONTROL_ENABLED": 0})
crawlers = [process.create_crawler(each) for each in (A, B)]
for crawler in crawlers:
    process.crawl(crawler)
process.start()
print(*(crawler.stats.get_value("run/result") for crawler in crawlers))
"""


def test_two_crawlers_of_one_script_end_together(foreign, site, new_url, tmp_path):
    together = threading.Barrier(4)
    site.default = lambda hit: str(together.wait(60))
    command = [sys.executable, "-c", SCRIPT, site.url, new_url("mongodb")]
    done = subprocess.run(
        command, cwd=tmp_path, env=foreign.environment, capture_output=True, timeout=120
    )
    assert done.stdout == b"good good\n", done.stderr
