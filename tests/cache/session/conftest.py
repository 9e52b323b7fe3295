import textwrap

import pytest

from tests.support.reparsing import items
from tests.support.sessions import HEAD


@pytest.fixture
def crawl(project, site):
    """Gives the items of a crawl, and checks that its replay gives the same."""
    site.routes["/robots.txt"] = ""

    def run(*arguments, **settings):
        site.log.clear()
        crawled = items(project, "crawl", "mine", *arguments, start_url=site.url, **settings)
        run.said, asked = project.last.err, len(site.log)
        if "HTTPCACHE_ENABLED" not in settings:
            assert items(project, "reparse", "mine") == crawled and len(site.log) == asked
        return crawled

    def spider(body, base="scrapy.Spider"):
        project.spiders(HEAD % base + textwrap.indent(textwrap.dedent(body), "    "))

    run.spider = spider
    return run
