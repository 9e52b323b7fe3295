"""`scrapy queue`."""

import argparse
import asyncio
import json
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError


class Command(ScrapyCommand):
    requires_project = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] status|reset <spider>"

    def short_desc(self) -> str:
        return "Show or clear a spider's shared crawl in Redis"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawlproj.cache import SetupError
        from crawlproj.cli.output import print_fields
        from crawlproj.cli.summary import report_error
        from crawlproj.frontier.redis.server import RedisAway

        if len(args) != 2 or args[0] not in ("status", "reset"):
            raise UsageError
        try:
            result = asyncio.run(self._ask(*args))
        except (SetupError, RedisAway) as error:
            self.exitcode = report_error(error)
            return
        if opts.json:
            print(json.dumps(result))
        else:
            print_fields(result)

    async def _ask(self, action: str, spider: str) -> dict[str, Any]:
        from scrapy.spiderloader import get_spider_loader

        from crawlproj.cache import SetupError
        from crawlproj.cli.record import settings_for
        from crawlproj.frontier.redis.server import Server
        from crawlproj.utils.settings import load_spider, server_url

        assert self.settings is not None
        if not (url := server_url(settings_for(self.settings, spider), "REDIS_URL")):
            raise SetupError("Set REDIS_URL, or CRAWLPROJ_REDIS_URL in the environment")
        server = Server(url, spider)
        try:
            if action == "reset":
                result: dict[str, Any] = {"deleted_keys": await server.reset()}
            else:
                result = await server.status()
        finally:
            await server.close()
        if result in ({"deleted_keys": 0}, {"state": "none"}):  # Perhaps because of a typo.
            load_spider(get_spider_loader(self.settings), spider)
        return result
