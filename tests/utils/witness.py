"""A spider and components that note what Scrapy's internals show at each stage of a crawl."""

import asyncio
import json
import time
from pathlib import Path
from urllib.parse import urlsplit

from scrapy import Request, Spider, signals
from scrapy.exceptions import DontCloseSpider, IgnoreRequest
from scrapy.http.request import NO_CALLBACK
from scrapy.pipelines.files import FilesPipeline

from crawlproj.utils import scrapy_internals as internals

notes = {"under_way": {}, "errors": {}, "makers": {}, "environment_proxy": {}, "starts": []}


def path_of(request):
    return urlsplit(request.url).path


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


class Component:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        return self


class Middleware(Component):
    def process_request(self, request):
        crawler, path = self.crawler, path_of(request)
        notes.setdefault("delay_before", internals.slot_delay(crawler, request))
        notes["environment_proxy"][request.url.partition(":")[0]] = internals.has_environment_proxy(
            request
        )
        by_scrapy = "scrapy" if internals.is_from_scrapy_itself(request) else ""
        notes["makers"][path] = "spider" if internals.is_yielded(request) else by_scrapy
        notes["starts"] += [path] * internals.is_start_request(request)
        if path == "/dropped":
            raise IgnoreRequest("not wanted")
        if path == "/tool":
            Path("tool.txt").write_text(str(internals.is_tool(crawler.settings, request)))
        if path == "/file":
            times = time.time(), time.time() - 91 * 86400
            notes["expired_media"] = [
                internals.is_expired_media(crawler, request, t) for t in times
            ]
        if path == "/":
            self.task = internals.download_task()
            self.task.add_done_callback(
                lambda task: notes.update(task_result=type(task.result()).__name__)
            )
            notes["tool"] = internals.is_tool(crawler.settings, request)
            notes["downloads_under_way"] = internals.downloads_under_way(crawler)
            notes["under_way"]["downloader"] = request in internals.requests_under_way(crawler)

    def process_response(self, request, response):
        if path_of(request) == "/":
            notes["same_task"] = internals.download_task() is self.task
            notes["slot_key"] = internals.slot_key(self.crawler, request)
            notes["delay"] = internals.slot_delay(self.crawler, request)
        return response


class Files(FilesPipeline):
    pass


class Pipeline(Component):
    async def process_item(self, item):
        await asyncio.sleep(0.01)
        if "request" in item:
            under_way = internals.requests_under_way(self.crawler)
            notes["under_way"]["pipeline"] = item["request"] in under_way
        else:
            notes["handed_item"] = {"by": item["by"]}
        return item


class Witness(Spider):
    @classmethod
    def update_settings(cls, settings):
        own = {
            "DOWNLOADER_MIDDLEWARES": {Middleware: 800},
            "ITEM_PIPELINES": {Files: 1, Pipeline: 2},
            "FILES_STORE": "files",
            "ROBOTSTXT_OBEY": True,
            "DOWNLOAD_DELAY": 3600,
            "DOWNLOAD_MAXSIZE": 50_000,
            "REDIRECT_MAX_TIMES": 2,
            "RETRY_ENABLED": False,
        }
        settings.setdict(own, "spider")

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        self = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(self.reached, signals.request_reached_downloader)
        if arguments:
            crawler.signals.connect(self.idle, signals.spider_idle)
            crawler.signals.connect(self.save, signals.spider_closed)
        return self

    def reached(self, request):
        internals.skip_slot_delay(self.crawler, request)

    async def start(self):
        yield Request(self.start_url + "/")

    async def parse(self, response):
        crawler = self.crawler
        notes["closing_at_first"] = internals.is_closing(crawler)
        notes["under_way"]["callback"] = response.request in internals.requests_under_way(crawler)
        notes["pipelines"] = [type(each).__name__ for each in internals.item_pipelines(crawler)]
        notes["spider_middlewares"] = [
            type(each).__name__ for each in internals.spider_middlewares(crawler)
        ]
        notes["downloader_middlewares"] = [
            type(each).__name__ for each in internals.downloader_middlewares(crawler)
        ]
        await crawler.engine.download_async(response.follow("/own", NO_CALLBACK))
        yield {"request": response.request, "file_urls": [response.urljoin("/file")]}
        yield response.follow("/next", self.by_hand, meta=response.meta)
        for path in ("/loop", "/bomb", "/dropped"):
            yield response.follow(path, errback=self.failed, dont_filter=True)
        secure = response.url.replace("http:", "https:") + "secure"
        yield Request(secure, errback=self.refused, meta={"dont_obey_robotstxt": True})

    async def by_hand(self, response):
        await internals.process_item(self.crawler, {"by": "hand"}, response)

    def failed(self, failure):
        notes["errors"][path_of(failure.request)] = {
            "redirect_limit": internals.is_redirect_limit(failure.value),
            "on_purpose": internals.is_dropped_on_purpose(failure.value),
        }

    def refused(self, failure):
        notes["tunnel_error"] = isinstance(failure.value, internals.tunnel_error())

    def idle(self):
        notes["files"] = [open_files()]
        internals.close_idle_connections(self.crawler)
        notes["under_way_when_idle"] = len(internals.requests_under_way(self.crawler))
        self.last = asyncio.create_task(internals.run_as_errback(self.crawler, self.close_early))
        raise DontCloseSpider

    async def close_early(self, failure):
        self.closing = asyncio.create_task(self.crawler.engine.close_spider_async(reason="enough"))
        await asyncio.sleep(0.1)
        notes["files"].append(open_files())
        notes["closing_at_last"] = internals.is_closing(self.crawler)
        notes["errback_ended_before_close"] = True

    def save(self):
        Path("notes.json").write_text(json.dumps(notes))
