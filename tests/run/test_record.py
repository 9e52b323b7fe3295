"""Runs go on record, and say what changed."""

import json
import random
import signal
import sqlite3
from argparse import Namespace
from contextlib import closing, suppress

import pymongo
import pytest
from scrapy.settings import Settings

from crawlproj.cli.changes import show_changes
from crawlproj.cli.rows import show_rows
from crawlproj.cli.runs import list_runs
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import without_secrets
from tests.support.databases import mysql_query
from tests.support.fuzz import EXAMPLES, damaged, mangled
from tests.support.project import ROOT, wait_until
from tests.support.shop import REFRESH, Shop
from tests.support.site import Reply


def ask(project, sql):
    with closing(sqlite3.connect(project.folder / "output/runs.sqlite")) as db:
        return db.execute(sql).fetchall()


def test_rows_are_added_changed_gone_and_added_again(shop, project):
    shop.crawl()
    shop.prices |= {3: 12, 40: 10}
    del shop.prices[7]
    assert "Since run 1: 1 added, 1 changed, 1 gone" in shop.crawl(**REFRESH).err
    assert shop.news() == [("changed", "3"), ("added", "40"), ("gone", "7")]
    changed = shop.changes("--key", 3)[0]
    assert changed["fields"] == {"price": {"old": 10, "new": 12}}
    assert (changed["run"], changed["url"]) == (2, f"{shop.site.url}/p/3")
    assert "    price: 10 → 12" in project.run("changes", "shop").out
    stored = ask(project, "SELECT count(*) FROM rows")
    assert "Since run 2: 0 added, 0 changed, 0 gone" in shop.crawl().err
    assert (ask(project, "SELECT count(*) FROM rows"), shop.news()) == (stored, [])
    shop.prices[7] = 10
    shop.crawl(**REFRESH)
    assert shop.news() == [("added", "7")]
    assert shop.news("--since", 1, "--key", 7) == [("gone", "7"), ("added", "7")]
    assert len(shop.news("--until", 1)) == 40
    assert [(run["result"], run["row_count"], run["fetched"]) for run in shop.runs()] == [
        ("good", 40, 51),
        ("good", 40, 52),
        ("good", 40, 0),
        ("good", 41, 53),
    ]
    assert shop.runs()[0]["fields"] == {"id": 40, "price": 40}
    shop.crawl("--as-of", 1, "-O", "first.jsonl")
    assert ({row["price"] for row in project.lines("first.jsonl")}, len(shop.runs())) == ({10}, 4)


@pytest.mark.parametrize("key", ["id", None])
def test_a_volatile_field_is_no_change(shop, key):
    shop.spider(f"volatile_fields, item_key = ['at'], {key!r}", '"at": time.time()')
    shop.crawl()
    shop.prices[1] = 11
    shop.crawl(**REFRESH)
    kinds = sorted((c["change"], list(c["fields"])) for c in shop.changes())
    assert kinds == ([("changed", ["price"])] if key else [("added", []), ("gone", [])])


def test_only_runs_with_the_same_arguments_are_compared_and_no_secret_is_kept(shop, project):
    shop.crawl(size="big", password="hunter2")
    shop.prices = {0: 10}
    assert 'not those of run 1: size was "big"' in shop.crawl(size="small", **REFRESH).err
    assert "Run 3 is suspect" in shop.crawl(size="big", password="hunter3", code=1).err
    assert shop.news("-a", "size=small", "-a", f"start_url={shop.site.url}") == [("added", "0")]
    assert b"hunter" not in (project.folder / "output/runs.sqlite").read_bytes()


def test_secrets_are_hidden_by_name_and_in_urls():
    given = {"api_key": "s", "keyword": "tea", "author": "x", "proxy": "u:s@h:1", "jwt": "s"}
    given["url"] = "http://u:s@h/?page=2&access_token=s"
    given |= {"pw": "s", "headers": '{"Authorization": "s"}', "key": "s"}
    plain = {"session": "118", "appid": "730", "sort_key": "price"}
    assert without_secrets(given | plain) == plain | {
        **dict.fromkeys(["pw", "headers", "key", "jwt"], "***"),
        "api_key": "***",
        "keyword": "tea",
        "author": "x",
        "proxy": "u:***@h:1",
        "url": "http://u:***@h/?page=2&access_token=***",
    }


def test_a_partial_run_loses_no_row_and_is_no_baseline(shop):
    shop.crawl()
    shop.prices[0], shop.broken = 11, lambda path: Reply("", 403) if path == "/shelf/1" else None
    assert "Since run 1: 0 added, 1 changed (run 2 is partial)" in shop.crawl(code=1, **REFRESH).err
    assert shop.news() == [("changed", "0")]
    shop.broken = lambda path: None
    assert "Since run 1: 0 added, 1 changed, 0 gone" in shop.crawl().err


def test_a_resumed_crawl_is_one_run_even_if_another_came_between(shop):
    shop.crawl()
    shop.prices[0] = shop.prices[39] = 11
    shop.crawl(JOBDIR="job", CLOSESPIDER_ITEMCOUNT=3, CONCURRENT_REQUESTS=1, **REFRESH)
    assert [run["result"] for run in shop.runs()] == ["good", "partial"]
    shop.crawl(**REFRESH)
    assert "Run 2 is stale: run 3 began later" in shop.crawl(JOBDIR="job").err
    assert [(run["number"], run["row_count"]) for run in shop.runs()] == [(1, 40), (2, 40), (3, 40)]
    assert shop.runs()[1]["fetched"] + shop.runs()[1]["cached"] == 51


def test_an_overtaken_window_of_an_append_only_spider_goes_on_record(shop):
    shop.spider("append_only = True")
    shop.crawl(JOBDIR="job", CLOSESPIDER_ITEMCOUNT=3, CONCURRENT_REQUESTS=1)
    everything, shop.prices = shop.prices, {50: 10}
    shop.crawl(HTTPCACHE_ENABLED=False)
    shop.prices = everything
    shop.crawl(JOBDIR="job")
    assert [(run["number"], run["added"]) for run in shop.runs()] == [(2, 1), (3, 40)]


def test_status_fails_when_a_stale_crawl_did(shop, project):
    shop.crawl()
    shop.broken = lambda path: Reply("down", 500)
    for code, options in enumerate(([], ["--fail-on", "stale"])):
        shop.crawl(*options, code=code, HTTPCACHE_EXPIRATION_SECS=0.001, RETRY_ENABLED=False)
        assert project.run("status", "shop").code == code


def test_workers_make_one_run_and_catch_a_bad_day(shop, project, redis):
    project.settings["REDIS_URL"] = redis.url()
    shop.crawl("--workers", 2)
    shop.prices[0] = 11
    assert "Since run 1: 0 added, 1 changed, 0 gone" in shop.crawl("--workers", 2, **REFRESH).err
    shop.broken = lambda path: "Maintenance" if "/shelf/" in path and path[-1] != "0" else None
    summary = json.loads(shop.crawl("--workers", 2, "--json", code=1, **REFRESH).out)
    assert (summary["run"]["result"], len(shop.ids())) == ("suspect", 40)
    assert [run["row_count"] for run in shop.runs()] == [40, 40, 4]
    assert project.outputs() == ["shop.csv", "shop.partial.csv"]


def test_a_killed_run_stays_unfinished_and_changes_nothing(shop, project, site):
    shop.crawl()
    shop.broken = lambda path: Reply("", delay=30)
    site.log.clear()
    run = project.start("crawl", "shop", start_url=site.url, **REFRESH)
    wait_until(site.paths)
    run.signal(signal.SIGKILL)
    run.wait()
    assert [run["result"] for run in shop.runs()] == ["good", "unfinished"]
    assert "has not ended" in project.run("changes", "shop", "--since", 2).err
    assert "Since run 1: 0 added" in shop.crawl().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"not a database" * 99, "move it away"), ("PRAGMA user_version = 3", "newer release")],
)
def test_a_record_that_cannot_be_used_stops_the_crawl_before_it_starts(shop, content, cause):
    path = shop.project.write("output/runs.sqlite", "")
    path.write_bytes(content) if isinstance(content, bytes) else ask(shop.project, content)
    before = path.read_bytes()
    assert cause in shop.crawl(code=1).err and cause in shop.project.run("runs").err
    assert (shop.site.log, path.read_bytes()) == ([], before)


def test_database_rows_say_when_they_were_last_seen(shop, project, new_url):
    mongo, mysql = new_url("mongodb"), new_url("mysql")
    project.settings |= {"MONGO_URL": mongo, "MYSQL_URL": mysql}
    shop.crawl()
    del shop.prices[7]
    shop.crawl(**REFRESH)
    with pymongo.MongoClient(mongo) as client:
        documents = list(client.get_database().shop.find())
    for rows in (documents, mysql_query(mysql, "SELECT * FROM shop")):
        dead, *live = sorted(rows, key=lambda row: row["_last_seen"])
        assert dead["id"] == "7" and dead["_last_seen"] < live[0]["_last_seen"]


def test_json_and_fail_on_stale(shop):
    shop.crawl()
    shop.broken = lambda path: Reply("", 500) if path == "/p/1" else None
    settings = {"RETRY_TIMES": 0, **REFRESH}
    assert json.loads(shop.crawl("--json", **settings).out)["counts"]["stale"] == 1
    summary = json.loads(shop.crawl("--json", "--fail-on", "stale", code=1, **settings).out)
    assert (summary["exit_code"], summary["run"]["number"]) == (1, 3)
    refused = json.loads(shop.crawl("--json", code=1, RUN_MAX_ROW_DROP=25).out)
    assert "a share from 0 to 1" in refused["errors"][0]


def test_another_project_opts_in_with_one_line(foreign, site):
    settings = foreign.folder / "local/settings.py"
    settings.write_text(
        f"""{settings.read_text()}
COMMANDS_MODULE = "crawlproj.commands"
ITEM_KEY = "code"
FEEDS = {{"rows.jsonl": {{"format": "jsonl", "overwrite": True}}}}
class Coded:
    def process_item(self, item):
        return {{"code": "P" + item["id"], "price": item["price"]}}
ITEM_PIPELINES = {{Coded: 1000}}
"""
    )
    shop = Shop(foreign, site)
    shop.spider("item_key = None")
    assert "not in the cache" in shop.crawl(code=1, HTTPCACHE_IGNORE_MISSING=True).err
    shop.crawl()
    shop.prices[3] = 12
    assert "Since run 2: 0 added, 1 changed" in shop.crawl(**REFRESH).err
    assert (shop.news(), len(foreign.lines("rows.jsonl"))) == ([("changed", "P3")], 40)
    foreign.run("fetch", f"{site.url}/p/1", "--spider", "shop")
    shop.broken = lambda path: "<p>10</p>" if "/p/" in path else None
    assert "--as-of 3 --restore" in shop.crawl(code=1, **REFRESH).err
    assert (len(shop.runs()), foreign.outputs()) == (4, [])


def test_a_key_that_starts_with_a_hash_sign_is_shown_as_the_key(project):
    project.spiders("""
        class Orders(scrapy.Spider):
            name, item_key = "orders", "id"

            async def start(self):
                yield {"id": "#1042", "total": 5}
    """)
    project.crawl("orders")
    assert "  added   #1042\n" in project.run("changes", "orders").out


@pytest.mark.fuzz
def test_a_damaged_record_is_shown_or_gives_one_kind_of_error(tmp_path, capsys):
    """SQLite has no checksums, so a damaged cell can hold anything."""
    released, chance = (ROOT / "tests/formats/v2/runs.sqlite").read_bytes(), random.Random(1)
    path, settings = tmp_path / "runs.sqlite", Settings({"OUTPUT_DIR": str(tmp_path)})
    path.write_bytes(released)
    runs_file.connect(path, create=True).close()
    samples = released, path.read_bytes()
    for _ in range(EXAMPLES // 4):
        whole = chance.choice(samples)
        for leftover in tmp_path.glob("runs.sqlite-*"):
            leftover.unlink()
        path.write_bytes(damaged(whole, chance) if (is_blind := chance.random() < 0.3) else whole)
        if not is_blind:
            with closing(sqlite3.connect(path, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = OFF")
                cells = db.execute(f"SELECT * FROM {(table := chance.choice(['runs', 'rows']))}")
                name, old = chance.choice(
                    [*zip(cells.description, cells.fetchall()[-1], strict=True)]
                )
                text = damaged(f"{old} ".encode(), chance).decode(errors="replace")
                new = chance.choice([text, b"\xff", -1e300, json.dumps(mangled([0], chance))])
                with suppress(sqlite3.IntegrityError):
                    db.execute(f"UPDATE OR IGNORE {table} SET {name[0]} = ?", [new])
        as_json, since = chance.random() < 0.5, chance.choice([None, "1"])
        options = Namespace(since=since, json=as_json, net=since and chance.random() < 0.5)
        vars(options).update(dict.fromkeys(["until", "arguments", "key", "table", "output"]))
        options.as_of, options.history = since, chance.random() < 0.5
        with suppress(SetupError):
            show_rows(settings, "countries", options)
        with suppress(SetupError):
            list_runs(settings, as_json=as_json)
        with suppress(SetupError):
            show_changes(settings, "countries", options)
        capsys.readouterr()
