"""One seed's site and spider: their live crawls, and then the replays of each."""

import asyncio
import io
import json
import random
from collections import Counter
from contextlib import redirect_stderr
from typing import NamedTuple

from scrapy.crawler import AsyncCrawlerRunner

from crawlproj.reparse.launch import prepare
from crawlproj.reparse.options import Options
from crawlproj.run.outcome import outcome_of
from crawlproj.utils.settings import GIVEN
from tests.differential.shop import Shop
from tests.differential.spider import Edited, Habits, Neighbour, Rotate

SETTINGS = {
    "ADDONS": {"crawlproj.cache.Addon": 0, "crawlproj.run.Addon": 1},
    "HTTPCACHE_IGNORED_PARAMETERS": ["_"],
    "EXTENSIONS_BASE": {},
    "DOWNLOAD_DELAY": 0,
    "RETRY_TIMES": 1,
    "RETRY_GIVE_UP_LOG_LEVEL": "INFO",
}
REFRESH = {"HTTPCACHE_REFRESH": True}


class Result(NamedTuple):
    items: list[str]  # What every crawl of the same day must give.
    details: list[str]  # What races and the site decide anew. Only a replay must give the same.
    run: int | None


class Pair:
    def __init__(self, seed, folder, totals):
        self.seed, self.totals, self.chance = seed, totals, random.Random(f"site {seed}")
        self.shop, self.runs = Shop(self.chance), []
        self.settings = SETTINGS | {
            "HTTPCACHE_URL": f"sqlite:///{folder}/{seed}.sqlite",
            "OUTPUT_DIR": f"{folder}/{seed}",
        }
        if self.chance.random() < 0.3:
            self.settings["DOWNLOADER_MIDDLEWARES"] = {Rotate: 450}

    def close(self):
        self.shop.close()

    async def differences(self):
        async for way, expected, got in self.comparisons():
            self.totals["comparisons"] += 1
            if got != expected:
                lacks, has = (
                    Counter(a) - Counter(b) for a, b in ((expected, got), (got, expected))
                )
                yield f"{way}:\n  lacks {list(lacks)}\n  has {list(has)}"

    async def comparisons(self):
        chance = self.chance
        expected = (await self.live("no cache", HTTPCACHE_ENABLED=False)).items
        assert "Error" not in str(expected), expected
        await self.crawl(Neighbour, {"taste": "notice"})
        if chance.random() < 0.5:  # Another user, with other choices, has filled the cache.
            await self.live("another user", taste="1")
        yield "cold", expected, (await self.live("cold")).items
        yield "warm", expected, (await self.live("warm", **self.some_expire())).items
        self.shop.next_day()
        offline = await self.crawl(Habits, {"taste": "0"}, HTTPCACHE_IGNORE_MISSING=True)
        yield "offline", expected, offline.items + self.sent()
        for _ in range(chance.randint(1, 2)):
            self.shop.change_pages()
            settings = chance.choice([REFRESH, self.some_expire()])
            await self.live("later days", has_company=chance.random() < 0.6, **settings)
        self.shop.change_pages()
        await self.crawl(Neighbour, {"taste": "0"}, **REFRESH)
        self.shop.next_day()
        for run in self.runs:
            yield (
                f"as of run {run.run}",
                everything(run),
                await self.replay(HTTPCACHE_AS_OF=run.run),
            )
        yield "reparse", everything(self.runs[-1]), await self.replay(arguments={"taste": "0"})
        run = chance.choice(self.runs)
        edited = await self.crawl(Edited, {}, is_reparse=True, HTTPCACHE_AS_OF=run.run)
        yield f"edited, as of run {run.run}", Edited.expected(run.items), edited.items + self.sent()

    def some_expire(self):
        kind = self.chance.choice(["page", "signed", "form"])
        pattern = f"/{self.shop.paths[kind]}" + self.chance.choice(["", "", "/0", "/1"])
        return {"HTTPCACHE_EXPIRATION_PATTERNS": {pattern: 1e-6}}

    def sent(self):
        return [f"sent {hit.path}" for hit in self.shop.log]

    async def live(self, way, taste="0", has_company=False, **settings):
        self.shop.next_day()
        crawls = [self.crawl(Habits, {"taste": taste}, **settings)]
        if has_company:
            crawls.append(self.crawl(Neighbour, {"taste": self.chance.choice("01")}, **REFRESH))
        result, *_ = await asyncio.gather(*crawls)
        self.totals[way] += len(self.shop.log)
        if way != "no cache":
            self.runs.append(result)
        return result

    async def replay(self, arguments=None, **settings):
        result = await self.crawl(Habits, arguments or {}, is_reparse=True, **settings)
        return everything(result) + self.sent()

    async def crawl(self, spider, arguments, is_reparse=False, **settings):
        spider = type(spider.__name__, (spider,), {"shop": self.shop, "seed": self.seed})
        crawler = AsyncCrawlerRunner(self.settings | settings).create_crawler(spider)
        if is_reparse:
            with redirect_stderr(io.StringIO()):  # It says whose arguments it takes.
                prepare(crawler, options := Options(arguments=arguments))
            arguments = options.arguments
        outcome_of(crawler).leave_report_to_command()
        crawler.settings.set(GIVEN, arguments)
        await crawler.crawl_async(**arguments)
        spider, run = crawler.spider, outcome_of(crawler).run
        items, details = (sorted(map(json.dumps, each)) for each in (spider.items, spider.details))
        return Result(items, details, run and run.number)


def everything(result):
    return result.items + result.details
