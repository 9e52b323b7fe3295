"""Data that version 2 of the cache and the queue, and version 1 of the record of runs, wrote.

Every later release must open it, so never write it again.
"""

import shutil
from datetime import date
from pathlib import Path

import pytest
from scrapy import Spider

from crawlproj.cache import open_cache
from crawlproj.frontier import codec


@pytest.fixture
def v2(tmp_path):
    return shutil.copytree(Path(__file__).parent / "v2", tmp_path / "v2")


@pytest.mark.parametrize("source", ["cache.sqlite", "pages.warc.gz"])
def test_a_pages_versions(project, v2, source):
    url = f"sqlite:///{v2}/{source.removesuffix('.warc.gz')}"
    if source.endswith(".gz"):
        project.run("cache", "import", v2 / source, HTTPCACHE_URL=url)
    with open_cache(url) as cache:
        assert [v.response.text for v in cache.versions("http://a.test/")] == [
            f"<p>{'Tea ' * 200}{price}" for price in (3, 4, 5)
        ]


def test_the_record_of_runs(project, v2):
    assert "population: " in project.run("changes", "countries", OUTPUT_DIR=v2).out
    assert [run["result"] for run in project.run("runs", "--json", OUTPUT_DIR=v2).json] == [
        "good"
    ] * 2


def test_a_queued_request(v2):
    request = codec.to_request(codec.loads((v2 / "request.json").read_bytes()), Spider("any"))
    assert request.meta == {"day": date(2020, 1, 2), "ids": {1}}
