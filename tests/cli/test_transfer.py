import gzip
import random
import shutil
import subprocess
import sys
from itertools import islice

import pytest
from scrapy.settings import Settings

from crawlproj.cache import SetupError
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.imported import Imported
from crawlproj.cache.transfer.scrapy_cache import read_folder
from crawlproj.cache.transfer.sources import read_path
from crawlproj.cache.transfer.warc_out import WarcFile
from tests.cli.conftest import A
from tests.support import stores
from tests.support.fuzz import EXAMPLES, damaged
from tests.support.site import Reply, codes, country, country_routes, redirect

OFFLINE = {"HTTPCACHE_IGNORE_MISSING": True}
PLAIN_SCRAPY = {"ADDONS": {}, "HTTPCACHE_ENABLED": True}


def without_sizes(url):
    return [info[:7] for info in stores.infos(url)]


def test_copy_keeps_ages_and_can_be_run_again(project, new_url, cache_url, filled):
    target = new_url("file" if cache_url.startswith("mongodb") else "mongodb")
    assert project.run("cache", "copy", target, "--host", "b.test", "--json").json["copied"] == 1
    result = project.run("cache", "copy", target, "--json").json
    assert (result["copied"], result["already_there"]) == (3, 1)
    assert without_sizes(target) == without_sizes(filled)
    assert project.run("cache", "copy", filled).code == 1


def test_crawl_export_import_and_offline_crawl_give_the_same_rows(project, site, cache_url):
    site.routes = country_routes(20) | {
        "/view/1": Reply(
            gzip.compress(country("C1").encode()), headers={"Content-Encoding": "gzip"}
        ),
        "/view/2": redirect("/view/moved"),
        "/view/moved": country("C2"),
    }
    project.crawl("countries", site)
    rows = project.rows()
    assert project.run("cache", "export", "site.warc.gz", "--json").json["exported"] == 23
    check = [sys.executable, "-m", "warcio.cli", "check", "-v", project.folder / "site.warc.gz"]
    assert subprocess.check_output(check).count(b"digest pass") == 49
    project.settings["HTTPCACHE_URL"] = cache_url
    assert project.run("cache", "import", "site.warc.gz", "--json").json["imported"] == 23
    assert without_sizes(cache_url) == without_sizes(f"sqlite:///{project.cache_file}")
    for command in ("reparse", "crawl"):
        (project.folder / "output/countries.csv").unlink()
        assert project.run(command, "countries", start_url=site.url, **OFFLINE).code == 0
        assert project.rows() == rows


def test_posts_askers_and_odd_headers_survive_a_warc(probe, site):
    site.default = lambda hit: Reply(
        hit.body + b"!", headers={"X-Odd": "caf\xe9", "Vary": "Accept"}
    )
    steps = {"url": "/", "method": "POST", "body": "q"}, {"url": "/", "meta": {"cookiejar": 1}}
    probe(*steps)
    expected = probe(*steps)
    probe.project.run("cache", "export", "site.warc")
    probe.project.run("cache", "clear", "--yes")
    probe.project.run("cache", "import", "site.warc")
    assert probe(*steps, **OFFLINE) == expected


@pytest.mark.skipif(not shutil.which("wget"), reason="wget is not installed")
def test_import_from_wget(project, site):
    page = country("C1").encode()
    chunks = [b"%x\r\n%s\r\n" % (len(part), part) for part in (page[:50], page[50:], b"")]
    site.routes = country_routes(3)
    site.routes["/view/1"] = lambda hit: Reply(
        iter(chunks), headers={"Transfer-Encoding": "chunked"}
    )
    wget = ["wget", "-q", "--no-proxy", "--recursive", "--warc-file=site", site.url + "/"]
    subprocess.run(wget, cwd=project.folder, check=True)
    result = project.run("cache", "import", "site.warc.gz", "--json").json
    assert (result["imported"], result["damaged"]) == (5, 0)
    project.crawl("countries", site, **OFFLINE)
    assert project.column() == codes(3)


@pytest.mark.parametrize("zipped", [False, True])
def test_switching_from_scrapys_cache_downloads_nothing_again(probe, site, zipped):
    site.routes = {
        "/gzip": Reply(gzip.compress(b"packed"), headers={"Content-Encoding": "gzip"}),
        "/error": Reply("down", 500),
    }
    site.default = lambda hit: hit.path
    post = {"url": "/post", "method": "POST", "body": "q"}
    steps = "/page", "/gzip", post, {"url": "/me", "headers": {"Authorization": "x"}}
    bodies = probe.bodies(*steps, "/error", "/cut", HTTPCACHE_GZIP=zipped, **PLAIN_SCRAPY)[:4]
    folder = probe.project.folder / ".scrapy/httpcache"
    for number, entry in enumerate(list(folder.glob("probe/*/*"))):
        meta = (entry / "meta").read_bytes()
        if b"/cut" in (gzip.decompress(meta) if zipped else meta):
            (entry / "response_body").write_bytes((entry / "response_body").read_bytes()[:2])
        (entry / "pickled_meta").write_bytes(b"cos\nmkdir\n(S'unpickled'\ntR.")
        entry.rename(entry.with_name(f"old-fingerprint-{number}"))
    probe()
    assert f'scrapy cache import "{folder}"' in probe.result.err
    result = probe.project.run("cache", "import", folder, "--json").json
    assert [result[name] for name in ("imported", "not_cacheable", "damaged")] == [4, 1, 1]
    site.log.clear()
    assert (probe.bodies(*steps), site.log, probe.result.err) == (bodies, [], "")
    assert not (probe.project.folder / "unpickled").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "nowhere.warc"], "No such file"),
        (["import", "scrapy.cfg"], "neither a WARC file"),
        (["import", "local"], "holds no pages"),
        (["export", "pages.zip"], "must end in .warc.gz"),
        (["export", "scrapy.cfg/pages.warc"], "Can't write"),
    ],
)
def test_bad_paths_are_named(project, arguments, cause):
    result = project.run("cache", *arguments)
    assert (result.code, cause in result.err, "Traceback" in result.err) == (1, True, False)


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["pages.warc", "pages.warc.gz"])
def test_a_damaged_warc_gives_only_true_pages_and_keeps_the_rest(tmp_path, name):
    project, path, chance = ProjectCache(Settings()), tmp_path / name, random.Random(1)
    bodies = [chance.randbytes(300).hex().encode() for _ in range(6)]
    with path.open("wb") as file:
        warc = WarcFile(file, name)
        for number, body in enumerate(bodies):
            warc.add(stores.entry(f"{A}/{number}", body), None, [])
    whole = path.read_bytes()
    for _ in range(EXAMPLES * 3):
        path.write_bytes(data := damaged(whole, chance))
        try:
            pages = [page for page in read_path(project, path) if isinstance(page, Imported)]
        except SetupError as error:
            assert "newer release" in str(error)
            continue
        assert all(page.entry.body in bodies for page in pages)
        assert len(pages) >= 4 or len(data) < len(whole)


@pytest.mark.parametrize("length", [1500, 100_000])
def test_a_long_line_after_a_packed_record_never_leads_back_to_earlier_ones(tmp_path, length):
    def member(number, tail=b""):
        http = b"HTTP/1.1 200 OK\r\n\r\n" + random.Random(number).randbytes(500)
        head = f"WARC/1.1\r\nWARC-Type: response\r\nWARC-Target-URI: {A}/{number}\r\n"
        head += f"WARC-Date: 2020-01-01T00:00:00Z\r\nContent-Length: {len(http)}\r\n\r\n"
        return gzip.compress(head.encode() + http + b"\r\n\r\n" + tail)

    path = tmp_path / "pages.warc.gz"
    path.write_bytes(b"".join(member(n, b"x" * length * (n == 4)) for n in range(6)))
    found = list(islice(read_path(ProjectCache(Settings()), path), 50))
    urls = [page.entry.url for page in found if isinstance(page, Imported)]
    assert (urls, len(found)) == ([f"{A}/{number}" for number in range(6)], 7)


@pytest.mark.fuzz
def test_a_damaged_folder_of_scrapys_never_stops_the_import(probe, site, tmp_path):
    site.default = "page"
    probe("/", **PLAIN_SCRAPY)
    [folder] = probe.project.folder.glob(".scrapy/httpcache/probe/*/*")
    project, chance = ProjectCache(Settings()), random.Random(1)
    files = [path for path in sorted(folder.iterdir()) if path.stat().st_size]
    for _ in range(EXAMPLES * 3):
        path = chance.choice(files)
        whole = path.read_bytes()
        path.write_bytes(damaged(whole, chance))
        assert len(list(read_folder(project, folder))) == 1
        path.write_bytes(whole)
