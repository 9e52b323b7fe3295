"""Keeps a resumed crawl from overwriting the feeds that its earlier part wrote."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.run.outcome import outcome_of
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import server_url


class ResumedFeeds:
    """An extension, since any later refusal would have Scrapy empty the feed as it closes."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        for uri, options in crawler.settings.getdict("FEEDS").items():
            with suppress(KeyError, ValueError, TypeError, OSError):  # As with a time in its name.
                path = Path(str(uri).removeprefix("file://") % _parameters(crawler))
                is_at_risk = options.get("overwrite") and path.is_file() and path.stat().st_size
                if is_at_risk and path.stat().st_mtime >= _resumed_since(crawler):
                    raise SetupError(
                        f"This crawl resumes an earlier part, whose rows in {path} would be "
                        "overwritten. Use -o in place of -O, or another file."
                    )
        raise NotConfigured


def _parameters(crawler: Crawler) -> dict[str, object]:
    return {**vars(crawler.spider), "name": crawler.spidercls.name, "batch_id": 1}


def _resumed_since(crawler: Crawler) -> float:
    if outcome_of(crawler).earlier_items:
        return 0
    if "SharedScheduler" not in str(crawler.settings["SCHEDULER"]):
        return float("inf")
    from crawlproj.frontier.redis.server import Server

    with closing(LoopThread()) as thread:
        server = Server(server_url(crawler.settings, "REDIS_URL"), crawler.spidercls.name)
        return thread.run(server.unfinished_since())
