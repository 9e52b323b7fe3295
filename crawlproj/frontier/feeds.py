"""Keeps a resumed crawl from overwriting the feeds that its earlier part wrote."""

from contextlib import closing, suppress
from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.run.feeds import local_path
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record import holds_output
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import server_url


class ResumedFeeds:
    """An extension, since any later refusal would have Scrapy empty the feed as it closes."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if holds_output(crawler.settings):  # No part has written to them.
            raise NotConfigured
        for uri, options in crawler.settings.getdict("FEEDS").items():
            with suppress(OSError):
                path = local_path(uri, crawler) if options.get("overwrite") else None
                is_at_risk = path and path.is_file() and path.stat().st_size
                if path and is_at_risk and path.stat().st_mtime >= _resumed_since(crawler):
                    raise SetupError(
                        f"This crawl resumes an earlier part, whose rows in {path} would be "
                        "overwritten. Use -o in place of -O, or another file."
                    )
        raise NotConfigured


def _resumed_since(crawler: Crawler) -> float:
    if outcome_of(crawler).earlier_items:
        return 0
    if "SharedScheduler" not in str(crawler.settings["SCHEDULER"]):
        return float("inf")
    from crawlproj.frontier.redis.server import Server

    with closing(LoopThread()) as thread:
        server = Server(server_url(crawler.settings, "REDIS_URL"), crawler.spidercls.name)
        return thread.run(server.unfinished_since())
