"""The memory of the duplicate filters in Redis, and of the cache commands on a large cache."""

import asyncio
import hashlib
import time
from argparse import Namespace

from scrapy import Request
from scrapy.utils.request import fingerprint

from benchmarks.harness import measure, scratch
from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.frontier import bloom
from crawlproj.frontier.redis.server import Server
from tests.support.filters import pusher
from tests.support.services import Redis

MILLION = 1_000_000
COMMANDS = ("cache stats", "cache ls --json", "cache verify", "cache prune", "reparse site")


def filters(options: Namespace) -> None:
    print("| Filter | URLs | Redis memory | For each million | Wrongly skipped | Estimated |")
    print("| --- | --- | --- | --- | --- | --- |")
    with scratch() as folder, Redis(folder) as redis:
        asyncio.run(fill_filter(redis.url(), "exact", [], [MILLION]))
        layers = bloom.plan(MILLION, 0.00001)
        asyncio.run(fill_filter(redis.url(), "Bloom", layers, [MILLION, 1_001_000]))


def commands(options: Namespace) -> None:
    sizes, results = (options.countries * 10, options.countries * 100), {}
    with scratch() as folder:
        url = f"sqlite:///{folder}/cache.sqlite"
        for start, size in zip((0, sizes[0]), sizes, strict=True):
            asyncio.run(_fill_cache(url, range(start, size)))
            for command in COMMANDS:
                results[command, size] = measure(
                    folder, "crawlproj", *command.split(), HTTPCACHE_URL=url
                )
    print(f"| Command | {sizes[0]:,} entries | {sizes[1]:,} entries |\n| --- | --- | --- |")
    for command in COMMANDS:
        cells = [
            f"{m.peak_mb:.0f} MB, {m.seconds:.0f} s" for m in (results[command, s] for s in sizes)
        ]
        print(f"| `{command}` | {' | '.join(cells)} |")


async def fill_filter(url: str, name: str, layers: list[bloom.Layer], stops: list[int]) -> None:
    server = Server(url, name)
    push = await pusher(server, name, layers)
    skipped = 0
    for start in range(0, stops[-1], 1000):
        digests = (
            hashlib.blake2b(b"%d" % n, digest_size=18).digest() for n in range(start, start + 1000)
        )
        skipped += await push(digests)
        if (urls := start + 1000) in stops:
            keys = await server.redis.keys(f"*{name}*")
            size = sum([await server.redis.memory_usage(key, samples=0) for key in keys]) / 1e6
            estimate = bloom.expected_skips(layers, urls - skipped)
            cells = f"{size:.1f} MB | {size / urls * MILLION:.1f} MB | {skipped} | {estimate:.1f}"
            print(f"| {name} | {urls:,} | {cells} |")
    await server.close()


async def _fill_cache(url: str, numbers: range) -> None:
    async with make_store(url) as store:
        storage, now, records = Storage(store), time.time(), []
        for number in numbers:
            page = f"http://bench.invalid/{number}"
            key, body = fingerprint(Request(page)), b"<title>Page %d</title>" % number
            entry = Entry(
                url=page, response_url=page, kind="html", stored=now, validated=now, body=body
            )
            await storage.write(key, entry)
            records.append(CallbackRecord(key, "site", "", now, ""))
            if len(records) == 500 or number == numbers[-1]:
                await store.add_records(records)
                records.clear()
