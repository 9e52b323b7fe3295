"""What earlier versions cost, and how small a cache of a real site can be made."""

import asyncio
import random
import sqlite3
import tarfile
import time
import tracemalloc
from argparse import Namespace
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from scrapy import Request
from scrapy.utils.request import fingerprint

from benchmarks.harness import check, measure, scratch
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store

DAY = 86400


def history(options: Namespace) -> None:
    pages = _read_versions(options.versions) if options.versions else _made_up_versions()
    with scratch() as folder:
        asyncio.run(_size_of_versions(folder, pages))
        asyncio.run(_time_to_read(folder, max(pages.values(), key=lambda bodies: len(bodies[0]))))


def recompress(options: Namespace) -> None:
    check(bool(options.html), "give one or more folders of pages with --html")
    print("| Site | Pages | `.warc.gz` | The cache | After `--recompress` | It took |")
    print("| --- | --- | --- | --- | --- | --- |")
    for site in options.html:
        with scratch() as folder:
            file, pages = folder / "cache.sqlite", sorted(site.rglob("*.html"))
            entries = (_entry(f"{path.relative_to(site)}", path.read_bytes()) for path in pages)
            asyncio.run(_write(file, entries))
            url, before = f"sqlite:///{file}", file.stat().st_size
            measure(folder, "crawlproj", "cache", "export", "a.warc.gz", HTTPCACHE_URL=url)
            warc = _plain_warc_size(folder / "a.warc.gz")
            took = measure(folder, "crawlproj", "cache", "prune", "--recompress", HTTPCACHE_URL=url)
            measure(folder, "crawlproj", "cache", "verify", HTTPCACHE_URL=url)
            ratios = (
                f"{before / warc:.2f} | {file.stat().st_size / warc:.2f} | {took.seconds:.0f} s"
            )
            print(f"| {site} | {len(pages):,} | {warc / 1e6:.1f} MB | {ratios} |")


def sites(options: Namespace) -> None:
    print("| Sites that take turns | Bytes a page | Against 30 | Peak memory in Python |")
    print("| --- | --- | --- | --- |")
    first = 0.0
    for number in (30, 100, 1000):
        with scratch() as folder:
            entries = (
                _entry(f"{page}", _templated(site, page), host=f"site{site}.invalid")
                for page in range(30)
                for site in range(number)
            )
            tracemalloc.start()
            asyncio.run(_write(folder / "cache.sqlite", entries))
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            size = (folder / "cache.sqlite").stat().st_size / number / 30
            first = first or size
            print(f"| {number:,} | {size:,.0f} | {size / first:.2f}× | {peak:.0f} MB |")


async def _size_of_versions(folder: Path, pages: dict[str, list[bytes]]) -> None:
    days, sizes = max(map(len, pages.values())), []
    for keep in (True, False):
        entries = (
            _entry(name, bodies[day], days - day)
            for day in range(days)
            for name, bodies in pages.items()
            if day < len(bodies)
        )
        await _write(file := folder / f"{keep}.sqlite", entries, history=keep)
        sizes.append(file.stat().st_size)
    earlier = [body for bodies in pages.values() for body in bodies[:-1]]
    with closing(sqlite3.connect(folder / "True.sqlite")) as db:
        [(kept,)] = db.execute("SELECT count(*) FROM crawlproj_history")
    raw, cost = sum(map(len, earlier)), sizes[0] - sizes[1]
    print(f"{kept} earlier versions of {raw / 1e6:.1f} MB make the SQLite file {cost / 1e3:.0f} kB")
    print(f"larger than with HTTPCACHE_HISTORY=False, which is {cost / raw:.2%}.\n")


async def _time_to_read(folder: Path, bodies: list[bytes]) -> None:
    year = [bodies[day % len(bodies)] + b"<!-- %d -->" % day for day in range(365)]
    entries = [_entry("year", body, 365 - day) for day, body in enumerate(year)]
    await _write(folder / "year.sqlite", entries)
    await _write(folder / "day.sqlite", entries[-1:])
    ref = Ref(fingerprint(Request(entries[0].url)), entries[0].url)

    async def read(storage: Storage, wanted: Entry) -> float:
        began = time.perf_counter()
        entry = await storage.read(ref)
        took = time.perf_counter() - began
        check(entry is not None and entry.body == wanted.body, "a version came back wrong")
        return took * 1000

    async with (
        make_store(f"sqlite:///{folder}/year.sqlite") as store,
        make_store(f"sqlite:///{folder}/day.sqlite") as single,
    ):
        times = [
            median([await read(Storage(store, as_of=entry.stored), entry) for _ in range(3)])
            for entry in entries
        ]
        both = Storage(store), Storage(single)
        hits = [[await read(storage, entries[-1]) for storage in both] for _ in range(500)]
    print(f"Reading one of 365 versions of a {len(year[0]) / 1e3:.0f} kB page takes")
    print(f"{median(times):.1f} ms at the median and {max(times):.1f} ms at most.")
    with_history, without = map(median, zip(*hits, strict=True))
    print(f"A hit on that page takes {with_history / without:.2f}× as long as with no versions.")


async def _write(file: Path, entries, history: bool = True) -> None:
    async with make_store(f"sqlite:///{file}") as store:
        storage = Storage(store, history=history)
        for entry in entries:
            await storage.write(fingerprint(Request(entry.url)), entry)


def _entry(path: str, body: bytes, days_ago: int = 0, host: str = "www.bench.invalid") -> Entry:
    when, url = time.time() - days_ago * DAY, f"https://{host}/{path}"
    headers = [
        ("Server", "nginx"),
        ("Date", time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(when))),
        ("Content-Type", "text/html; charset=utf-8"),
        ("Content-Length", str(len(body))),
    ]
    fields = {"kind": "html", "anonymous": True, "protocol": "HTTP/1.1", "ip_address": "192.0.2.1"}
    return Entry(
        url=url, response_url=url, headers=headers, stored=when, validated=when, body=body, **fields
    )


def _plain_warc_size(path: Path) -> int:
    """The export without the header that only we write, as another crawler's file would be."""
    from warcio import ArchiveIterator, WARCWriter

    with path.open("rb") as ours, path.with_name("plain.warc.gz").open("wb") as plain:
        writer = WARCWriter(plain)
        for record in ArchiveIterator(ours):
            record.rec_headers.remove_header("Crawlproj-Entry")
            writer.write_record(record)
        return plain.tell()


def _templated(site: int, page: int) -> bytes:
    template, own = (
        random.Random(site).randbytes(6000),
        random.Random(f"{site} {page}").randbytes(300),
    )
    return f"<html>{template.hex()}<p>{own.hex()}</p></html>".encode()


def _made_up_versions() -> dict[str, list[bytes]]:
    return {f"{site}": [_templated(site, day) * 8 for day in range(48)] for site in range(4)}


def _read_versions(path: Path) -> dict[str, list[bytes]]:
    with tarfile.open(path) as archive:
        read = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    pages = defaultdict(list)
    for name in sorted(read):
        pages[name.split("/")[-2]].append(read[name])
    return pages
