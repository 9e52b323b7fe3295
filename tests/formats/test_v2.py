"""Data that version 2 of the cache and the queue, and version 1 of the record of runs, wrote.

Every later release must open it, so never write it again.
"""

import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from scrapy import Spider

from crawlproj.cache import open_cache
from crawlproj.frontier import codec
from crawlproj.utils import runs_file
from tests.support.project import ROOT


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


def test_the_record_reads_the_same_before_and_after_its_migration(project):
    path = project.folder / "output/runs.sqlite"
    path.parent.mkdir()
    shutil.copyfile(ROOT / "tests/formats/v2-crawl/runs.sqlite", path)
    query = "SELECT series, key, first_run, until_run, good, url, data, entry FROM rows"

    def told():
        with closing(sqlite3.connect(path)) as db:
            spiders = [name for (name,) in db.execute("SELECT DISTINCT spider FROM runs")]
            columns = sorted(db.execute(query), key=str)
        commands = ["changes", "--since", "2001-01-01"], ["rows", "--history"], ["runs"]
        return columns, [
            project.run(command, spider, *options, "--json").out
            for spider in spiders
            for command, *options in commands
        ]

    released, before = path.read_bytes(), told()
    assert path.read_bytes() == released and all(before[1][:3])
    runs_file.connect(path, create=True).close()
    assert path.read_bytes() != released and told() == before
