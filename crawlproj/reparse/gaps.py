"""Notices when the cache no longer has the pages that the last CSV was made from."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scrapy import Request
from scrapy.crawler import Crawler

from crawlproj.cache.keys import Keys
from crawlproj.cache.stores.base import Store
from crawlproj.run.rows import output_path
from crawlproj.utils.sites import site_of


async def uncached_rows(crawler: Crawler, store: Store, sites: set[str]) -> int:
    """How many rows of the CSV have a `url` on `sites` that the spider has no stored page for.

    A look-up for each row would cost a fifth of the run, so they are made only if this run has
    given fewer items than there are rows.
    """
    path, keys = output_path(crawler, ".csv"), Keys(crawler.request_fingerprinter, crawler.settings)
    missing = 0
    if sum(1 for _ in _urls(path)) > crawler.stats.get_value("item_scraped_count", 0):
        for url in _urls(path):
            if site_of(url) in sites:
                records = await store.records([keys.address(Request(url)).ref.key])
                missing += all(record.spider != crawler.spidercls.name for record in records)
    return missing


def _urls(path: Path) -> Iterator[str]:
    csv.field_size_limit(2**31 - 1)
    with (
        suppress(OSError, ValueError, csv.Error),  # With no such file or column, nothing is known.
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        rows = csv.reader(file)
        column = next(rows, []).index("url")
        yield from (row[column] for row in rows if column < len(row))
