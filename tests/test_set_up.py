"""What a crawl and its commands must not reach for."""

import pytest

from tests.support.project import ROOT
from tests.support.site import Reply


def test_genspider_writes_into_the_current_folder(project):
    assert "runspider shoes.py" in project.run("genspider", "shoes", "shoes.test").out
    assert (project.folder / "shoes.py").exists()
    assert not (ROOT / "crawlproj/spiders/shoes.py").exists()


@pytest.mark.parametrize("is_foreign", [False, True])
def test_a_cookie_sends_nothing_to_the_keeper_of_public_suffixes(make_project, site, is_foreign):
    """The add-on alone changes Scrapy's cookies only offline."""
    project = make_project(foreign=is_foreign)
    project.spiders(f"""
        import sys

        class A(scrapy.Spider):
            name, start_urls = "a", ["{site.url}/"]

            def parse(self, response):
                theirs = sys.modules["scrapy.downloadermiddlewares.cookies"]._split_domain
                yield {{"asked": theirs._extractor is not None}}
    """)
    site.routes["/"] = Reply(headers={"Set-Cookie": "a=1"})
    for is_offline in (False, True):
        project.crawl("a", None, "-O", "a.jsonl", HTTPCACHE_IGNORE_MISSING=is_offline)
        assert project.lines("a.jsonl") == [{"asked": is_foreign and not is_offline}]


def test_a_queue_setting_that_redis_ignores_is_named(project, redis):
    queue = {"SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}
    assert (
        "ignores SCHEDULER_MEMORY_QUEUE"
        in project.crawl("movies", REDIS_URL=redis.url(), **queue).err
    )
