"""`cache stats` and `cache ls`."""

import time
from dataclasses import asdict

from crawlproj.cache.entry import short_id
from crawlproj.cache.query.stats import Figures, count_pages
from crawlproj.cache.query.variants import variant_of
from crawlproj.cli.context import Context
from crawlproj.cli.output import JsonArray, table
from crawlproj.utils.text import count, duration, size
from crawlproj.utils.times import timestamp

_HEADINGS = ["", "pages", "fresh", "expired", "raw", "stored", "earlier versions", "stored"]
# Fixed widths, since the lines of `ls` are printed as they come.
_LINE = "{:>6}  {:7}  {:>7}  {:>9}  {}"


async def stats(context: Context) -> int:
    """Count pages and bytes, by host and by status"""
    name, found = context.catalog.store.name, await count_pages(context.catalog, context.filter)
    result = asdict(found)
    rows = [_row(host, figures) for host, figures in found.hosts.items()]
    rows += [_row(f"HTTP {code}", figures) for code, figures in found.statuses.items()]
    dictionaries = count(found.dictionaries, "dictionary", "dictionaries")
    context.report(
        {"cache": name, **result.pop("total"), **result},
        f"Cache: {name}",
        "",
        *table(_HEADINGS, [*rows, _row("total", found.total)]),
        "",
        f"{dictionaries}, {size(found.dictionary_bytes)}",
        f"The runs' exchanges, {size(found.exchange_bytes)}",
    )
    return 0


async def ls(context: Context) -> int:
    """List entries"""
    array, catalog, now = JsonArray(), context.catalog, time.time()
    catalog.on_progress = lambda entries: None  # The lines themselves show it.
    if not context.opts.json:
        context.print(_LINE.format("status", "state", "age", "size", "URL"))
    async for info in catalog.scan(context.filter):
        age, expired = now - info.validated, catalog.is_expired(info)
        variant = await variant_of(catalog, info)
        if context.opts.json:
            array.add(
                {
                    "url": info.url,
                    "method": info.method,
                    "status": info.status,
                    "expired": expired,
                    "age_secs": round(age, 3),
                    "stored": timestamp(info.stored),
                    "validated": timestamp(info.validated),
                    "raw_bytes": info.raw_size,
                    "stored_bytes": info.stored_size,
                    "key": info.key.hex(),
                    "variant": variant,
                }
            )
        else:
            url = info.url if info.method == "GET" else f"{info.method} {info.url}"
            if variant is not None:
                url += f"  [{short_id(info.key)}] {variant}".rstrip()
            state = "expired" if expired else "fresh"
            context.print(_LINE.format(info.status, state, duration(age), size(info.raw_size), url))
    if context.opts.json:
        array.close()
    return 0


def _row(name: str, figures: Figures) -> list[str]:
    pages = [f"{number:,}" for number in (figures.pages, figures.fresh, figures.expired)]
    sizes = size(figures.raw_bytes), size(figures.stored_bytes)
    return [name, *pages, *sizes, f"{figures.versions:,}", size(figures.version_bytes)]
