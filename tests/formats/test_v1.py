"""Data that format version 1 wrote. Every later release must open it, so never write it again."""

import hashlib
import shutil
from pathlib import Path

import pytest
from scrapy import Spider

from crawlproj.cache import open_cache
from crawlproj.frontier import codec
from crawlproj.frontier.dupefilter import GrowingBloom
from crawlproj.pipelines.spool import Spool
from tests.support import stores

TEMPLATE = "".join(hashlib.sha256(b"%d" % n).hexdigest() for n in range(12))
PAGES = {f"http://a.test/{n}": f"<html>{TEMPLATE}<p>{n}</p></html>" for n in range(4)}


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(Path(__file__).parent / "v1", tmp_path / "v1")


@pytest.mark.parametrize("source", ["sqlite", "file", "warc"])
def test_caches(project, v1, source):
    url = f"file:///{v1}/pages" if source == "file" else f"sqlite:///{v1}/cache.sqlite"
    if source == "warc":
        url = f"sqlite:///{v1}/imported.sqlite"
        project.run("cache", "import", v1 / "pages.warc.gz", HTTPCACHE_URL=url)
    with open_cache(url, expiration_secs=0) as cache:
        assert {page: response.text for page, response in cache.items()} == PAGES
        assert cache["http://a.test/3"].headers.getlist("X-A") == [b"1", b"2"]
    infos = stores.infos(url)
    assert [info.validated - info.stored for info in infos] == [0, 1, 2, 3]
    assert any(info.dictionary for info in infos)
    project.run("reparse", "site", HTTPCACHE_URL=url)
    assert project.column("url", "site.csv") == ["http://a.test/0"]


def test_a_queued_request(v1):
    request = codec.to_request(codec.loads((v1 / "request.json").read_bytes()), Spider("any"))
    assert (request.method, request.body, request.priority) == ("POST", b"\xff", 2)
    assert (request.headers["X"], request.meta) == (b"1", {"pair": (1, b"b")})


def test_a_bloom_filter(v1):
    seen = GrowingBloom.from_bytes((v1 / "requests.bloom").read_bytes())
    assert [seen.add(b"seen"), seen.add(b"new")] == [False, True]


def test_waiting_rows(v1):
    spool = Spool(v1 / "rows.sqlite")
    assert (spool.columns(), list(spool.rows())) == (["iso"], [("NA", {"iso": "NA"})])
    spool.close()
