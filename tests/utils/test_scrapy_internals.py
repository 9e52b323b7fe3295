"""Each thing that we assume of Scrapy and that its docs don't promise, tried in a real crawl."""

import asyncio
import gzip
import inspect
import json
from pathlib import Path

import pytest
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse
from scrapy.settings import Settings
from scrapy.spiders import CrawlSpider, Rule

from crawlproj.utils import scrapy_internals as internals
from tests.support.project import Project
from tests.support.site import Reply, Site, redirect
from tests.utils import witness


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What `witness.py` notes in a crawl by plain Scrapy, with none of our components."""
    project, site = Project(tmp_path_factory.mktemp("internals") / "project", foreign=True), Site()
    site.default = Reply("page")
    site.routes["/loop"] = redirect("/loop")
    bomb = gzip.compress(bytes(100_000))
    site.routes["/bomb"] = Reply(bomb, headers={"Content-Encoding": "gzip"})
    site.routes["/robots.txt"] = ""
    project.spiders("from tests.utils.witness import Witness as W\nclass Own(W): name = 'witness'")
    project.environment |= {"https_proxy": site.url}
    try:
        result = project.crawl("witness", site, ADDONS={"crawlproj.cache.Addon": None})
        project.run("fetch", "--spider", "witness", site.url + "/tool")
    finally:
        site.close()
    notes = json.loads((project.folder / "notes.json").read_text())
    return notes | {"gaps": site.gaps(), "stats": result.stats, "folder": project.folder}


def test_every_function_is_tried():
    tried = Path(__file__).read_text() + inspect.getsource(witness)
    names = [n for n, f in vars(internals).items() if inspect.isfunction(f)]
    own = [n for n in names if getattr(internals, n).__module__ == internals.__name__]
    assert len(own) > 10 and [n for n in own if f"internals.{n}(" not in tried] == []


def test_a_passage_through_the_downloader_is_one_task_that_ends_with_the_result(seen):
    assert (seen["same_task"], seen["task_result"]) == (True, "HtmlResponse")


def test_a_host_has_a_slot_whose_delay_can_be_read_and_skipped(seen):
    assert (seen["slot_key"], seen["delay_before"], seen["delay"]) == ("127.0.0.1", None, 3600)
    assert len(seen["gaps"]) > 5  # With an hour between requests, had the delay not been skipped.


def test_a_request_is_under_way_until_its_items_are_through(seen):
    assert seen["downloads_under_way"] >= 1
    assert seen["under_way"] == {"downloader": True, "callback": True, "pipeline": True}
    assert seen["under_way_when_idle"] == 0


def test_a_close_shows_before_its_signal_and_waits_for_an_errback(seen):
    assert (seen["closing_at_first"], seen["closing_at_last"]) == (False, True)
    assert seen["errback_ended_before_close"]


def test_the_components_can_be_listed_and_called(seen):
    assert seen["pipelines"] == ["Files", "Pipeline"]
    assert "DepthMiddleware" in seen["spider_middlewares"]
    assert "Middleware" in seen["downloader_middlewares"]
    assert seen["handed_item"] == {"by": "hand"}


def test_a_crawl_spider_can_be_kept_from_following():
    async def links(spider):
        page = HtmlResponse("http://a.test/", body=b"<a href=/next>")
        return [request.url async for request in spider.parse_with_rules(page, None, {})]

    spider = type("Rules", (CrawlSpider,), {"rules": [Rule()]}).from_crawler(Crawler(Spider), "a")
    assert asyncio.run(links(spider)) == ["http://a.test/next"]
    internals.stop_following_rules(spider)
    assert asyncio.run(links(spider)) == []


def test_giving_up_is_told_from_dropping_by_its_wording(seen):
    assert seen["errors"] == {
        "/loop": {"redirect_limit": True, "on_purpose": False},
        "/bomb": {"redirect_limit": False, "on_purpose": False},
        "/dropped": {"redirect_limit": False, "on_purpose": True},
    }


def test_a_proxy_from_the_environment_is_marked_and_its_refusal_has_a_class(seen):
    assert (seen["environment_proxy"], seen["tunnel_error"]) == (
        {"http": False, "https": True},
        True,
    )


def test_requests_show_who_made_them(seen):
    kinds = {path: seen["makers"][path] for path in ("/", "/next", "/robots.txt", "/file", "/own")}
    assert kinds == {
        "/": "spider",
        "/next": "spider",
        "/robots.txt": "scrapy",
        "/file": "scrapy",
        "/own": "",
    }
    assert seen["tool"] is False
    assert (seen["folder"] / "tool.txt").read_text() == "True"
    assert internals.is_tool(Settings(internals.TOOL_SETTINGS), Request("http://a.test/"))


def test_a_start_request_is_told_from_one_that_has_its_meta(seen):
    assert seen["starts"] == ["/"]


def test_a_media_request_shows_when_its_file_has_expired(seen):
    assert seen["expired_media"] == [False, True]


def test_only_a_handlers_encoding_is_read():
    page = b"<meta charset=gbk>"
    assert internals.handler_encoding(HtmlResponse("http://a.test/", body=page)) is None
    given = HtmlResponse("http://a.test/", body=page, encoding="latin-1")
    assert internals.handler_encoding(given) == "latin-1"


def test_idle_connections_can_be_closed(seen):
    assert seen["files"][1] < seen["files"][0]


def test_a_copy_of_a_spiders_request_can_pass_for_scrapys_own():
    request = Request("http://a.test/", print, errback=print, meta={"depth": 1})
    copy = internals.as_from_scrapy_itself(request)
    assert (internals.is_from_scrapy_itself(copy), internals.is_yielded(copy)) == (True, False)
    robots = [each.replace(url="http://a.test/robots.txt") for each in (request, copy)]
    assert [internals.is_robots_txt(each) for each in robots] == [False, True]


def test_only_a_required_spider_argument_is_passed():
    methods = lambda item, spider: 0, lambda item, spider=None: 0, lambda item: 0
    assert [internals.wants_spider(method) for method in methods] == [True, False, False]


def test_scrapys_robots_middleware_says_why_it_drops_a_request(foreign, site):
    site.routes["/robots.txt"] = "User-agent: *\nDisallow: /"
    foreign.spiders(f"""
        from crawlproj.utils import scrapy_internals as internals

        class Shut(scrapy.Spider):
            name = "shut"
            async def start(self):
                yield scrapy.Request("{site.url}/", errback=self.failed)
            def failed(self, failure):
                print(internals.is_forbidden_by_scrapy(failure.value))
    """)
    assert foreign.crawl("shut", ROBOTSTXT_OBEY=True).out == "True\n"


def test_a_signals_receivers_can_be_listed():
    crawler, other, signal = Crawler(Spider), Crawler(Spider), object()
    crawler.signals.connect(test_every_function_is_tried, signal)
    assert internals.receivers_of(crawler, signal) == [test_every_function_is_tried]
    assert internals.receivers_of(other, signal) == []


def test_a_program_is_not_taken_for_scrapys_command():
    assert not internals.is_run_by_command()  # tests/cache/test_speed.py has the command.


def test_what_older_versions_lack_has_a_stand_in(foreign, site):
    foreign.spiders("""
        from scrapy.exporters import BaseItemExporter
        from scrapy.robotstxt import ProtegoRobotParser
        from crawlproj.utils import scrapy_internals as internals

        class Mine(scrapy.Spider):
            name = "mine"

            async def start(self):
                parser = ProtegoRobotParser(b"User-agent: *\\nCrawl-delay: 7", None)
                await internals.announce_robots(self.crawler, parser, None)
                exporter = type("Own", (BaseItemExporter,), {"export_item": None})()
                yield {
                    "scheduler": type(internals.scheduler_of(self.crawler)).__name__,
                    "delay": internals.crawl_delay(parser, b"us"),
                    "fields": internals.serialized_fields(exporter, {"a": None}),
                }

        class Stopped(scrapy.Spider):
            name, custom_settings = "stopped", {"CLOSESPIDER_TIMEOUT": 1}

            @classmethod
            def from_crawler(cls, crawler, start_url):
                self = super().from_crawler(crawler, start_urls=[start_url])
                crawler.signals.connect(self.stop, scrapy.signals.spider_opened)
                return self

            def stop(self):
                internals.stop_opening(self.crawler, "no")
    """)
    foreign.crawl("mine", None, "-O", "items.jsonl")
    expected = {"scheduler": "Scheduler", "delay": 7, "fields": [["a", None]]}
    assert foreign.lines("items.jsonl") == [expected]
    foreign.run("crawl", "stopped", start_url=site.url)
    assert site.log == []


def test_items_are_fed_one_at_a_time(foreign):
    foreign.spiders(
        """
        from crawlproj.utils import scrapy_internals as internals

        class Fed(scrapy.Spider):
            name = "fed"

            async def start(self):
                done = lambda: self.crawler.stats.get_value("item_scraped_count", 0)
                await internals.feed_items(self.crawler, ({"done": done()} for _ in range(3)))
                return
                yield
        """
    )
    foreign.crawl("fed", None, "-O", "a.jsonl")
    assert [item["done"] for item in foreign.lines("a.jsonl")] == [0, 1, 2]
