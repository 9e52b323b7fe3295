"""Crawls as of a date."""

import hashlib
import random
import tarfile
import time
from collections import defaultdict
from datetime import UTC, date, datetime

import pytest

from crawlproj.cache import open_cache
from crawlproj.utils.times import as_of_label, parse_moment, timestamp
from tests.support import conditions, stores
from tests.support.databases import stored_rows
from tests.support.fuzz import EXAMPLES
from tests.support.probe import OFFLINE, default_cache
from tests.support.recorded import SHARED, needs_recordings
from tests.support.site import Reply, codes, country_routes, redirect, with_etag

REFRESH = {"HTTPCACHE_REFRESH": True}
VERSIONS = SHARED / "data/history/versions.tar.xz"


def now():
    return datetime.now(UTC).isoformat(timespec="microseconds")


def test_each_day_comes_back_as_it_was_and_nothing_is_changed(probe, site, cache_url):
    probe.project.settings["HTTPCACHE_URL"] = cache_url
    site.routes = {"/a": "one", "/to": redirect("/a", 301), "/tagged": with_etag("same")}
    days = [(probe.bodies("/a", "/to", "/tagged"), now())]
    site.routes |= {"/a": "two", "/to": redirect("/new", 301), "/new": "new"}
    days.append((probe.bodies("/a", "/to", "/tagged", **REFRESH), now()))
    before = stores.infos(cache_url), len(site.log)
    for bodies, when in days:
        assert probe.bodies("/a", "/to", "/tagged", HTTPCACHE_AS_OF=when) == bodies
    [missing] = probe.bodies("/new", HTTPCACHE_AS_OF=days[0][1])
    assert "not fetched by then" in missing
    assert (stores.infos(cache_url), len(site.log)) == before


def test_a_failure_holds_only_for_as_long_as_the_spider_was_given_it(probe, site, new_url):
    refused, days = Reply("refused", 403), []
    site.routes["/a"] = [refused, "good", refused, refused, "good"]
    for settings in ({}, {}, REFRESH, {}, REFRESH, REFRESH):  # The fourth is a hit.
        days.append((probe.bodies("/a", **settings), now()))
    assert [bodies for bodies, _ in days] == [["refused"], ["good"]] * 3
    project, (copied, imported) = probe.project, (new_url("sqlite") for _ in range(2))
    project.run("cache", "copy", copied)
    project.run("cache", "export", "all.warc", "--all-versions")
    project.run("cache", "import", "all.warc", HTTPCACHE_URL=imported)
    said = ["refused", "good", "refused", "refused", "refused", "good"]  # A hit is not the site's.
    for (bodies, when), by_the_site in zip(days, said, strict=True):
        assert probe.bodies("/a", HTTPCACHE_AS_OF=when) == bodies
        for url in (default_cache(probe), copied, imported):
            shown = "cache", "show", f"{site.url}/a", "--raw", "--as-of", when
            assert project.run(*shown, HTTPCACHE_URL=url).out == by_the_site
    assert "a failure that has ended" in project.run("cache", "ls").out
    failures = project.run("cache", "history", f"{site.url}/a").err.split()[-3]
    assert project.run("cache", "show", "--entry", failures, "--raw").out == "refused"


def test_a_stand_in_ends_a_failure(probe, site):
    site.routes["/a"] = ["good", Reply("refused", 403), Reply("down", 500)]
    live = [probe.bodies("/a", RETRY_TIMES=0, **REFRESH) for _ in range(3)]
    assert live == [["good"], ["refused"], ["good"]]
    assert probe.bodies("/a", **OFFLINE) == probe.bodies("/a", HTTPCACHE_AS_OF=now()) == ["good"]


def test_an_old_failure_does_not_answer_for_a_deleted_version(probe, site):
    site.routes["/a"] = [Reply("refused", 403), "one", "two"]
    days = [(probe.bodies("/a", HTTPCACHE_HISTORY=False, **REFRESH), now()) for _ in range(3)]
    assert "not in the cache" in probe.bodies("/a", HTTPCACHE_AS_OF=days[1][1])[0]
    assert "no answer to 1 request offline" in probe.result.err


def test_a_paging_header_makes_a_version_and_a_request_id_does_not(probe, site):
    heads = [{"Link": "<2>", "X-Id": "1"}, {"Link": "<2>", "X-Id": "2"}, {"Link": "<3>"}]
    site.routes["/a"] = [Reply("[]", headers=head) for head in heads]
    for _ in heads:
        probe("/a", **REFRESH)
    with open_cache(default_cache(probe)) as cache:
        versions = cache.versions(f"{site.url}/a")
    assert [version.response.headers["Link"] for version in versions] == [b"<2>", b"<3>"]


def test_it_never_replaces_todays_output(project, site, new_url, redis):
    project.settings |= {"MONGO_URL": new_url("mongodb"), "REDIS_URL": redis.url()}
    feeds = project.folder / "local/settings.py"
    feeds.write_text(feeds.read_text() + 'FEEDS = {"rows.jsonl": {"format": "jsonl"}}\n')
    site.routes = country_routes(2)
    project.crawl("countries", site)
    then, site.routes = now(), country_routes(3)
    site.routes["/view/0"].body = site.routes["/view/0"].body.replace("1,000", "7")
    project.crawl("countries", site, **REFRESH)
    project.crawl("countries", site, "--as-of", then)
    [dated] = set(project.outputs()) - {"countries.csv"}
    assert dated.startswith(f"countries.as-of-{datetime.fromisoformat(then).astimezone().date()}T")
    assert (project.column(name=dated), project.column()) == (codes(2), codes(3))
    assert 7 in [
        row["population"] for row in stored_rows(project.settings["MONGO_URL"], "countries")
    ]
    feed = dated.replace("countries", "rows").replace(".csv", ".jsonl")
    assert (len(project.lines("rows.jsonl")), len(project.lines(feed))) == (5, 2)
    fetched = project.run("fetch", f"{site.url}/view/0", HTTPCACHE_AS_OF=then)
    shell = project.run("shell", f"{site.url}/view/0", "-c", "response.text", HTTPCACHE_AS_OF=then)
    assert "1,000" in fetched.out and "1,000" in shell.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--as-of", "last week"], "is not a date"),
        (["--as-of", ""], "is not a date"),
        (["--as-of", "1d", "-s", "HTTPCACHE_ENABLED=0"], "needs the cache"),
    ],
)
def test_a_wrong_date_sends_nothing(project, site, arguments, cause):
    assert cause in project.crawl("countries", site, *arguments, code=1).err
    assert site.log == []


def test_a_date_means_its_end_in_local_time(monkeypatch):
    monkeypatch.setenv("TZ", "XXX-2")
    time.tzset()
    try:
        texts = "1970-01-02", "19700102", "1970-01-02 23:59:59", "1970-01-02t21:59:59z"
        assert {parse_moment(text) for text in texts} == {2 * 86400 - 7200 - 0.000001}
        assert parse_moment("1970-01-01T01:00:00.5+01:00") == 0.5
        assert parse_moment("2h") == pytest.approx(time.time() - 7200, abs=60)
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.fuzz
def test_any_text_is_a_moment_that_can_be_shown_or_is_named_as_wrong():
    chance = random.Random(1)
    parts = (
        ["2026-03-01", "0001-01-01", "9999-12-31", "1969-12-31", "20260230", "7", "9" * 400, "٣"],
        ["", "", "T00:00", " 23:59:59", "t09:30:15.5", "T24", "d", "w", ".", "\0", "\ud800"],
        ["", "", "Z", "+23:59", "-23:59", "s"],
    )
    for _ in range(EXAMPLES * 10):
        text = "".join(map(chance.choice, parts))
        try:
            moment = parse_moment(text)
        except ValueError as error:
            assert repr(text.strip()) in str(error)
        else:
            assert as_of_label(moment), text
            if 0 < moment < 4e9:
                assert parse_moment(timestamp(moment)) == pytest.approx(moment, abs=1), text


def test_the_mapping_takes_a_date_and_lists_versions(new_url):
    url, page = new_url("sqlite"), "http://a.test/"
    old, new = stores.entry(page, b"old", age=9 * 86400), stores.entry(page, b"new", age=60)
    stores.put(url, old, new, stores.entry(f"{page}later"))
    with open_cache(url, as_of="7d") as cache:
        assert {name: response.text for name, response in cache.items()} == {page: "old"}
        assert len(cache.versions(page)) == 1
        with pytest.raises(ValueError, match="can't be changed"):
            cache[page] = "other"
    with open_cache(url, as_of=date(2001, 1, 1)) as cache:
        assert len(cache) == 0
    with open_cache(url, expiration_secs=1) as cache:
        first, second = cache.versions(page)
        assert (first.response.text, second.response.text) == ("old", "new")
        assert first.last_seen.timestamp() == pytest.approx(old.validated, abs=0.001)


@pytest.mark.parametrize("locked", ["folder", "file"])
def test_a_read_only_cache_is_read_and_left_alone(probe, site, locked):
    site.routes["/a"] = "page"
    probe("/a")
    project, file = probe.project, probe.project.cache_file
    (file.parent if locked == "folder" else file).chmod(0o500)
    try:
        for arguments in (
            "crawl probe -O again.jsonl -s HTTPCACHE_IGNORE_MISSING=1",
            "cache export pages.warc",
            "cache verify",
        ):
            done = project.run(*arguments.split(), prepare=conditions.no_privileges)
            assert (done.code, done.err) == (0, "")
        refused = project.run("cache", "clear", "-y", prepare=conditions.no_privileges)
    finally:
        file.parent.chmod(0o700)
    assert (refused.code, "readonly" in refused.err) == (1, True)
    assert project.lines("again.jsonl")[0]["body"] == "page"
    assert [path.name for path in file.parent.iterdir()] == [file.name]
    assert probe.bodies("/a", **OFFLINE) == ["page"] and stores.urls(default_cache(probe))


DAYS = """
    import datetime, hashlib, json, pathlib
    from scrapy.crawler import AsyncCrawlerRunner

    class Pages(scrapy.Spider):
        name = "pages"

        def parse(self, response):
            self.found[response.url.rpartition("/")[2]] = hashlib.sha256(response.body).hexdigest()

    class Days(scrapy.Spider):
        name, custom_settings = "days", {"HTTPCACHE_ENABLED": False}

        async def crawl(self, **settings):
            own, found = scrapy.utils.project.get_project_settings(), {}
            own.setdict(settings | {"HTTPCACHE_URL": self.cache, "EXTENSIONS": {}}, "cmdline")
            own["METAREFRESH_ENABLED"] = False  # One page would lead to the real site.
            await AsyncCrawlerRunner(own).crawl(Pages, start_urls=self.urls.split(), found=found)
            return found

        async def start(self):
            ends = []
            for _ in range(int(self.days)):
                await self.crawl(HTTPCACHE_REFRESH=True)
                ends.append(datetime.datetime.now(datetime.UTC))
            for end in ends:
                yield await self.crawl(HTTPCACHE_AS_OF=end)
"""


@needs_recordings
def test_48_days_of_real_pages_come_back_exactly(foreign, site, cache_url):
    """All 48 on the default backend. The others hold the same bytes, and take the first days."""
    days = 48 if cache_url.startswith("sqlite") else 5
    pages = defaultdict(list)
    with tarfile.open(VERSIONS) as archive:
        read = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    for name in sorted(read):
        pages[name.split("/")[-2]].append(read[name])
    site.routes = {f"/{name}": list(bodies) for name, bodies in pages.items()}
    foreign.spiders(DAYS)
    urls = " ".join(site.url + path for path in site.routes)
    foreign.crawl("days", None, "-O", "days.jsonl", days=days, urls=urls, cache=cache_url)
    assert foreign.lines("days.jsonl") == [
        {name: hashlib.sha256(bodies[day]).hexdigest() for name, bodies in pages.items()}
        for day in range(days)
    ]
    assert len(site.log) == days * 4
