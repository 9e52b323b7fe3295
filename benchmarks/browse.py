"""How quickly the views of `scrapy browse` open on a large SQLite cache."""

import asyncio
import http.client
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from scrapy import Request
from scrapy.utils.request import fingerprint

from benchmarks.harness import check, scratch
from crawlproj.cache.entry import Entry
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store

SIZES = (1_000, 100_000)
_SLOW_MS = 10_000
_SPIDER = """
import scrapy

class Products(scrapy.Spider):
    name, item_key = "products", "id"

    async def start(self):
        for n in range(%d):
            yield {"id": n, "name": f"Product {n}", "price": f"{n * 7919 %% 9000:,}.50 €"}
"""
_LINES = "".join(f"<li><a href='/shelf/{n}'>Shelf {n * 7919 % 1000}</a></li>" for n in range(200))


def browse(options: Namespace) -> None:
    results = {}
    with scratch() as folder:
        url = f"sqlite:///{folder}/cache.sqlite"
        for start, size in zip((0, SIZES[0]), SIZES, strict=True):
            asyncio.run(_fill(url, range(start, size)))
            _record_rows(folder, size)
            command = [sys.executable, "-m", "crawlproj", "browse", "--no-open"]
            command += ["-s", f"HTTPCACHE_URL={url}"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, cwd=folder, text=True, **pipes) as server:
                try:
                    address = server.stdout.readline().strip()
                    for name, view in _views(size).items():
                        times = [_open(address + view)]
                        if times[0][1] < _SLOW_MS:  # Then that was only the warm-up.
                            times = [_open(address + view) for _ in range(options.rounds)]
                        results[name, size] = [*map(statistics.median, zip(*times, strict=True))]
                finally:
                    server.terminate()
    print(f"| View | {SIZES[0]:,} pages | {SIZES[1]:,} pages | Ratio | Its first part |")
    print("| --- | --- | --- | --- | --- |")
    for name in _views(0):
        (_, small), (first, large) = (results[name, size] for size in SIZES)
        print(
            f"| {name} | {small:,.0f} ms | {large:,.0f} ms | {large / small:.1f}× |",
            f"{first:.0f} ms |",
        )


def _views(size: int) -> dict[str, str]:
    last = _url(size - 1)
    page = urlencode({"url": last, "entry": fingerprint(Request(last)).hex()})
    return {
        "The first 50 pages": "pages",
        "The last 50 pages": f"pages?offset={size - 50}",
        "A page": f"page?{page}",
        "Its frame": f"frame?{page}",
        "The front page, which counts every page": "",
        "The first 50 rows": "rows?series=1",
        "The rows in the order of a field": "rows?series=1&sort=price",
        "A search for the last row": f"rows?series=1&search=Product+{size - 1}",
        "A search for the last URL": f"pages?{urlencode({'url': last})}",
        "A search for the last page's text": f"pages?text=Product+{size - 1}",
    }


def _record_rows(folder: Path, size: int) -> None:
    """As many as there are pages, in a run that makes no request."""
    (spider := folder / "products.py").write_text(_SPIDER % size)
    command = [sys.executable, "-m", "crawlproj", "runspider", spider, "-s", "RUN_CHECKS=False"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def _url(number: int) -> str:
    return f"http://shop{number % 20}.invalid/product/{number}"


def _open(url: str) -> tuple[float, float]:
    """Milliseconds to the first byte and to the last."""
    parts, began = urlsplit(url), time.perf_counter()
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}")
        response, first = connection.getresponse(), time.perf_counter()
        body, last = response.read(), time.perf_counter()
    check(b'role="alert"' not in body and b"No page matches" not in body, f"{url} failed")
    return 1000 * (first - began), 1000 * (last - began)


async def _fill(url: str, numbers: range) -> None:
    async with make_store(url) as store:
        storage, now = Storage(store), time.time()
        for number in numbers:
            page, body = _url(number), f"<h1>Product {number}</h1><ul>{_LINES}</ul>".encode()
            entry = Entry(
                url=page, response_url=page, kind="html", stored=now, validated=now, body=body
            )
            await storage.write(fingerprint(Request(page)), entry)
