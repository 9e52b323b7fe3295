"""Counts pages and bytes."""

import time
from collections import defaultdict
from dataclasses import dataclass

from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import EVERYTHING, Filter, host_of


@dataclass
class Figures:
    pages: int = 0
    fresh: int = 0
    expired: int = 0
    raw_bytes: int = 0
    stored_bytes: int = 0
    versions: int = 0  # Earlier ones, which the figures above leave out.
    version_raw_bytes: int = 0
    version_bytes: int = 0


@dataclass
class Stats:
    total: Figures
    dictionaries: int
    dictionary_bytes: int
    exchange_bytes: int
    hosts: dict[str, Figures]
    statuses: dict[int, Figures]


async def count_pages(catalog: Catalog, chosen: Filter = EVERYTHING) -> Stats:
    total = Figures()
    hosts: defaultdict[str, Figures] = defaultdict(Figures)
    statuses: defaultdict[int, Figures] = defaultdict(Figures)
    async for info in catalog.scan(chosen):
        expired = catalog.is_expired(info)
        for figures in (total, hosts[host_of(info.url)], statuses[info.status]):
            figures.pages += 1
            figures.fresh += not expired
            figures.expired += expired
            figures.raw_bytes += info.raw_size
            figures.stored_bytes += info.stored_size
    now, rules = time.time(), catalog.project.rules
    if not chosen.key and await catalog.storage.has_versions():
        async for info in catalog.store.history.scan():
            if chosen.matches(info, rules, now):
                for figures in (total, hosts[host_of(info.url)], statuses[info.status]):
                    figures.versions += 1
                    figures.version_raw_bytes += info.raw_size
                    figures.version_bytes += info.stored_size
    sizes = [dictionary.size for dictionary in await catalog.store.dictionaries()]
    exchange_bytes = sum((await Log(catalog.store).sizes()).values())
    by_host, by_status = dict(sorted(hosts.items())), dict(sorted(statuses.items()))
    return Stats(total, len(sizes), sum(sizes), exchange_bytes, by_host, by_status)
