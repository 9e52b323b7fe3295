"""A run records what it read, and a replay gives the same."""

import itertools
import signal
import time

import pytest

from crawlproj.cache import open_cache
from crawlproj.cache.exchanges.log import Log
from tests.support import stores
from tests.support.project import wait_until
from tests.support.reparsing import items, reparse, was_a_replay
from tests.support.shop import REFRESH
from tests.support.site import Reply, links, redirect

SPIDERS = """
class Twice(scrapy.Spider):
    name = "twice"

    async def start(self):
        yield scrapy.Request(self.start_url + "/stock", cb_kwargs={"left": 2})

    def parse(self, response, left):
        yield {"left": left, "stock": response.text, "id": response.headers["X-Id"].decode()}
        if left:
            more = {"dont_filter": True, "meta": {"cache_refresh": True}}
            yield response.follow("/stock", cb_kwargs={"left": left - 1}, **more)

class Walk(scrapy.Spider):
    name, handle_httpstatus_list = "walk", [403, 500]

    async def start(self):
        yield scrapy.Request(self.start_url + "/")

    def parse(self, response, via=""):
        yield {"url": response.url[len(self.start_url):], "via": via, "text": response.text,
               "is_stale": "stale" in response.flags}
        for link in response.css("a"):
            yield response.follow(link, cb_kwargs={"via": response.url}, errback=self.failed)

    def failed(self, failure):
        yield {"url": failure.request.url, "error": failure.type.__name__}

class Other(Walk):
    name = "other"

class Plain(scrapy.Spider):
    name = "plain"

    async def start(self):
        yield scrapy.Request(self.start_url + "/")

    def parse(self, response):
        yield {"text": response.text, "id": response.headers["X-Id"].decode()}
        yield from response.follow_all(css="a")
"""


@pytest.fixture
def run(project, site):
    """Gives the items of a command. The site numbers its answers."""
    numbers = itertools.count()
    site.default = lambda hit: Reply(f"{hit.path} {next(numbers)}", headers={"X-Id": hit.number})
    site.routes["/robots.txt"] = ""
    project.spiders(SPIDERS)
    return lambda *arguments, **more: items(project, *arguments, start_url=site.url, **more)


def index(site, pages, delay=0):
    site.routes["/"] = lambda hit: Reply(
        links(*(f"/{n}" for n in range(pages))), headers={"X-Id": hit.number}
    )
    usual = site.default
    site.default = lambda hit: (time.sleep(delay), usual(hit))[1]


def recordings(project):
    return stores.with_store(f"sqlite:///{project.cache_file}", lambda s: Log(s).recordings())


def test_every_run_replays_on_every_backend_and_in_a_copy(run, project, site, cache_url, new_url):
    project.settings["HTTPCACHE_URL"] = cache_url
    days = [run("crawl", "twice", **REFRESH) for _ in range(2)]
    assert len({row["stock"] for day in days for row in day}) == 6
    site.log.clear()
    copy = new_url("sqlite")
    assert project.run("cache", "copy", copy, "--json").json["runs"] == 2
    assert project.run("cache", "copy", copy, "--json").json["runs"] == 0
    for url in (cache_url, copy):
        assert run("reparse", "twice", "--as-of", 1, HTTPCACHE_URL=url) == days[0]
        assert run("reparse", "twice", HTTPCACHE_URL=url) == days[1]
    assert (site.log, project.run("cache", "verify", "--json").json["runs"]) == ([], 2)


def test_an_export_carries_the_last_run_or_all(run, project, new_url):
    days = [run("crawl", "twice", **REFRESH) for _ in range(2)]
    assert project.run("cache", "export", "last.warc", "--json").json["runs"] == 1
    project.run("cache", "export", "all.warc.gz", "--all-versions")
    project.settings["HTTPCACHE_URL"] = new_url("file")
    assert project.run("cache", "import", "all.warc.gz", "--json").json["runs"] == 2
    assert [run("reparse", "twice", "--as-of", 1), run("reparse", "twice")] == days


def test_an_export_has_what_its_runs_got_and_its_pages_do_not_count_as_put_in(run, project, site):
    index(site, 2)
    crawled = {spider: run("crawl", spider) for spider in ("plain", "twice")}
    run("crawl", "other", **REFRESH)
    project.run("cache", "export", "last.warc")
    project.settings["HTTPCACHE_URL"] = "sqlite:///./test.sqlite"
    project.run("cache", "import", "last.warc")
    assert {spider: run("reparse", spider) for spider in crawled} == crawled


def test_a_run_that_was_cut_short_is_not_filled_up_with_older_pages(run, project, site):
    site.routes |= {"/": links("/a"), "/a": links("/b"), "/b": links("/c")}
    whole = run("crawl", "walk")
    shallow = run("crawl", "walk", DEPTH_LIMIT=1, **REFRESH)
    stopped = run("crawl", "walk", CLOSESPIDER_PAGECOUNT=2, **REFRESH)
    assert len(whole) > len(shallow) and len(whole) > len(stopped)
    assert run("reparse", "walk", "--as-of", 2) == shallow
    replayed = run("reparse", "walk", "--as-of", 3, code=1)
    assert [row for row in replayed if "error" not in row] == stopped
    assert "the run stopped before it got that far" in project.last.err
    assert run("reparse", "walk") == whole
    assert "looked up by time, as the run had not asked for them" in project.last.err


def test_a_reading_of_the_clock_in_a_url_finds_its_exchange(run, project, site):
    stamped = "response.follow(f\"/stock?_={__import__('time').time_ns()}\","
    project.spiders(SPIDERS.replace('response.follow("/stock",', stamped))
    assert run("crawl", "twice") == run("reparse", "twice")


def test_a_project_with_only_the_addon_replays_its_last_run(foreign, site):
    foreign.spiders(SPIDERS)
    site.routes["/stock"] = [Reply(text, headers={"X-Id": text}) for text in "abc"]
    crawled = items(foreign, "crawl", "twice", start_url=site.url)
    assert items(foreign, "reparse", "twice", start_url=site.url) == crawled
    assert [row["stock"] for row in crawled] == ["c", "b", "a"]


@pytest.mark.parametrize("mode", [[], ["--jobs", 2]], ids=["replay", "page by page"])
def test_another_spider_changes_no_replay_and_a_copy_that_is_put_in_does(run, project, site, mode):
    index(site, 3)
    days = [run("crawl", "plain", **REFRESH) for _ in range(2)]
    run("crawl", "other", **REFRESH)
    assert run("reparse", "plain", *mode) == days[1]
    assert was_a_replay(project.last) == (not mode)
    with open_cache(f"sqlite:///{project.cache_file}") as cache:
        cache[f"{site.url}/1"] = cache[f"{site.url}/1"].replace(body=b"mended")
    assert "mended" in [row["text"] for row in run("reparse", "plain", *mode)]
    assert run("reparse", "plain", "--as-of", 1, *mode) == days[0]
    assert was_a_replay(project.last) == (not mode)
    assert run("reparse", "plain", "--as-of", 2, *mode) == days[1]


def test_failures_and_stale_copies_come_back_as_they_were(run, site):
    site.routes["/"] = links("/old", "/cut", "/locked", "/second-try", "/moved")
    site.routes |= {"/old": ["good", Reply("", 500)], "/cut": Reply("x" * 99, cut=True)}
    site.routes |= {"/locked": ["open", Reply("no", 403)], "/moved": redirect("/there")}
    site.routes["/second-try"] = [Reply("", 500), "at last"]
    days = [run("crawl", "walk", code=1, **REFRESH) for _ in range(2)]
    assert [sum(bool(row.get("is_stale")) for row in day) for day in days] == [0, 1]
    assert any("error" in row for row in days[0])
    site.routes |= dict.fromkeys(["/old", "/cut", "/locked"], "mended")
    run("crawl", "other", **REFRESH)
    assert [run("reparse", "walk", "--as-of", number, code=1) for number in (1, 2)] == days


@pytest.mark.parametrize("slow", ["/a", "/b"])
def test_the_link_that_won_a_race_wins_it_again(run, site, slow):
    site.routes |= {"/": links("/a", "/b"), "/a": links("/shared"), "/b": links("/shared")}
    site.routes[slow] = Reply(links("/shared"), delay=0.4)
    crawled = run("crawl", "walk")
    assert [row["via"].endswith(slow) for row in crawled if row["url"] == "/shared"] == [False]
    assert run("reparse", "walk") == crawled


def test_a_request_that_the_run_never_made_gets_the_copy_of_that_time(run, project, site):
    site.routes |= {
        "/": [links("/extra"), "<i>/extra</i>", links("/extra")],
        "/extra": ["old", "new"],
    }
    for spider in ("other", "walk", "other"):
        run("crawl", spider, **REFRESH)
    project.spiders(SPIDERS.replace('in response.css("a")', 'in response.css("i::text").getall()'))
    for when in ([], ["--as-of", 2]):
        assert [row["text"] for row in run("reparse", "walk", *when)] == ["<i>/extra</i>", "old"]


def test_a_clock_that_steps_back_changes_no_replay(run, project):
    first = run("crawl", "twice")
    settings = project.folder / "local/settings.py"
    usual = settings.read_text()
    settings.write_text(f"{usual}import time, time_machine\n{STEP_BACK}")
    second = run("crawl", "twice", **REFRESH)
    settings.write_text(usual)
    assert run("reparse", "twice") == run("reparse", "twice", "--as-of", 2) == second != first
    assert run("reparse", "twice", "--as-of", 1) == first


STEP_BACK = "time_machine.travel(time.time() - 3600).start()\n"


@pytest.mark.parametrize("way", ["workers", "a pause"])
def test_the_parts_of_a_run_replay_as_one(run, project, site, request, way):
    index(site, 60, delay=0.01)
    if way == "workers":
        url = request.getfixturevalue("redis").url()
        project.crawl("plain", site, "--workers", 2, REDIS_URL=url, CONCURRENT_REQUESTS=2)
    else:
        project.crawl("plain", site, JOBDIR="job", CLOSESPIDER_ITEMCOUNT=5)
        project.crawl("plain", site, JOBDIR="job")
    rows = sorted(project.rows("plain.csv"), key=str)
    run("crawl", "other", **REFRESH)
    assert [len(each.parts) > 1 or way == "workers" for each in recordings(project)[:-1]] == [True]
    assert run("reparse", "plain") == run("reparse", "plain", "--jobs", 2) == rows
    assert (len(rows), was_a_replay(project.last)) == (61, False)


def test_a_killed_run_replays_as_far_as_it_got(run, project, site):
    index(site, 200, delay=0.02)
    crawl = project.start("crawl", "plain", start_url=site.url, CONCURRENT_REQUESTS=2)
    wait_until(lambda: len(site.log) > 60)
    crawl.signal(signal.SIGKILL)
    crawl.wait()
    assert project.run("cache", "verify", "--json").json["runs"] == 1
    assert 55 < len(run("reparse", "plain", "--as-of", 1, code=1)) < 200
    assert run("crawl", "plain") == run("reparse", "plain")


def test_verify_finds_damaged_exchanges_and_no_replay_uses_the_rest(run, project, site):
    async def drop_a_chunk(store):
        [part] = (await Log(store).recordings())[0].parts
        await store.exchanges.delete([(await Log(store).chunk_listings(part.id))[0].ref])

    index(site, 2)
    crawled = run("crawl", "plain")
    stores.with_store(f"sqlite:///{project.cache_file}", drop_a_chunk)
    assert "verify --repair" in reparse(project, "plain", code=1).err
    result = project.run("cache", "verify")
    assert (result.code, "exchanges are missing" in result.out) == (1, True)
    assert (
        project.run("cache", "verify", "--repair").code == project.run("cache", "verify").code == 0
    )
    assert run("reparse", "plain", "--as-of", 1) == crawled
    assert "looked up by time" in project.last.err


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({}, ["plain", "other", "plain"]),
        ({"HTTPCACHE_HISTORY": False}, ["other", "plain"]),
        ({"HTTPCACHE_HISTORY_SECS": 1e-3}, ["other", "plain"]),
        ({"HTTPCACHE_RETENTION_SECS": 1e-3}, []),
        ({"HTTPCACHE_MAX_BYTES": 1}, []),
    ],
)
def test_exchanges_are_pruned_with_the_history(run, project, site, settings, left):
    index(site, 2)
    for spider in ("plain", "other", "plain"):
        run("crawl", spider)
    assert project.run("cache", "prune", "--json", **settings).json["runs"] == 3 - len(left)
    assert [each.first.spider for each in recordings(project)] == left
    project.run("cache", "clear", "--yes")
    assert project.run("cache", "stats", "--json").json["exchange_bytes"] == 0
