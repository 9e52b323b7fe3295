"""`reparse --every-run` on a month of runs, against a replay of each and another release."""

import re
import sys
import threading
import zlib
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import check, measure, ours, read_csv, scratch, serving

DAYS, COUNTRIES = 30, 1000
_POPULATION = re.compile(rb'(places_population__row.*?w2p_fw">)[\d,]+', re.DOTALL)
# The same spider, with no promise that its pages are independent.
_ONE_BY_ONE = """
from crawlproj.settings import *
from crawlproj.spiders.countries import CountriesSpider

CountriesSpider.independent_pages = False
"""


def backfill(options: Namespace) -> None:
    pythons = {"ours": sys.executable} | (
        {"other": options.other_python} if options.other_python else {}
    )
    other = "The other release" if options.other_python else "A replay of each run"
    print(f"| Pages that change each day | {other} | Ours | Ratio |\n| --- | --- | --- | --- |")
    for share in (0.02, 1):
        with serving(options.site, COUNTRIES) as url, scratch() as root:
            _fill(root, url, share, pythons)
            own = median(_every_run(root / "ours") for _ in range(options.rounds))
            rows = _rows(root / "ours")
            if options.other_python:
                slow = _every_run(folder := root / "other", python=options.other_python)
            else:
                (folder := root / "ours").joinpath("slow.py").write_text(_ONE_BY_ONE)
                (folder / "scrapy.cfg").write_text("[settings]\ndefault = slow\n")
                slow = _every_run(folder, "scrapy")
            check(len(rows) == DAYS * COUNTRIES and rows == _rows(folder), "the rows differ")
        print(f"| {share:.0%} | {slow:.1f} s | {own:.1f} s | {slow / own:.1f}× |", flush=True)


def _fill(root: Path, origin: str, share: float, pythons: dict[str, object]) -> None:
    settings = {"HTTPCACHE_REFRESH": True, "RUN_CHECKS": False}
    with _changing(origin, share) as site, ThreadPoolExecutor() as pool:
        url = f"http://127.0.0.1:{site.server_port}/"
        for site.day in range(DAYS):
            crawls = [
                pool.submit(ours, root / name, url, python=python, **settings)
                for name, python in pythons.items()
            ]
            for crawl in crawls:
                crawl.result()


@contextmanager
def _changing(origin: str, share: float) -> Iterator[ThreadingHTTPServer]:
    """The site at `origin`, on which that share of the populations changes each day."""
    period = round(1 / share)

    @cache
    def page(path: str) -> tuple[int, bytes]:
        try:
            with build_opener(ProxyHandler({})).open(origin + path[1:]) as response:
                return 200, response.read()
        except HTTPError as error:
            return error.code, b""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self) -> None:
            status, body = page(self.path)
            changes = (site.day + zlib.crc32(self.path.encode()) % period) // period
            body = _POPULATION.sub(rb"\g<1>%d" % (1000 + changes), body, count=1)
            self.send_response(status)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *message: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


def _every_run(folder: Path, module: str = "crawlproj", python: object = sys.executable) -> float:
    return measure(folder, module, "reparse", "countries", "--every-run", python=python).seconds


def _rows(folder: Path) -> list[dict[str, str]]:
    rows = read_csv(folder / "output/countries.every-run.csv")
    return sorted((row | {"run_time": ""} for row in rows), key=lambda r: (r["run"], r["url"]))
