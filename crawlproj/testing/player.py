"""Replays a fixture: the spider runs on Scrapy's engine, and gets the fixture's pages."""

import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerProcess, Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response, TextResponse
from scrapy.settings import BaseSettings, Settings, default_settings
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings
from scrapy.utils.url import url_is_from_any_domain
from twisted.python.failure import Failure

from crawlproj.cache.convert import KINDS, to_headers
from crawlproj.cache.exchanges import failures
from crawlproj.reparse.guard import OUR_OUTPUTS, GuardAddon, spare_stored_files
from crawlproj.reparse.launch import OFFLINE
from crawlproj.run import launch
from crawlproj.testing.dummies import Dummies
from crawlproj.testing.fixture import WITH, Fixture, FixturePage
from crawlproj.testing.names import RequestNames, secret_parts
from crawlproj.testing.watching import PAGE, ParentMiddleware, described_item, page_of
from crawlproj.utils import clock
from crawlproj.utils.errors import SetupError
from crawlproj.utils.pipelines import listed_pipelines, set_pipelines
from crawlproj.utils.settings import FINAL_PRIORITY, RECORDED_OUTPUTS
from crawlproj.utils.spiders import find_spiders
from crawlproj.utils.text import describe_bug

_PLAYED = "_FIXTURE_FOLDER"  # A setting.
_CLAIM = "_fixture_claim"  # A meta key: the page that a queued request will get.
_SCRAPYS_OWN = ("SCHEDULER", "SCHEDULER_PRIORITY_QUEUE", "DOWNLOADER")
_SETTINGS: dict[str, Any] = {
    "HTTPCACHE_ENABLED": False,
    "ROBOTSTXT_OBEY": False,
    "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",  # The fixture says what is followed.
    "CONCURRENT_REQUESTS": 1,
    "CONCURRENT_ITEMS": 1,
    "FEEDS": {},
    "FEED_URI": None,
    "LOG_FILE": None,
    "LOG_LEVEL": "WARNING",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    **dict.fromkeys([f"CLOSESPIDER_{n}" for n in ("PAGECOUNT", "ITEMCOUNT", "TIMEOUT")], 0),
}


class Player:
    """A downloader middleware, in the cache's place."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._folder = crawler, Path(crawler.settings[_PLAYED])
        fixture = Fixture.read(self._folder)
        self._dummies = Dummies(crawler.settings, {})
        self._names = RequestNames(crawler.settings, self._dummies, fixture.started, fixture.ended)
        self._pages = {page.number: page for page in fixture.pages}
        self._waiting: defaultdict[tuple[int, str], list[FixturePage]] = defaultdict(list)
        for page in fixture.pages:
            self._waiting[page.parent if page.is_queued else -1, page.request].append(page)
        self.rows: list[dict[str, Any]] = []
        self.links: dict[str, str] = {}  # Each with the page that has it.
        self.errors: list[str] = []
        self.used: set[int] = set()
        self._answered: set[str] = set()
        crawler.signals.connect(self._admit, signals.request_scheduled)
        crawler.signals.connect(self._take_item, signals.item_scraped)
        crawler.signals.connect(self._take_error, signals.spider_error)
        crawler.signals.connect(self._take_error, signals.item_error)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(self, request: Request) -> Response | None:
        if request.url.startswith(("data:", "file:")):
            return None
        page = self._pages.get(request.meta.pop(_CLAIM, 0)) or self._find(request, -1)
        if not page:
            raise IgnoreRequest(f"the fixture has no answer to {self._names.loose(request)}")
        request.meta[PAGE] = page.number
        self.used.add(page.number)
        is_repeat = page.request in self._answered and request.dont_filter
        for part in (*secret_parts(request), *(["dont_filter"] if is_repeat else [])):
            self.links.setdefault(f"{page.request}{WITH}{part}", self._url_of(page.parent))
        self._answered.add(page.request)
        if page.error:
            raise failures.exception_for(page.error)
        return self._response(page)

    def time_of(self, response: Response) -> float | None:
        page = self._pages.get(page_of(response))
        return page.time if page else None

    def _admit(self, request: Request) -> None:
        """A link that leads out of the sample is noted, and not followed."""
        if request.url.startswith(("data:", "file:")):
            return
        domains = getattr(self._crawler.spider, "allowed_domains", None)
        is_exempt = request.dont_filter or request.meta.get("allow_offsite")
        if domains and not is_exempt and not url_is_from_any_domain(request.url, domains):
            return  # Scrapy drops it.
        if page := self._find(request, page_of(request)):
            request.meta[_CLAIM] = page.number
        else:
            self.links.setdefault(self._names.loose(request), self._url_of(request))
            raise IgnoreRequest

    def _find(self, request: Request, parent: int) -> FixturePage | None:
        """Each page answers once, and the last of a file's any more often."""
        for name in (self._names.exact(request), self._names.loose(request)):
            if pages := self._waiting.get((parent, name)):
                self.links.setdefault(name, self._url_of(request))
                return pages.pop(0) if parent >= 0 or pages[1:] else pages[0]
        return None

    def _response(self, page: FixturePage) -> Response:
        path = (self._folder / page.file).resolve()
        if not path.is_relative_to(self._folder.resolve()) or not path.is_file():
            self.errors.append(f"The fixture lacks the file {page.file}, of {page.url}")
            raise IgnoreRequest
        cls = KINDS.get(page.kind, Response)
        extra: dict[str, Any] = {"encoding": page.encoding} if issubclass(cls, TextResponse) else {}
        response = cls(page.url, status=page.status, body=path.read_bytes(), **extra)
        response.headers = to_headers(page.header_pairs())
        return response

    def _url_of(self, source: object) -> str:
        page = self._pages.get(source if isinstance(source, int) else page_of(source))
        return page.url or page.request if page else "start()"

    def _take_item(self, item: Any, response: object) -> None:
        described = self._dummies.in_value(described_item(self._crawler, item))
        self.rows.append({"page": page_of(response), "url": self._url_of(response), **described})

    def _take_error(self, failure: Failure, response: object) -> None:
        self.errors.append(f"{self._url_of(response)}: {describe_bug(failure.value)}")


class ClockMiddleware:
    """A spider middleware. In a callback the clock shows when the run got the response."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_input(self, response: Response) -> None:
        player = self._crawler.get_downloader_middleware(Player)
        if player and (moment := player.time_of(response)):
            clock.set_for_task(moment)


class _LastAddon(GuardAddon):
    def update_settings(self, settings: BaseSettings) -> None:
        super().update_settings(settings)
        listed = listed_pipelines(settings)
        kept = {p: n for p, n in listed.items() if not issubclass(load_object(p), OUR_OUTPUTS)}
        set_pipelines(settings, kept)
        add = settings.setdefault_in_component_priority_dict
        add("DOWNLOADER_MIDDLEWARES", Player, 899)
        add("SPIDER_MIDDLEWARES", ParentMiddleware, -1000)
        add("SPIDER_MIDDLEWARES", ClockMiddleware, -1001)


def play(folder: Path, root: Path) -> dict[str, Any]:
    """Once in a process. `root` is the project's folder, if no scrapy.cfg is above the fixture."""
    fixture = Fixture.read(folder)
    sys.dont_write_bytecode = True
    if hasattr(time, "tzset"):  # Windows keeps its own zone.
        os.environ["TZ"] = fixture.zone
        time.tzset()
    clock.set_back(fixture.started, stands_still=True)
    settings = _project_settings(fixture, folder, root)
    spider = _find_spider(fixture, settings)
    with tempfile.TemporaryDirectory(prefix="crawlproj-") as scratch:
        own = OFFLINE | _SETTINGS | {name: getattr(default_settings, name) for name in _SCRAPYS_OWN}
        own |= {_PLAYED: str(folder), RECORDED_OUTPUTS: fixture.output_pipelines}
        settings.setdict(own | {"SPIDER_MODULES": []}, FINAL_PRIORITY)
        process = AsyncCrawlerProcess(settings)
        crawler = process.create_crawler(spider)
        spare_stored_files(crawler.settings, scratch)
        crawler.settings.setdict({"OUTPUT_DIR": scratch, "HTTPCACHE_DIR": scratch}, FINAL_PRIORITY)
        crawler.settings["FEEDS"].clear()
        launch.ensure_addon(crawler.settings)
        addons = crawler.settings.getdict("ADDONS") | {GuardAddon: -10_000, _LastAddon: 10_000}
        crawler.settings.set("ADDONS", addons, FINAL_PRIORITY)
        summary = launch.run(process, crawler, fixture.arguments)
    player = crawler.get_downloader_middleware(Player)
    assert player
    return {
        "rows": sorted(player.rows, key=lambda row: (row["page"], row.get("key", ""), str(row))),
        "links": dict(sorted(player.links.items())),
        "errors": player.errors + summary.errors,
        "used": sorted(player.used),
    }


def _project_settings(fixture: Fixture, folder: Path, root: Path) -> Settings:
    if configuration := closest_scrapy_cfg(folder):
        root = Path(configuration).parent
    elif fixture.settings_module:
        os.environ["SCRAPY_SETTINGS_MODULE"] = fixture.settings_module
    os.chdir(root)
    sys.path.insert(0, str(root))
    settings = get_project_settings()
    settings.setdict(fixture.settings, "cmdline")
    return settings


def _find_spider(fixture: Fixture, settings: Settings) -> type[Spider]:
    """Its own module is tried first, since loading all of them can take long."""
    broken: dict[str, str] = {}
    for modules in ([fixture.module], settings.getlist("SPIDER_MODULES")):
        found = find_spiders(Settings({"SPIDER_MODULES": modules}))
        if spider := found.spiders.get(fixture.spider):
            return spider
        broken |= found.broken
    causes = "".join(f" {name} can't be loaded: {why}." for name, why in broken.items())
    raise SetupError(f"There is no spider {fixture.spider!r}.{causes}")
