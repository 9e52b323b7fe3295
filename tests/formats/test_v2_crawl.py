"""Runs that the release of format version 2 stored still replay. Never write the samples again."""

import json
import shutil

import pytest

from tests.formats import released, released_v2
from tests.support.reparsing import items

ANSWERS = json.loads((released_v2.SAMPLES / "answers.json").read_text())


@pytest.fixture
def club(project, site):
    project.spiders(released_v2.SPIDER)
    (project.folder / "output").mkdir()
    shutil.copy(released_v2.SAMPLES / "runs.sqlite", project.folder / "output")
    released_v2.serve(site, project, day=4)
    return project


def check_the_past(club):
    assert [items(club, "reparse", "club", "--as-of", n) for n in (1, 2, 3)] == ANSWERS["runs"]
    assert items(club, "reparse", "club", user="bob") == ANSWERS["bob"]


def test_logins_batches_and_failures_replay_before_and_after_an_upgrade(club, site, cache_url):
    released.load(cache_url, released_v2.SAMPLES)
    club.settings["HTTPCACHE_URL"] = cache_url
    assert items(club, "reparse", "club") == ANSWERS["last"]
    assert items(club, "reparse", "dated") == ANSWERS["dated"]
    assert site.log == []
    today = items(club, "crawl", "club", user="ann", HTTPCACHE_REFRESH=True)
    assert items(club, "reparse", "club") == today != ANSWERS["last"]
    check_the_past(club)
    assert club.run("cache", "verify", "--json").json["damaged"] == 0


def test_they_replay_from_their_export(club):
    assert club.run("cache", "import", released_v2.SAMPLES / "pages.warc.gz").code == 0
    assert items(club, "reparse", "club") == ANSWERS["last"]
    check_the_past(club)
