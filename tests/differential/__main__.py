"""Runs each seed's spider on its site in every way, and prints the seeds whose items differ."""

import argparse
import json
import logging
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing

os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # Or cookies would make it use the network.

from scrapy.crawler import AsyncCrawlerRunner
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.reactor import install_reactor

from crawlproj.reparse.launch import prepare
from crawlproj.reparse.options import Options
from crawlproj.run.outcome import outcome_of
from tests.differential.shop import Shop
from tests.differential.spider import Habits, Rotate

SETTINGS = {
    "ADDONS": {"crawlproj.cache.Addon": 0},
    "HTTPCACHE_IGNORED_PARAMETERS": ["_"],
    "EXTENSIONS_BASE": {},
    "DOWNLOAD_DELAY": 0,
    "RETRY_TIMES": 1,
    "RETRY_GIVE_UP_LOG_LEVEL": "INFO",
}


async def differences(seed, folder, totals):
    chance = random.Random(f"site {seed}")
    settings = SETTINGS | {"HTTPCACHE_URL": f"sqlite:///{folder}/{seed}.sqlite"}
    if chance.random() < 0.3:
        settings["DOWNLOADER_MIDDLEWARES"] = {Rotate: 450}
    some_expire = {
        "HTTPCACHE_EXPIRATION_PATTERNS": {
            chance.choice(["/page/0", "/page/1", "/signed", "/form"]): 1e-6
        }
    }

    async def crawl(way, taste=0, **more):
        shop.next_day()
        crawler = AsyncCrawlerRunner(settings | more).create_crawler(Habits)
        if way == "reparse":
            prepare(crawler, Options())
            outcome_of(crawler).leave_report_to_command()
        await crawler.crawl_async(shop=shop, seed=seed, taste=taste)
        totals[way] += len(shop.log)
        return sorted(map(json.dumps, crawler.spider.items)) + [
            f"sent {h.path}" for h in shop.log if way in ("offline", "reparse")
        ]

    with closing(Shop(chance)) as shop:
        expected = await crawl("no cache", HTTPCACHE_ENABLED=False)
        assert expected and "Error" not in str(expected), expected
        if chance.random() < 0.5:  # Another user, with other choices, has filled the cache.
            await crawl("another user", taste=1)
        for way, more in (
            ("cold", {}),
            ("warm", some_expire),
            ("offline", {"HTTPCACHE_IGNORE_MISSING": True}),
            ("reparse", {"OUTPUT_DIR": folder}),
        ):
            if (items := await crawl(way, **more)) != expected:
                lacks, has = (
                    sorted(set(a) - set(b)) for a, b in ((expected, items), (items, expected))
                )
                yield f"seed {seed}, {way}:\n  lacks {lacks}\n  has {has}"


async def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    options, failures, totals = parser.parse_args(), 0, Counter()
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="crawlproj-differential-") as folder:
        for seed in range(options.first, options.first + options.count):
            async for difference in differences(seed, folder, totals):
                failures += 1
                print(difference, flush=True)
    print(json.dumps({"pairs": options.count, "differences": failures, "downloads": totals}))
    return failures


if __name__ == "__main__":
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    from twisted.internet import reactor

    results = []

    def start():
        deferred_from_coro(main()).addBoth(results.append).addBoth(lambda _: reactor.stop())

    reactor.callLater(0, start)
    reactor.run()
    sys.exit(0 if results == [0] else str(results[0]))
