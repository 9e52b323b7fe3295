import os

import pymongo
import pytest

from tests.cli.conftest import A, B
from tests.support import conditions, stores
from tests.support.databases import mysql_query
from tests.support.project import wait_until
from tests.support.site import codes, country_routes


def test_rm_prune_verify_and_clear_on_every_backend(project, cache_url, filled):
    assert project.run("cache", "rm", "--expired", "--dry-run", "--json").json["would_delete"] == 2
    assert project.run("cache", "rm", "--status", 404, "--json").json == {"deleted": 1}
    pruned = project.run("cache", "prune", "--json", HTTPCACHE_RETENTION_SECS=7200)
    assert (pruned.code, stores.urls(filled)) == (0, [f"{A}/fresh", f"{B}/"])
    stores.damage(filled, "/fresh")
    result = project.run("cache", "verify")
    assert (result.code, f"damaged: {A}/fresh: wrong checksum" in result.out) == (1, True)
    assert project.run("cache", "verify", "--repair", "--json").json["damaged"] == 1
    assert stores.urls(filled) == [f"{B}/"]
    assert project.run("cache", "clear", "--yes", "--json").json == {"deleted": 1}


def test_rm_needs_a_url_or_a_filter(project, filled):
    assert project.run("cache", "rm").code == 1
    assert project.run("cache", "rm", B).out == "Deleted 1 page.\n"
    assert len(stores.urls(filled)) == 3


def test_clear_asks_first_and_touches_only_what_is_ours(project):
    url = project.settings["HTTPCACHE_URL"] = f"file:///{project.folder}/pages"
    stores.put(url, stores.entry(f"{A}/a/b"), stores.entry(f"{A}/c/d"))
    stores.put(f"{url}/another-cache", stores.entry(f"{A}/x"))
    notes = project.write("pages/a.test/a/notes.page", "mine")
    assert project.run("cache", "clear", "--dry-run").out == "Would delete 2 pages.\n"
    for answer, left in (("", 2), ("n\n", 2), ("y\n", 0)):
        result = project.run("cache", "clear", prepare=conditions.typed(answer))
        assert ("[y/N]" in result.err, len(stores.urls(url))) == (True, left)
    assert project.run("cache", "verify", "--repair", "--json").json["damaged"] == 0
    assert (notes.read_text(), (project.folder / "pages/a.test/c").exists()) == ("mine", False)
    assert stores.urls(f"{url}/another-cache") == [f"{A}/x"]


def test_prune_gives_disk_space_back(project):
    pages = [stores.entry(f"{A}/{n}", os.urandom(50_000), age=n) for n in range(100)]
    stores.put(f"sqlite:///{project.cache_file}", *pages)
    assert project.run("cache", "prune", "--json").json["over_size_cap"] == 0
    assert (
        project.run("cache", "prune", "--json", HTTPCACHE_MAX_BYTES=1_000_000).json["over_size_cap"]
        == 81
    )
    assert project.cache_file.stat().st_size < 1_200_000


def test_verify_finds_a_page_file_with_a_damaged_first_line(project):
    url = project.settings["HTTPCACHE_URL"] = f"file:///{project.folder}/pages"
    stores.put(url, *(stores.entry(f"{A}/{name}") for name in "abc"))
    cut, changed, _ = sorted(project.folder.glob("pages/*/*.page"))
    cut.write_bytes(cut.read_bytes()[:20])
    changed.write_bytes(changed.read_bytes().replace(b'"status": 200', b'"status": 201'))
    assert project.run("cache", "verify", "--repair", "--json").json["damaged"] == 2
    assert len(list(project.folder.glob("pages/*/*.page"))) == 1


@pytest.mark.parametrize("backend", ["mongodb", "mysql"])
def test_verify_repairs_a_damaged_listing_and_marker_in_a_server(project, new_url, backend):
    url = project.settings["HTTPCACHE_URL"] = new_url(backend)
    stores.put(url, stores.entry(f"{A}/a"), stores.entry(f"{A}/b", status=404))
    if backend == "mysql":
        mysql_query(url, "UPDATE crawlproj_pages SET raw_size = NULL WHERE status = 404")
        mysql_query(url, "UPDATE crawlproj_format SET version = 0")
    else:
        with pymongo.MongoClient(url) as client:
            db = client.get_database()
            db.crawlproj_pages.update_one({"status": 404}, {"$unset": {"status": 1}})
            db.crawlproj_format.update_one({}, {"$set": {"version": "?"}})
    assert project.run("cache", "verify", "--repair", "--json").json["damaged"] == 2
    assert stores.urls(url) == [f"{A}/a"]


def test_a_mistake_creates_no_cache_and_empties_no_archive(project, filled):
    typo = project.run("cache", "verify", HTTPCACHE_URL="sqlite:///./typo.sqlite")
    assert "There is no cache" in typo.err and not (project.folder / "typo.sqlite").exists()
    archive = project.write("old.warc", "pages")
    assert project.run("cache", "export", "old.warc", "--host", "typo").code == 1
    assert archive.read_text() == "pages"


def test_commands_are_safe_beside_a_running_crawl(project, site, cache_url):
    template = os.urandom(2000).hex()
    site.default = lambda hit: site.pages[hit.path] + template
    site.pages = {path: getattr(page, "body", page) for path, page in country_routes(60).items()}
    site.routes["/robots.txt"] = ""
    project.settings["HTTPCACHE_URL"] = cache_url
    run = project.start("crawl", "countries", start_url=site.url, DOWNLOAD_DELAY=0.06)
    wait_until(lambda: len(site.log) > 5)
    for command in ("verify", "prune", "clear --yes"):
        assert project.run("cache", *command.split()).code == 0
    assert (run.wait().code, project.column()) == (0, codes(60))
    assert project.run("cache", "verify").code == 0
