"""The backends under a real crawl: switching, sharing, outages and damage."""

import socket
import sqlite3
import time
from contextlib import closing

import pymongo
import pymysql
import pytest

from crawlproj.cache import SetupError
from crawlproj.cache.stores import make_store
from tests.support import conditions, stores
from tests.support.project import wait_until
from tests.support.services import free_port
from tests.support.site import Reply, codes, country, country_routes


def test_each_backend_gives_the_same_csv_and_a_silent_second_run(project, site, cache_url):
    site.routes = country_routes(30)
    project.crawl("countries", site, HTTPCACHE_URL="memory://")
    expected = project.rows()
    project.environment["CRAWLPROJ_HTTPCACHE_URL"] = cache_url
    for _ in range(2):
        project.crawl("countries", site)
        assert project.rows() == expected
    assert len(site.log) == 2 * 32
    assert not project.cache_file.exists()


def test_several_processes_share_a_new_cache(project, site, cache_url):
    site.routes = country_routes(20)
    project.settings["HTTPCACHE_URL"] = cache_url
    runs = [project.start("crawl", "countries", start_url=site.url) for _ in range(3)]
    for result in [run.wait() for run in runs]:
        assert (result.code, "WARNING" in result.err) == (0, False), result.err
    assert project.crawl("countries", site).stats["httpcache/hit"] == 22
    assert project.column() == codes(20)


@pytest.mark.parametrize("scheme", ["mongodb", "mysql"])
@pytest.mark.parametrize("frozen", [False, True])
def test_an_unreachable_server_is_a_clear_error(project, site, scheme, frozen):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if frozen else free_port()
        url = f"{scheme}://ann:SECRET@127.0.0.1:{port}/db"
        result = project.crawl("countries", site, "-L", "DEBUG", HTTPCACHE_URL=url, code=1)
    assert "Error: Can't reach M" in result.err and f"ann:***@127.0.0.1:{port}" in result.err
    assert ("SECRET" in result.err, site.log) == (False, [])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://ann:SECRET@host/db", "Unknown scheme"),
        ("cache.sqlite", "Unknown scheme"),
        ("sqlite://", "has no path"),
        ("file:///pages?zip=1", "one option"),
        ("mongodb://ann:SECRET/x@y@host/db", "not a MongoDB URL"),
        ("mysql://ann:SECRET/x@host/db", "not a MySQL URL"),
        ("mysql://ann:SECRET#x@host/db", "not a MySQL URL"),
    ],
)
def test_a_bad_url_is_named_without_its_password(url, cause):
    with pytest.raises(SetupError, match=cause) as error:
        make_store(url)
    assert "SECRET" not in str(error.value)


def test_paths_are_read_as_people_mean_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forms = ["/a%20b.db", "/./a b.db", f"/{tmp_path}/a b.db", f"{tmp_path}/a b.db", "a b.db"]
    assert {make_store(f"sqlite://{form}").name for form in forms} == {str(tmp_path / "a b.db")}


def test_a_bad_url_fails_a_foreign_crawl_too(probe):
    probe.project.write("plan.json", "[]")
    result = probe.project.run("crawl", "probe", HTTPCACHE_URL="ftp://x")
    assert (result.code, "Unknown scheme" in result.err) == (1, True)


@pytest.mark.parametrize("backend", ["mongodb", "mysql"])
@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_a_crawl_goes_on_through_an_outage(request, project, site, new_url, backend, fault):
    url, server = new_url(backend), request.getfixturevalue(backend.removesuffix("db"))
    last = []

    def page(hit):  # A chain of pages, which goes on until the test ends it.
        number = int(hit.path.rpartition("/")[2] or 0)
        more = "" if last else f'<a href="/index/{number + 1}"></a><a href="/view/{number}"></a>'
        return Reply(country(f"C{number}") + more, delay=0.05)

    site.routes["/robots.txt"], site.default = "", page
    run = project.start("crawl", "countries", start_url=site.url, HTTPCACHE_URL=url)
    wait_until(lambda: len(site.log) > 5)
    server.stop(kill=True) if fault == "stop" else server.freeze()
    wait_until(lambda: "WARNING" in run.err)
    during = len(site.log)
    wait_until(lambda: len(site.log) > during + 20)
    server.thaw()
    server.start()
    back = time.time()
    wait_until(lambda: any(info.stored > back for info in stores.infos(url)))
    last.append(True)
    result = run.wait()
    assert (result.code, result.err.count("WARNING")) == (0, 1), result.err
    assert len(project.rows()) == sum("/view/" in path for path in site.paths())


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_failed_write_does_not_cost_the_page(project, site, new_url, backend):
    url = new_url(backend)
    site.routes = country_routes(3)
    site.routes["/view/1"] = country("C1").encode() + b"<!--" + bytes(range(33, 45)) * 100_000
    settings = {"HTTPCACHE_URL": f"{url}?compress=false", "prepare": conditions.file_size(500_000)}
    result = project.crawl("countries", site, **settings)
    assert (project.column(), result.stats["httpcache/store_error"]) == (codes(3), 1)
    assert "1 page could not be cached" in result.err


@pytest.mark.parametrize("harm", ["cut", "head", "middle"])
def test_a_damaged_database_file_costs_no_row_and_can_be_repaired(project, site, harm):
    pages = 20 if harm == "head" else 200  # The middle of the file must lie among the pages.
    site.routes = country_routes(pages)
    project.crawl("countries", site)
    data = project.cache_file.read_bytes()
    half = len(data) // 2 // 4096 * 4096
    harmed = {
        "cut": data[: half + 100],
        "head": bytes(200) + data[200:],
        "middle": data[:half] + b"\xff" * 8192 + data[half + 8192 :],
    }
    project.cache_file.write_bytes(harmed[harm])
    assert "verify --repair" in project.crawl("countries", site).err
    assert project.column() == codes(pages)
    assert [project.run("cache", "verify", *o).code for o in ([], ["--repair"], [])] == [1, 0, 0]
    assert harm == "head" or project.run("cache", "stats", "--json").json["pages"] > 50
    project.crawl("countries", site)
    assert project.crawl("countries", site).stats["httpcache/hit"] == pages + 2


def test_somebody_elses_file_is_refused_and_left_alone(project, site):
    notes = project.write("notes.txt", "my notes\n" * 100)
    result = project.crawl("countries", site, HTTPCACHE_URL=f"sqlite:///{notes}", code=1)
    assert "is not a SQLite database" in result.err
    assert notes.read_text() == "my notes\n" * 100


def test_a_newer_format_is_refused_and_left_untouched(request, project, site, cache_url):
    stores.put(cache_url, stores.entry("http://a.test/"))

    def set_version(version):
        scheme, sql = (
            cache_url.partition(":")[0],
            f"UPDATE crawlproj_format SET version = {version}",
        )
        name = make_store(cache_url).name
        if scheme == "sqlite":
            with closing(sqlite3.connect(name, isolation_level=None)) as db:
                db.execute(sql)
        elif scheme == "file":
            (project.folder / name / ".crawlproj/format").write_text(f"{version}\n")
        elif scheme == "mongodb":
            with pymongo.MongoClient(cache_url) as client:
                client.get_database().crawlproj_format.update_one(
                    {}, {"$set": {"version": version}}
                )
        else:
            port, database = request.getfixturevalue("mysql").port, name.rpartition("/")[2]
            with pymysql.connect(host="127.0.0.1", port=port, user="root", database=database) as db:
                db.query(sql)
                db.commit()

    before = stores.infos(cache_url)
    set_version(4)
    project.settings["HTTPCACHE_URL"] = cache_url
    for command in (
        ["crawl", "countries"],
        ["cache", "clear", "-y"],
        ["cache", "verify", "--repair"],
    ):
        result = project.run(*command)
        assert (result.code, "format version 4" in result.err) == (1, True), result.err
    set_version(3)
    assert stores.infos(cache_url) == before


def test_mongodb_expires_entries_by_a_ttl_index_that_can_change(new_url):
    url = new_url("mongodb")
    stores.put(url, stores.entry("http://a.test/old", age=500), stores.entry("http://a.test/new"))
    stores.with_store(url, lambda store: store.put_dictionary(b"d" * 16, b"data", 1))
    with pymongo.MongoClient(url) as client:
        for seconds in (1000, 100, 0):
            stores.with_store(url, lambda store, seconds=seconds: store.set_retention(seconds))
            indexes = client.get_database().crawlproj_pages.index_information().values()
            ttls = [index["expireAfterSeconds"] for index in indexes if len(index) > 2]
            assert ttls == ([seconds] if seconds else [])
            if seconds == 100:
                wait_until(lambda: stores.urls(url) == ["http://a.test/new"])
    assert len(stores.with_store(url, lambda store: store.dictionaries())) == 1


def test_uncompressed_files_can_be_found_and_read(project, site):
    site.routes = country_routes(1)
    project.crawl("countries", site, HTTPCACHE_URL="file:///./pages?compress=false")
    [page] = project.folder.glob("pages/127.0.0.1_*/view/0~*.page")
    assert page.read_text().endswith("\n" + country("C0"))
    assert (
        project.crawl("countries", site, HTTPCACHE_URL="file:///./pages").stats["httpcache/hit"]
        == 3
    )
