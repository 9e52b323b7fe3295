"""`cache stats` and `cache ls`."""

import json
from collections import Counter, defaultdict

from crawlproj.cli.context import Context
from crawlproj.cli.filters import host_of
from crawlproj.cli.output import JsonArray, print_table, timestamp
from crawlproj.utils.text import count, duration, printable, size

_FIGURES = ("pages", "fresh", "expired", "raw_bytes", "stored_bytes")


async def stats(context: Context) -> int:
    """Count pages and bytes, by host and by status"""
    total: Counter[str] = Counter()
    groups: dict[str, defaultdict[str, Counter[str]]] = {
        "hosts": defaultdict(Counter),
        "statuses": defaultdict(Counter),
    }
    async for info in context.chosen():
        state = "expired" if context.filter.is_expired(info) else "fresh"
        host, status = groups["hosts"][host_of(info.url)], groups["statuses"][str(info.status)]
        for figures in (total, host, status):
            figures["pages"] += 1
            figures[state] += 1
            figures["raw_bytes"] += info.raw_size
            figures["stored_bytes"] += info.stored_size
    dictionaries = await context.store.dictionaries()
    dictionary_bytes = sum(dictionary.size for dictionary in dictionaries)
    if context.opts.json:
        result = {"cache": context.store.name, **_figures(total)}
        result |= {"dictionaries": len(dictionaries), "dictionary_bytes": dictionary_bytes}
        for title, group in groups.items():
            result[title] = {name: _figures(group[name]) for name in sorted(group)}
        print(json.dumps(result))
        return 0
    print(printable(f"Cache: {context.store.name}\n", keep="\n"))
    rows = [["", "pages", "fresh", "expired", "raw", "stored"]]
    rows += [_row(host, figures) for host, figures in sorted(groups["hosts"].items())]
    rows += [_row(f"HTTP {code}", figures) for code, figures in sorted(groups["statuses"].items())]
    print_table([*rows, _row("total", total)])
    print(f"\n{count(len(dictionaries), 'dictionary', 'dictionaries')}, {size(dictionary_bytes)}")
    return 0


async def ls(context: Context) -> int:
    """List entries"""
    array, layout = JsonArray(), "{:>6}  {:7}  {:>7}  {:>9}  {}"
    if not context.opts.json:
        print(layout.format("status", "state", "age", "size", "URL"))
    async for info in context.filter.scan(context.store):
        age, expired = context.filter.now - info.validated, context.filter.is_expired(info)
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
                }
            )
        else:
            url = info.url if info.method == "GET" else f"{info.method} {info.url}"
            state = "expired" if expired else "fresh"
            print(
                layout.format(
                    info.status, state, duration(age), size(info.raw_size), printable(url)
                )
            )
    if context.opts.json:
        array.close()
    return 0


def _figures(figures: Counter[str]) -> dict[str, object]:
    return {name: figures[name] for name in _FIGURES}


def _row(name: str, figures: Counter[str]) -> list[str]:
    pages = [f"{figures[figure]:,}" for figure in _FIGURES[:3]]
    return [name, *pages, size(figures["raw_bytes"]), size(figures["stored_bytes"])]
