"""Reaches into a cache from a test."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from scrapy import Request
from scrapy.utils.request import fingerprint

from crawlproj.cache.entry import Entry
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store


def run_apart(coroutine):
    """Runs it in another thread, since Playwright may have an event loop in this one."""
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, coroutine).result()


def with_store(url, work):
    async def run():
        async with make_store(url) as store:
            return await work(store)

    return run_apart(run())


def infos(url):
    async def scan(store):
        return sorted([info async for info in store.scan()], key=lambda info: info.url)

    return with_store(url, scan)


def urls(url):
    return [info.url for info in infos(url)]


def entry(url, body=b"<html>page</html>", age=0, **fields):
    when = time.time() - age
    fields = {"kind": "html", "anonymous": True, "stored": when, "validated": when} | fields
    return Entry(url=url, response_url=url, body=body, **fields)


def key(url):
    return fingerprint(Request(url))


def put(url, *entries):
    async def write(store):
        storage = Storage(store)
        for each in entries:
            await storage.write(key(each.url), each)

    with_store(url, write)


def age_by(url, seconds):
    async def rewrite(store):
        storage = Storage(store)
        for info in [info async for info in store.scan()]:
            old = await storage.read(info.ref)
            times = {"stored": old.stored - seconds, "validated": old.validated - seconds}
            await storage.amend(info.ref, **times)

    with_store(url, rewrite)


def damage(url, page):
    """Flip one bit of the entry whose URL ends with `page`."""

    async def flip(store):
        [info] = [info async for info in store.scan() if info.url.endswith(page)]
        [blob] = await store.get([info.ref])
        await store.put(info, blob[:-3] + bytes([blob[-3] ^ 1]) + blob[-2:])

    with_store(url, flip)
