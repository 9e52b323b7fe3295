"""The command, the backends, and what goes wrong."""

import os
import socket
import subprocess

from tests.support import stores
from tests.support.browsing import Browse
from tests.support.project import wait_until
from tests.support.site import Reply, country, country_routes

PAGE = "http://shop.test/p/1"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_every_backend_shows_its_pages_and_names_a_damaged_one(foreign, cache_url):
    versions = [stores.entry(PAGE, b"<p>%d euros</p>" % n, age=100 - n) for n in range(20)]
    stores.put(cache_url, *versions, stores.entry("http://shop.test/p/2", b"<p>euros</p>"))
    stores.damage(cache_url, "/p/2")
    before, browse = stores.infos(cache_url), Browse(foreign, HTTPCACHE_URL=cache_url)
    assert browse().texts("#cache td")[:5] == ["shop.test", "2", "2", "0", "19"]
    found = browse("pages", text="EUROS")
    assert found.texts(".excerpt") == ["19 euros"] and "1 damaged page" in found.html
    assert browse("pages", text="7 euros", versions="on").texts(".excerpt") == [
        "17 euros",
        "7 euros",
    ]
    early = browse("page", url=PAGE, entry=stores.key(PAGE).hex(), version=2, tab="text")
    assert early.texts("pre") == ["1 euros"] and "Later versions" in early.html
    assert early.texts(".timeline b") == [str(number) for number in range(12, 0, -1)]
    assert "<p>4 euros</p>" in browse("frame", url=PAGE, version=5).html
    assert browse("page", url=PAGE, tab="compare", old=3, version=9).texts("mark") == ["2", "8"]
    tried = browse("selector", url=PAGE, query="p::text")
    assert tried.texts("#alike .trial > div") == ["failed It is damaged.", "19 euros"]
    damaged = browse("page", url="http://shop.test/p/2")
    assert damaged.status == 422 and "scrapy cache verify" in damaged.alert
    assert stores.infos(cache_url) == before


def test_it_starts_on_nothing_and_follows_a_running_crawl(project, site):
    browse = Browse(project)
    assert all("scrapy crawl countries" in browse(screen).html for screen in ("", "pages"))
    assert not project.cache_file.exists() and not (project.folder / "output").exists()
    may_end = []

    def held(hit):
        wait_until(lambda: may_end)
        return Reply("no", 500)

    site.routes = country_routes(3) | {"/view/1": country("C1"), "/view/2": held}
    crawl = project.start("crawl", "countries", start_url=site.url, RETRY_ENABLED=False)
    wait_until(lambda: f"{site.url}/view/1" in browse("pages").texts(".hit a"))
    assert "still going" in browse("run", number=1).html
    may_end.append(True)
    assert crawl.wait().code == 1
    assert browse().texts("#spiders .cause")[0] == "HTTP 500 on 1 of 4 pages"
    ended = browse("run", number=1)
    assert ended.texts(".key") == ["C0 Land of C0", "C1 Land of C1"]
    assert f"{site.url}/view/2" in ended.texts(".lines")[0]


def test_a_run_has_the_remarks_of_all_its_workers(project, site, redis):
    site.routes = country_routes(20)
    project.settings |= {"REDIS_URL": redis.url(), "RETRY_ENABLED": False}
    project.crawl("countries", site)
    site.routes |= {f"/view/{n}": Reply("no", 500) for n in (1, 12)} | {"/view/2": Reply("", 404)}
    project.crawl("countries", site, "--workers", 2, HTTPCACHE_REFRESH=True)
    assert Browse(project)("run", number=2).texts(".lines li") == [
        "2 pages served from an expired copy, as the site failed",
        "1 link skipped:",
        f"{site.url}/view/2: HTTP 404 Page",
    ]


def test_a_url_is_found_as_people_read_it_and_a_cut_file_is_called_damaged(foreign, tmp_path):
    stores.put(url := f"file:///{tmp_path}/pages", stores.entry(page := f"{PAGE}/%C3%BC%20x"))
    browse = Browse(foreign, HTTPCACHE_URL=url)
    assert browse("pages", url="1/ü x").texts(".hit a") == [page]
    [file] = (tmp_path / "pages").rglob("*.page")
    file.write_bytes(file.read_bytes()[:30])
    assert "damaged" in browse("page", url=page).alert


def test_a_database_that_is_away_gives_a_message_until_it_is_back(foreign, mongo, new_url):
    stores.put(url := new_url("mongodb"), stores.entry(PAGE))
    mongo.freeze()
    browse = Browse(foreign, HTTPCACHE_URL=url)
    overview, page = browse(), browse("page", url=PAGE)
    assert "No runs yet" in overview.html and str(mongo.port) in overview.alert
    assert page.status == 503 and str(mongo.port) in page.alert
    mongo.thaw()
    assert browse("pages").texts(".hit a") == [PAGE]


def test_a_wrong_address_or_value_gives_its_cause(foreign, cache):
    stores.put(cache, stores.entry(PAGE), stores.entry("http://shop.test/bin", kind="binary"))
    browse = Browse(foreign)
    for screen, parameters, cause in [
        ("nowhere", {}, "no such view"),
        ("run", {"number": 7}, "no run 7"),
        ("run", {"number": "9" * 30}, "not a whole number"),
        ("runs", {"series": 1}, "no such runs"),
        ("row", {"series": 1, "key": "\0"}, "has had the key"),
        ("page", {}, "needs a page's whole URL"),
        ("page", {"url": "http://["}, "Give a whole URL"),
        ("page", {"url": f"{PAGE}/{'x' * 20_000}"}, PAGE),
        ("page", {"url": PAGE, "version": 2}, "no version 2"),
        ("page", {"url": PAGE, "tab": "x"}, "no such view"),
        ("page", {"url": PAGE, "entry": "x"}, "not an entry's id"),
        ("pages", {"status": "ok"}, "not a status"),
        ("pages", {"older_than": "soon"}, "not an age"),
        ("pages", {"as_of": "3"}, "run 3 is not on record"),
        ("pages", {"offset": -1}, "not a whole number"),
        ("pages", {"text": "(", "regex": "on"}, "not a regular expression"),
        ("selector", {"url": PAGE, "query": "//p["}, "as XPath"),
        ("selector", {"url": PAGE, "query": "p::before"}, "as CSS"),
        ("selector", {"url": PAGE, "query": "p", "language": "follow"}, "is none of"),
        ("selector", {"url": PAGE, "query": "p", "like": "("}, "not a regular expression"),
        ("selector", {"url": "http://shop.test/bin", "query": "p"}, "not text"),
    ]:
        view = browse(screen, **parameters)
        assert view.status < 500 and cause in view.alert, (screen, parameters)
    foreign.write("output/runs.sqlite", "no database" * 100)
    assert "Can't use the record of runs" in browse().alert
    assert browse("pages").status == 200


def test_work_ends_when_its_reader_leaves_and_no_process_outlives_the_server(foreign, cache):
    stores.put(cache, stores.entry(PAGE, b"a" * 200))
    browse = Browse(foreign)
    endless, first = browse.url("pages", text="(a+)+b", regex="on"), browse.run.children()

    def wait_for_progress(response):
        seen = b""
        while b"Working" not in seen:
            seen += (piece := response.read1())
            assert piece

    with browse.open(endless) as response:
        wait_for_progress(response)
    wait_until(lambda: not all(map(is_running, first)))
    with browse.open(endless) as response:
        wait_for_progress(response)
        for pid in browse.run.children():
            os.kill(pid, 9)
        assert b"has died" in response.read()
    wait_until(lambda: not browse.run.children())
    with browse.open(endless) as response:
        wait_for_progress(response)
        workers = browse.run.children()
        browse.run.process.terminate()
        result = browse.run.wait()
    assert (result.code, "Traceback" in result.err) == (0, False)
    assert workers and not any(map(is_running, workers))


def test_it_opens_a_browser_and_takes_a_port_and_a_spiders_settings(foreign, tmp_path):
    stores.put(own := f"file:///{tmp_path}/own", stores.entry(PAGE))
    foreign.spiders(f"""
        print("A project may print as it is imported.", file=__import__("sys").__stdout__)
        class Own(scrapy.Spider):
            name, custom_settings = "own", {{"HTTPCACHE_URL": {own!r}}}
    """)
    opener = foreign.write("opener", '#!/bin/sh\necho "$1" > opened.tmp; mv opened.tmp opened\n')
    opener.chmod(0o755)
    foreign.environment["BROWSER"] = str(opener)
    browse = Browse(foreign, "--spider", "own")
    assert browse("pages").texts(".hit a") == [PAGE] and not (foreign.folder / "opened").exists()
    run = foreign.start("browse")
    wait_until((foreign.folder / "opened").exists)
    assert (foreign.folder / "opened").read_text() in run.out
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = foreign.run("browse", "--port", port := taken.getsockname()[1])
    assert refused.code == 1 and f"port {port}: Address already in use" in refused.err
    wrong = foreign.run("browse", HTTPCACHE_URL="ftp://x")
    assert wrong.code == 1 and "HTTPCACHE_URL" in wrong.err
