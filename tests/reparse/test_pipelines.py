"""A dry run uses the pipelines that clean, and never writes through any."""

import pytest

from tests.support.databases import mysql_query
from tests.support.reparsing import items, reparse

CLEAN = """
import asyncio, pathlib, sqlite3, subprocess
import scrapy
from twisted.internet.threads import deferToThread

class Clean:
    def process_item(self, item, spider=None):
        if item["id"] == "0":
            raise scrapy.exceptions.DropItem("no")
        return item | {"price": item["price"] * 100}
"""
SAVE = """
{module}

class Save:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        return self

    async def process_item(self, item):
        {statement}
        return {result}

    def write(self):
        pathlib.Path("saved").write_text("then")
"""
DATABASE = """db = sqlite3.connect("saved", isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS t (n)")"""
WRITES = {
    "a file": ("", "self.write()"),
    "a caught error": ("", "exec('try: self.write()\\nexcept OSError: pass')"),
    "an open file": ("log = open('saved', 'a')", "print(item, file=log, flush=True)"),
    "an open database": (DATABASE, "db.execute('INSERT INTO t VALUES (1)')"),
    "a new database": ("", "sqlite3.connect('saved').execute('PRAGMA user_version = 7')"),
    "a thread": ("", "await asyncio.get_running_loop().run_in_executor(None, self.write)"),
    "a Twisted thread": ("", "deferToThread(self.write)"),
    "a signal": ("", "self.crawler.signals.connect(self.write, scrapy.signals.spider_closed)"),
    "a program": ("", "subprocess.run('echo then >> saved', shell=True)"),
    "the import": ("open('saved', 'w').write('then')", "pass"),
}
DRY_RUNS = [["--diff", "--exit-code"], ["--as-of", 1], ["--every-run"]]


def install(shop, write, *, changes=False, module="pipelines"):
    """Crawl with a pipeline that cleans and one that writes. Return a check of the written file."""
    project, (at_import, statement) = shop.project, write
    result = 'item | {"saved": True}' if changes else "item"
    source = SAVE.format(module=at_import, statement=statement, result=result)
    project.write("local/pipelines.py", CLEAN)
    project.write(f"local/{module}.py", CLEAN + source)
    project.settings["ITEM_PIPELINES"] = {
        "local.pipelines.Clean": 1,
        f"local.{module}.Save": 2,
        "crawlproj.pipelines.CsvPipeline": 800,
    }
    project.settings["LOG_LEVEL"], shop.prices = "ERROR", {0: 1, 1: 2, 2: 3}
    shop.crawl()
    saved = project.folder / "saved"
    saved.touch()
    before = saved.read_bytes(), saved.stat().st_mtime_ns
    return lambda: (saved.read_bytes(), saved.stat().st_mtime_ns) == before


@pytest.mark.parametrize("options", DRY_RUNS)
@pytest.mark.parametrize("is_declared", [False, True])
def test_one_that_cleans_runs_and_one_that_writes_is_skipped(shop, options, is_declared):
    is_untouched, project = install(shop, WRITES["an open database"]), shop.project
    declared = {"OUTPUT_PIPELINES": "local.pipelines.Save"} if is_declared else {}
    result = reparse(project, "shop", *options, **declared)
    assert ("OUTPUT_PIPELINES = ['local.pipelines.Save']" in result.err) != is_declared
    assert is_untouched()
    for name in project.outputs():
        assert project.column("price", name) == ["200", "300"]


def test_the_module_of_a_skipped_pipeline_is_not_imported(shop):
    is_untouched = install(shop, WRITES["the import"], module="saving")
    reparse(shop.project, "shop", "--diff", "--exit-code")
    assert is_untouched()


@pytest.mark.parametrize("way", WRITES)
def test_one_that_changes_items_and_writes_is_stopped(shop, way):
    is_untouched = install(shop, WRITES[way], changes=True, module="saving")
    is_cut_off = way == "an open file"  # It goes on, and writes to nowhere.
    result = reparse(shop.project, "shop", "--diff", "--exit-code", code=int(not is_cut_off))
    assert is_untouched()
    assert is_cut_off or "OUTPUT_PIPELINES = ['local.saving.Save']" in result.err


def test_a_database_driver_is_stopped_on_a_connection_that_is_open(shop, mysql):
    url = mysql.url("mysql")
    mysql_query(url, "CREATE TABLE IF NOT EXISTS guarded (n INT)")
    connect = f"pymysql.connect(host='127.0.0.1', port={mysql.port}, user='root', autocommit=True)"
    statement = "db.cursor().execute('INSERT INTO mysql.guarded VALUES (1)')"
    install(shop, (f"import pymysql; db = {connect}", statement), changes=True)
    before = mysql_query(url, "SELECT count(*) FROM guarded")
    assert "tried to use pymysql" in reparse(shop.project, "shop", "--diff", code=1).err
    assert mysql_query(url, "SELECT count(*) FROM guarded") == before


def test_one_that_no_run_has_seen_may_clean_and_is_refused_if_it_writes(shop):
    project = shop.project
    shop.prices = {0: 1, 1: 2}
    shop.crawl()
    project.write(
        "local/new.py", CLEAN + SAVE.format(module="", statement="self.write()", result=0)
    )
    cleaned = items(project, "reparse", "shop", "--as-of", 1, ITEM_PIPELINES={"local.new.Clean": 1})
    assert cleaned == [{"id": "1", "price": 200}]
    result = reparse(project, "shop", "--diff", code=1, ITEM_PIPELINES={"local.new.Save": 1})
    assert "OUTPUT_PIPELINES = ['local.new.Save']" in result.err
    assert not (project.folder / "saved").exists()


def test_a_declared_project_runs_the_rest_as_they_are_and_a_typo_is_refused(shop):
    is_untouched = install(shop, WRITES["a file"])
    result = reparse(shop.project, "shop", "--diff", code=1, OUTPUT_PIPELINES="local.pipelines.Sav")
    assert "can't load 'local.pipelines.Sav'" in result.err and is_untouched()
    reparse(shop.project, "shop", "--diff", OUTPUT_PIPELINES="local.pipelines.Clean")
    assert not is_untouched()
