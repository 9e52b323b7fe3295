"""STATE_URL carries the record and the cache between machines that keep nothing."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import closing

import pytest
from filelock import FileLock
from scrapy.settings import Settings

from crawlproj.run.state.bucket import Bucket
from crawlproj.run.state.manifests import Manifest, read_manifest, write_manifest
from tests.support import stores
from tests.support.project import wait_until
from tests.support.reparsing import items
from tests.support.shop import REFRESH, Shop


@pytest.fixture(params=["file", "s3"])
def place(request, tmp_path):
    """The environment that names a new, empty state."""
    if request.param == "file":
        (tmp_path / "bucket").mkdir()
        return {"CRAWLPROJ_STATE_URL": (tmp_path / "bucket").as_uri()}
    s3 = request.getfixturevalue("s3")
    return s3.environment() | {"CRAWLPROJ_STATE_URL": s3.url(uuid.uuid4().hex)}


@pytest.fixture
def machine(make_project, site, place):
    """Gives a new machine. All of them crawl one shop."""
    shops = []

    def new():
        shop = Shop(make_project(), site, products=12)
        shop.project.environment |= place
        shops.append(shop)
        site.default = shops[0]._answer
        return shop

    return new


def bucket_at(place):
    return Bucket(place["CRAWLPROJ_STATE_URL"], Settings(place))


def results(shop):
    return [run["result"] for run in shop.runs()]


def test_each_night_is_checked_against_the_last_and_few_snapshots_stay(machine, place, site):
    (first := machine()).crawl()
    first.prices, prices = {0: 10}, first.prices
    assert "rows: 12 → 1" in machine().crawl(code=1, **REFRESH).err
    first.prices = prices
    machine().crawl()
    assert machine().crawl() and site.paths() == []
    assert len(items(machine().project, "reparse", "shop", "--as-of", 2)) == 1
    assert results(first) == ["good", "suspect", "good", "good"]
    first.project.run("cache", "rm", f"{site.url}/p/1")
    assert machine().crawl() and site.paths() == ["/p/1"]
    assert len(bucket_at(place).times("snapshots")) == 3 * 2


def test_all_spiders_go_into_one_snapshot(machine, place, site):
    shop = machine()
    with (shop.project.folder / "local/spiders.py").open("a") as spiders:
        spiders.write("class Other(Shop): name = 'other'\n")
    result = shop.project.run("crawl", "--all", start_url=site.url, SPIDER_MODULES="local.spiders")
    assert result.code == 0 and len(read_manifest(bucket_at(place)).snapshots) == 1
    assert len(machine().project.run("runs", "--json").json) == 2


def held_up(shop, site, **settings):
    """A crawl that is under way, and the event that lets it go on."""
    gate, reached = threading.Event(), threading.Event()

    def wait(path):
        if not reached.is_set():
            reached.set()
            gate.wait(100)

    shop.broken = wait
    run = shop.project.start("crawl", "shop", start_url=site.url, **settings)
    assert reached.wait(60), run.err
    return run, gate


def test_a_second_machine_is_told_and_a_dead_one_blocks_only_for_a_while(machine, site):
    first, second = machine(), machine()
    run, gate = held_up(first, site)
    assert "has been using STATE_URL" in second.crawl(code=1).err and not site.paths()
    assert "Another command here" in first.crawl(code=1).err
    run.signal(signal.SIGKILL)
    run.wait()
    gate.set()
    run, gate = held_up(first, site, STATE_LEASE_SECS=1, **REFRESH)  # It knows its own hold.
    run.signal(signal.SIGKILL)
    gate.set()
    wait_until(lambda: second.project.run("crawl", "shop", start_url=site.url).code == 0)
    assert "Since run" in first.crawl().err


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_a_record_that_was_swapped_does_not_replace_the_buckets(machine):
    shop = machine()
    path = shop.project.folder / "output/runs.sqlite"
    shop.crawl()
    backup = path.read_bytes()
    shop.crawl()
    path.write_bytes(backup)
    assert "Since run 2" in shop.crawl().err
    path.unlink()
    shop.crawl(STATE_URL="")
    assert "has 1 run that the newer state" in shop.crawl(code=1).err


def test_a_machine_that_was_taken_for_dead_loses_nothing_silently(machine, site, place):
    first, second = machine(), machine()
    run, gate = held_up(first, site, STATE_LEASE_SECS=1)
    run.signal(signal.SIGSTOP)
    wait_until(lambda: second.project.run("crawl", "shop", start_url=site.url).code == 0)
    run.signal(signal.SIGCONT)
    gate.set()
    result = run.wait()
    assert result.code == 1 and "Another machine has taken STATE_URL" in result.err
    assert machine().runs() == second.runs() != first.runs()
    assert "has 1 run that the newer state" in first.crawl(code=1).err
    (first.project.folder / "output/runs.sqlite").rename(first.project.folder / "mine.sqlite")
    assert "Since run 1" in first.crawl().err


def test_local_runs_go_into_an_empty_bucket_and_are_never_overwritten(machine, place):
    first, second = machine(), machine()
    for shop in (first, second, second):
        shop.crawl(STATE_URL="")
    first.crawl()
    first.crawl(STATE_URL="")
    first.crawl()
    assert len(machine().runs()) == 4
    assert "has 2 runs that the newer state" in second.crawl(code=1).err
    assert len(second.runs()) == 2 and not read_manifest(bucket_at(place)).lease


def test_with_a_database_as_the_cache_only_the_record_travels(machine, place, new_url):
    url = new_url("mongodb")
    machine().crawl(HTTPCACHE_URL=url)
    assert "Since run 1" in machine().crawl(HTTPCACHE_URL=url).err
    assert list(read_manifest(bucket_at(place)).current["files"]) == ["runs.sqlite"]


def test_only_one_writer_gets_a_number_even_after_a_long_sleep(place):
    bucket = bucket_at(place)
    assert all(write_manifest(bucket, Manifest(number)) for number in range(1, 15))
    for number in (14, 2):
        assert not write_manifest(bucket, Manifest(number, lease={"id": "late"}))
    assert read_manifest(bucket) == Manifest(14)


def test_a_bucket_that_cannot_be_used_is_an_error_that_shows_no_key(shop, s3, tmp_path):
    shop.project.environment |= s3.environment()
    for settings, cause in (
        ({"AWS_SECRET_ACCESS_KEY": "dummy-wrong"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "dummy-nobody"}, "InvalidAccessKeyId"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "Can't use STATE_URL"),
        ({"STATE_URL": "s3://dummy-id:dummy-key@state/x"}, "takes no keys"),
        ({"STATE_URL": (tmp_path / "unmounted").as_uri()}, "is no folder"),
        ({"STATE_URL": "ftp://127.0.0.1/x"}, "takes s3://"),
    ):
        for command in (["crawl", "shop"], ["runs"]):
            result = shop.project.run(*command, **{"STATE_URL": s3.url("keys")} | settings)
            assert (result.code, cause in result.err) == (1, True), result.err
            assert "dummy" not in result.err and not shop.site.log


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_damage_and_a_newer_format_leave_everything_as_it_is(machine, tmp_path):
    machine().crawl()
    [cache] = (tmp_path / "bucket").glob("snapshots/*/cache.sqlite")
    with closing(sqlite3.connect(shutil.copy(cache, tmp_path / "copy"))) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    cache.write_bytes(cache.read_bytes()[:-1] + b"?")
    assert "is damaged" in (shop := machine()).crawl(code=1).err
    assert not (shop.project.folder / "output/runs.sqlite").exists()
    (tmp_path / "bucket/manifests/999999999999.json").write_text(json.dumps({"version": 2}))
    assert "newer release" in shop.crawl(code=1).err


SCRIPT = """
import sys
from contextlib import nullcontext
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.utils.project import get_project_settings
from crawlproj.run import carried_state

settings = get_project_settings()
with carried_state(settings) if sys.argv[2] == "carried" else nullcontext():
    process = AsyncCrawlerProcess(settings)
    process.crawl("shop", start_url=sys.argv[1])
    process.start()
"""


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_a_script_carries_the_state_or_is_refused(machine, site):
    project = machine().project
    for way in ("bare", "carried"):
        command = [sys.executable, "-c", SCRIPT, site.url, way]
        environment = project.environment | {"STATS_FILE": str(project.folder / "stats")}
        done = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True)
        assert (b"would not carry it" in done.stderr) == (way == "bare")
    assert results(machine()) == ["good"]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_a_state_with_no_record_is_fetched_once_and_the_local_cache_is_kept(machine, site):
    first, second = machine(), machine()
    first.crawl(STATE_URL="")
    first.project.run("cache", "export", "one.warc", "--url", "/p/1$", STATE_URL="")
    assert second.project.run("cache", "import", first.project.folder / "one.warc").code == 0
    said = [first.project.run("cache", "ls").err for _ in range(2)]
    assert ["is kept as" in each for each in said] == [True, False]
    kept = first.project.cache_file.with_suffix(".local.sqlite")
    assert len(stores.infos(f"sqlite:///{kept}")) > 15


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_commands_wait_for_one_that_is_fetching(machine, site):
    first, second = machine(), machine()
    first.crawl()
    second.crawl()
    folder, start = first.project.folder / "output", first.project.start
    with FileLock(folder / ".fetch.lock"), FileLock(folder / ".state.lock"):
        reader, crawl = start("runs", "--json"), start("crawl", "shop", start_url=site.url)
        second.runs()  # They have had time to get there.
    assert len(reader.wait().json) >= 2 and crawl.wait().code == 0
