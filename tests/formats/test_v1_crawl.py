"""Crawls go on from what the release of format version 1 stored. Never write the samples again."""

import json
import shutil
from types import SimpleNamespace

import pytest

from crawlproj.utils.times import timestamp
from tests.formats import released
from tests.support import stores
from tests.support.probe import OFFLINE, Probe
from tests.support.site import codes

ANSWERS = json.loads((released.SAMPLES / "answers.json").read_text())


@pytest.fixture
def probe(foreign, site, cache_url):
    released.load(cache_url)
    released.serve(site, foreign, day=2)
    foreign.settings["HTTPCACHE_URL"] = cache_url
    return Probe(foreign, SimpleNamespace(url=released.ORIGIN))


def ends(probe, *requests, **settings):
    return [body[-30:] for body in probe.bodies(*requests, **settings)]


def version(url):
    async def read(store):
        return store.version

    return stores.with_store(url, read)


def test_a_released_cache_answers_its_requests_and_only_a_writer_upgrades_it(
    probe, site, cache_url
):
    assert ends(probe, *released.REQUESTS, **OFFLINE) == ANSWERS
    assert probe.project.run("cache", "verify", "--json").json["checked"] == len(ANSWERS) + 1
    assert version(cache_url) == 1
    for _ in range(2):  # The searches carry a cookie.
        assert ends(probe, *released.REQUESTS, HTTPCACHE_READ_ONLY_PATTERNS="/search") == ANSWERS
    assert (site.log, version(cache_url)) == ([], 3)
    french = {"url": "/german", "headers": {"Accept-Language": "fr"}}
    assert "day 2" in ends(probe, french)[0]


@pytest.mark.parametrize("job", ["job", "bloom-job"])
def test_a_crawl_that_the_release_paused_goes_on(project, site, job):
    shutil.copytree(released.SAMPLES / job, project.folder / "job")
    released.serve(site, project)
    project.crawl("countries", f"{released.ORIGIN}/", JOBDIR="job", BLOOM_ENABLED="bloom" in job)
    assert project.column() == codes(40)
    assert 10 < len(site.log) < 40 and f"{released.ORIGIN}/" not in site.paths()


def test_two_writers_upgrade_at_once_and_the_released_pages_become_versions(
    probe, site, cache_url, make_project
):
    other, last = make_project(foreign=True), max(i.stored for i in stores.infos(cache_url))
    then = timestamp(last)
    other.environment, other.settings = probe.project.environment, probe.project.settings
    Probe(other, site)
    other.write("plan.json", json.dumps([[{"url": f"{released.ORIGIN}/plain"}]]))
    run = other.start("crawl", "probe", "-O", "answers.jsonl", HTTPCACHE_REFRESH=True)
    assert all("day 2" in end for end in ends(probe, "/plain", "/there", HTTPCACHE_REFRESH=True))
    # It stores the page, or takes the copy that the other has stored since it asked.
    assert (run.wait().err, version(cache_url)) == ("", 3)
    assert "day 2" in other.lines("answers.jsonl")[0]["body"]
    assert ends(probe, *released.REQUESTS, HTTPCACHE_AS_OF=then) == ANSWERS
    assert probe.project.run("cache", "verify", "--json").json["versions"] == len(site.log) >= 2


def test_an_upgrade_that_was_cut_short_is_finished_by_the_next_writer(probe, cache_url):
    """The version is raised last, so a kill leaves the new tables under the old number."""
    stores.with_store(cache_url, lambda store: store.set_up())
    released.set_version(cache_url, 1)
    assert (ends(probe, *released.REQUESTS, **OFFLINE), version(cache_url)) == (ANSWERS, 1)
    assert "day 2" in ends(probe, "/plain", HTTPCACHE_REFRESH=True)[0]
    assert (
        probe.project.run("cache", "verify", "--json").json["versions"],
        version(cache_url),
    ) == (1, 3)
