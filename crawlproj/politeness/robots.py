"""Applies robots.txt as RFC 9309 asks, and its Crawl-delay."""

import asyncio
import logging
import re
import time
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.robotstxt import RobotParser
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import to_bytes

from crawlproj.cache import config
from crawlproj.cache.middleware import NotInCache
from crawlproj.cache.policy import ROBOTS_LIFETIME, is_transient, lifetime
from crawlproj.politeness.hosts import hosts_of
from crawlproj.politeness.throttle import Interrupted
from crawlproj.run.errors import Forbidden
from crawlproj.utils.scrapy_internals import announce_robots, crawl_delay, is_redirect_limit
from crawlproj.utils.settings import read_number
from crawlproj.utils.terminal import say
from crawlproj.utils.text import describe, duration, redact

logger = logging.getLogger(__name__)

_READ_SIZE = 500 * 1024  # RFC 9309 §2.5
_PATIENCE_SECS = 1
_AGENT_LINE = re.compile(rb"(user[- ]?agent[ \t]*:[ \t]*)([^#\r\n]*[^#\s])", re.IGNORECASE)
_ASK_AGAIN_SECS = 600


class RobotsUnreachable(IgnoreRequest):
    """Nobody knows what robots.txt allows, so it allows nothing (RFC 9309 §2.3.1.4)."""


@dataclass
class Robots:
    expires: float
    parser: RobotParser | None = None  # None allows everything.
    unreachable: str = ""


class RobotsMiddleware(RobotsTxtMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._hosts = hosts_of(crawler)
        self._rules = config.read_rules(crawler.settings)
        self._offline = self._rules.offline
        self._longest_delay = max(read_number(crawler.settings, "BACKOFF_MAX_SECS", 600), 60)
        self._known: dict[str, Robots] = {}
        self._loading: dict[str, tuple[asyncio.Task[None], float]] = {}

    async def process_request(self, request: Request) -> Request | None:  # type: ignore[override]
        if self._offline or not _is_subject(request):
            return None
        origin = _origin(request)
        while not (robots := self._known.get(origin)) or robots.expires < time.time():
            can_go_back = self._hosts.can_go_back(request)
            if not self._hosts.is_stopping():
                loading, began = self._load(origin, request)
                patience = max(0, began + _PATIENCE_SECS - self._hosts.now())
                await asyncio.wait([loading], timeout=patience if can_go_back else _PATIENCE_SECS)
                if loading.done():
                    loading.result()
                if loading.done() or not can_go_back:
                    continue
            if not can_go_back:
                raise Interrupted("the crawl was stopped")
            return self._hosts.send_back(request, self._hosts.server_of(request), for_robots=True)
        if robots.unreachable:
            raise RobotsUnreachable(robots.unreachable)
        self._check(robots, request)
        return None

    async def process_exception(self, request: Request, exception: Exception) -> None:
        # Offline, robots.txt blocks nothing. But a page that it kept out of the cache is no loss.
        if isinstance(exception, NotInCache) and _is_subject(request):
            origin = _origin(request)
            if origin not in self._known:
                await asyncio.shield(self._load(origin, request)[0])
            self._check(self._known[origin], request)

    def _check(self, robots: Robots, request: Request) -> None:
        try:
            self.process_request_2(robots.parser, request)
        except IgnoreRequest:
            raise Forbidden("forbidden by robots.txt") from None

    def _load(self, origin: str, request: Request) -> tuple[asyncio.Task[None], float]:
        """The task that gets the origin's file, and when it began."""

        async def load() -> None:
            try:
                self._known[origin] = await self._fetch(f"{origin}/robots.txt", request)
            except Interrupted:
                pass
            finally:
                del self._loading[origin]
                self._hosts.robots_ended(host)

        if origin not in self._loading:
            host = self._hosts.server_of(request)
            self._hosts.robots_requested(host)
            self._loading[origin] = asyncio.create_task(load()), self._hosts.now()
        return self._loading[origin]

    async def _fetch(self, url: str, request: Request) -> Robots:
        stats = self.crawler.stats
        stats.inc_value("robotstxt/request_count")
        # In meta, so that the limit holds for the target of a redirect too.
        meta = {"dont_obey_robotstxt": True, "cache_expiration_secs": lifetime(self._rules, url)[0]}
        meta["allow_offsite"] = True  # RFC 9309 §2.3.1.2 lets it redirect anywhere.
        if "proxy" in request.meta:
            meta["proxy"] = request.meta["proxy"]
        try:
            response = await self.crawler.engine.download_async(
                Request(url, NO_CALLBACK, priority=self.DOWNLOAD_PRIORITY, meta=meta)
            )
        except Interrupted:
            raise
        except Exception as error:
            if is_redirect_limit(error):  # RFC 9309 §2.3.1.2
                return Robots(time.time() + ROBOTS_LIFETIME)
            stats.inc_value(f"robotstxt/exception_count/{type(error)}")
            return await self._unreachable(url, request, describe(error))
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        if is_transient(response.status) or response.status == 407:
            return await self._unreachable(url, request, f"HTTP {response.status}")
        fetched = response.meta.get("cache_timestamp", time.time())
        expires = max(fetched + ROBOTS_LIFETIME, time.time() + 1)
        if "stale" in response.flags:
            logger.warning("Can't get %s, so an earlier copy of it applies.", redact(url))
            expires = time.time() + _ASK_AGAIN_SECS
        available = 200 <= response.status < 300
        if self._hosts.shared_clock:
            body = response.body[: _READ_SIZE + 1] if available else b""
            await self._hosts.shared_clock.robots(_origin(request), body)
        if not available:  # RFC 9309 §2.3.1.3
            return Robots(expires)
        return Robots(expires, await self._parse(response, request))

    async def _unreachable(self, url: str, request: Request, cause: str) -> Robots:
        expires = time.time() + _ASK_AGAIN_SECS
        earlier = self._known.get(_origin(request))
        if earlier and not earlier.unreachable:
            logger.warning("Can't get %s (%s), so an earlier copy applies.", redact(url), cause)
            return Robots(expires, earlier.parser)
        # Or this worker would report the whole shared queue as lost.
        clock = self._hosts.shared_clock
        if clock and (body := await clock.robots(_origin(request), None)) is not None:
            logger.warning("Can't get %s (%s), so another worker's applies.", redact(url), cause)
            shared = Response(url, body=body)
            return Robots(expires, await self._parse(shared, request))
        message = f"can't get robots.txt ({cause}). With no earlier copy, that forbids every page"
        return Robots(expires, unreachable=message)

    async def _parse(self, response: Response, request: Request) -> RobotParser:
        settings, body = self.crawler.settings, response.body
        if len(body) > _READ_SIZE:
            body = body[: body.rfind(b"\n", 0, _READ_SIZE) + 1]
        parser_class = load_object(settings["ROBOTSTXT_PARSER"])
        agent = settings["ROBOTSTXT_USER_AGENT"] or request.headers.get(b"User-Agent")
        agent = to_bytes(agent or settings["USER_AGENT"] or "*")
        parser: RobotParser = build_from_crawler(
            parser_class, self.crawler, _for_agent(body, agent)
        )
        await announce_robots(self.crawler, parser, request)
        delay, host = crawl_delay(parser, agent), self._hosts.server_of(request)
        if delay > self._longest_delay:
            self._hosts.give_up(
                host,
                f"{host.key} asks for {duration(min(delay, 1e9))} between downloads "
                f"(Crawl-delay), which is more than BACKOFF_MAX_SECS ({self._longest_delay:g})",
            )
        elif not self._offline and self._hosts.crawl_delay_found(host, delay):
            if delay > settings.getfloat("DOWNLOAD_DELAY"):
                say(f"{host.key} asks for {duration(delay)} between downloads (Crawl-delay).")
            if "cached" not in response.flags or "download_latency" in response.meta:
                self._hosts.hold(host, delay)
        return parser


def _for_agent(body: bytes, agent: bytes) -> bytes:
    """Make each group's name match `agent` just if it is its product token (RFC 9309 §2.2.1).

    Scrapy's parser takes `crawl` for `crawlproj`, and doesn't take `crawlproj/0.1` for it.
    """
    agent = agent.lower()
    tokens = {*re.findall(rb"[\w.-]+", agent), *re.findall(rb"\w+", agent)}

    def renamed(line: re.Match[bytes]) -> bytes:
        name, token = line[2].lower(), re.split(rb"[/\s(]", line[2].lower())[0]
        if token in tokens and agent.startswith(token) and token != b"mozilla":
            return line[1] + token
        is_a_part = name == token and name in agent and name not in (*tokens, b"*")
        return line[1] + b"not-" + name if is_a_part else line[0]

    return _AGENT_LINE.sub(renamed, body)


def _is_subject(request: Request) -> bool:
    return request.url.startswith(("http:", "https:")) and not request.meta.get(
        "dont_obey_robotstxt"
    )


def _origin(request: Request) -> str:
    parts = urlparse_cached(request)
    return f"{parts.scheme}://{parts.netloc}"
