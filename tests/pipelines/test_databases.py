import asyncio
from contextlib import nullcontext
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pytest

from crawlproj.pipelines.database import Keyed
from crawlproj.pipelines.mysql_table import Table
from crawlproj.pipelines.mysql_types import for_column
from tests.support.databases import mysql_query, stored_rows
from tests.support.project import wait_until
from tests.support.services import free_port
from tests.support.site import codes, country_routes


@pytest.fixture(params=["mongodb", "mysql"])
def backend(request):
    return request.param


@pytest.fixture
def url(project, new_url, backend):
    setting = "MONGO_URL" if backend == "mongodb" else "MYSQL_URL"
    project.settings[setting] = new_url(backend)
    return project.settings[setting]


@pytest.fixture
def server(request, backend):
    return request.getfixturevalue(backend.removesuffix("db"))


def by_id(url):
    return {row["id"]: row for row in stored_rows(url, "things")}


def test_native_types_and_awkward_text(project, emit, url):
    text = "'); DROP TABLE things; -- %s \\ 电影 🎬"
    item = {
        "id": "a",
        "n": 2**40,
        "x": 5.4,
        "ok": True,
        "list": ["é", 1],
        "none": None,
        "a`b %s": text,
    }
    emit(
        f"[{item!r} | {{'when': datetime.datetime(2020, 1, 2, 3)}}, {{'id': 'A'}}, {{'id': 'a '}}]"
    )
    project.crawl("things")
    rows = by_id(url)
    assert rows["a"] == item | {"when": datetime(2020, 1, 2, 3)}
    assert sorted(rows) == ["A", "a", "a "]


def test_a_rerun_changes_rows_and_adds_fields(project, emit, url):
    emit("[{'keyless': 1}, *({'id': n, 'v': 1, 'later': None} for n in range(450))]")
    project.crawl("things")
    emit("[{'keyless': 1}, *({'id': n, 'v': 2.5, 'later': 7, 'new': 'x'} for n in range(450))]")
    project.crawl("things")
    rows = stored_rows(url, "things")
    assert len(rows) == 451
    assert {(r["v"], r["later"], r["new"]) for r in rows if r.get("id") is not None} == {
        (2.5, 7, "x")
    }


def test_the_latest_row_wins_whole(project, emit, url):
    emit("[{'id': 1, '_id': None, 'old': 'x', 'when': datetime.date(2020, 1, 2)}]")
    project.crawl("things")
    emit("[{'id': 1, '_id': None, 'when': datetime.datetime(2020, 1, 2, 3)}]")
    project.crawl("things")
    assert (by_id(url)[1].get("old"), by_id(url)[1]["when"]) == (None, datetime(2020, 1, 2, 3))


@pytest.fixture
def limit_of_16_mb(url, backend):
    """MongoDB's limit for an item, on MySQL too."""
    if backend == "mysql":
        server = url.rpartition("/")[0] + "/mysql"
        mysql_query(server, f"SET GLOBAL max_allowed_packet = {2**24}")
    yield
    if backend == "mysql":
        mysql_query(server, "SET GLOBAL max_allowed_packet = DEFAULT")


@pytest.mark.usefixtures("limit_of_16_mb")
def test_a_bad_item_does_not_take_its_batch_with_it(project, emit, url, backend):
    emit(
        "[*({'id': n, 'v': n} for n in range(50)), {'id': 50, 'v': 10**30},"
        " {'id': 51, 'text': 'x' * 17_000_000}, {'id': 52, 'v': 52}]"
    )
    result = project.crawl("things", code=1)
    assert sorted(by_id(url)) == [*range(50), 52]
    failed = f"output/things.{backend}-failed.jsonl"
    assert [item["id"] for item in project.lines(failed)] == [50, 51]
    assert "2 items could not be stored" in result.err and failed in result.err
    assert len(project.column("id", "things.csv")) == 53


def test_practice_rows_have_their_own_table(project, site, url):
    site.routes = country_routes(2)
    project.crawl("countries", site)
    project.crawl("countries")
    assert [len(stored_rows(url, name)) for name in ("countries", "practice_countries")] == [2, 252]


def test_a_short_outage_holds_the_crawl_back_and_loses_nothing(project, site, url, server):
    site.routes = country_routes(300)
    run = project.start("crawl", "countries", start_url=site.url, DOWNLOAD_DELAY=0.02)
    wait_until(lambda: len(site.log) > 5)
    server.stop(kill=True)
    wait_until(lambda: "The crawl waits" in run.err)
    held_at = len(site.log)
    server.start()
    assert len(site.log) < min(held_at + 50, 300)
    assert run.wait().code == 0
    assert sorted(row["iso"] for row in stored_rows(url, "countries")) == codes(300)


def test_a_long_outage_ends_in_a_file_of_items(project, site, url, server, backend):
    site.routes = country_routes(50)
    settings = {"DOWNLOAD_DELAY": 0.02, "OUTPUT_RETRY_SECS": 1}
    run = project.start("crawl", "countries", start_url=site.url, **settings)
    wait_until(lambda: site.log)
    server.stop(kill=True)
    result = run.wait()
    assert (result.code, "Can't reach" in result.err) == (1, True)
    failed = project.lines(f"output/countries.{backend}-failed.jsonl")
    assert sorted(item["iso"] for item in failed) == codes(50)


def test_an_unreachable_server_stops_the_crawl_before_it_starts(project, site, backend):
    setting = "MONGO_URL" if backend == "mongodb" else "MYSQL_URL"
    project.environment[f"CRAWLPROJ_{setting}"] = (
        f"{backend}://ann:SECRET@127.0.0.1:{free_port()}/db"
    )
    [line] = project.crawl("countries", site, code=1).err.splitlines()
    assert line.startswith(f"Error: {setting}: Can't reach") and "SECRET" not in line
    assert site.log == []


def test_mysql_never_turns_text_into_a_number(project, emit, new_url):
    url = new_url("mysql")
    emit("[{'id': 1, 'v': 7}, {'id': 2, 'v': '007'}]")
    project.crawl("things", MYSQL_URL=url, code=1)
    assert list(by_id(url)) == [1]
    assert "utf8mb4" in mysql_query(url, "SHOW CREATE TABLE things")[0]["Create Table"]


def test_mysql_leaves_somebody_elses_table_alone(project, emit, new_url):
    url = new_url("mysql")
    emit("[{'id': 1}]")
    project.crawl("things", MYSQL_URL=url)
    mysql_query(url, "CREATE TABLE practice_movies (name TEXT)")
    assert "not one of ours" in project.crawl("movies", MYSQL_URL=url, code=1).err


def test_ordinary_python_values(project, emit, url, backend):
    values = (
        "datetime.time(9, 30), datetime.timedelta(minutes=90), __import__('uuid').UUID(int=5), "
        "__import__('http').HTTPMethod.GET, 'cut \\ud83e', float('nan'), [float('nan')]"
    )
    emit(f"({{'id': n, f'v{{n}}': v}} for n, v in enumerate([{values}]))")
    project.crawl("things")
    stored = [row[f"v{n}"] for n, row in sorted(by_id(url).items())]
    assert stored[:5] == ["09:30:00", "1:30:00", str(UUID(int=5)), "GET", "cut \\ud83e"]
    assert str(stored[5:]) == ("[None, [None]]" if backend == "mysql" else "[nan, [nan]]")


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        (1234567890123456789, 0.5, False),
        (0.5, 1234567890123456789, False),
        (5, Decimal("5.25"), False),
        (0.25, Decimal("0.12345678901234567891"), False),
        (1e-30, Decimal("5.25"), False),
        (1234567890123456789, 1e-30, True),
        (1e-30, 1234567890123456789, True),
    ],
)
def test_no_widening_changes_a_mysql_value(new_url, first, second, is_refused):
    async def store(url, *batches):
        await (table := Table(url, "things", 10)).open()
        try:
            for batch in batches:
                await table.upsert([Keyed(n, {"id": n, "v": value}) for n, value in batch])
        finally:
            await table.close()

    for batches in ([[(1, first)], [(2, second)]], [[(1, first), (2, second)]])[: 2 - is_refused]:
        url = new_url("mysql")
        with pytest.raises(ValueError, match="can't hold") if is_refused else nullcontext():
            asyncio.run(store(url, *batches))
        stored = [Decimal(str(row["v"])) for _, row in sorted(by_id(url).items())]
        assert stored == [Decimal(str(value)) for value in (first, second)[: 2 - is_refused]]


def test_a_read_only_mysql_is_waited_for(project, site, new_url):
    url, site.routes = new_url("mysql"), country_routes(100, delay=0.05)
    run = project.start(
        "crawl", "countries", start_url=site.url, MYSQL_URL=url, DOWNLOAD_DELAY=0.02
    )
    wait_until(site.paths)
    mysql_query(url, "SET GLOBAL super_read_only = 1")
    try:
        wait_until(lambda: "The crawl waits" in run.err)
    finally:
        mysql_query(url, "SET GLOBAL read_only = 0")
    assert (run.wait().code, len(stored_rows(url, "countries"))) == (0, 100)


def test_mysqls_own_certificate_authority(project, emit, new_url, mysql):
    if not (authority := mysql.folder / "data/ca.pem").exists():
        pytest.skip("this server makes no certificates of its own")
    emit("[{'id': 1}]")
    url = f"{new_url('mysql')}?ssl_ca={authority}"
    project.crawl("things", MYSQL_URL=url)
    strict = f"{url}&ssl_verify_identity=true"
    assert "CERTIFICATE_VERIFY_FAILED" in project.crawl("things", MYSQL_URL=strict, code=1).err


def test_a_missing_tls_file_is_named(project):
    url = "mongodb://127.0.0.1:1/db?tlsCAFile=missing.pem"
    assert "missing.pem" in project.crawl("countries", MONGO_URL=url, code=1).err


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("date", "03-04-05"),
        ("date", "2020-01-02 10:30"),
        ("decimal", Decimal("1e-25")),
        ("json", [2**70]),
    ],
)
def test_a_value_that_mysql_would_change_is_refused(column, value):
    with pytest.raises(ValueError, match=r"can't hold|would round"):
        for_column(column, "v", value)
