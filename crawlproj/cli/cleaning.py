"""`cache rm`, `cache clear`, `cache prune` and `cache verify`."""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict

from w3lib.url import canonicalize_url

from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import upkeep
from crawlproj.cli.context import Context, with_entries
from crawlproj.cli.output import print_result
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import count, printable

_LISTED_IN_JSON = 1000


async def rm(context: Context) -> int:
    """Delete the pages at some URLs, or those that the filters choose"""
    if not context.opts.pages and not context.filter.is_set:
        raise SetupError("Give URLs or filters. `scrapy cache clear` deletes everything.")
    wanted = set(map(_canonical, context.opts.pages))
    doomed = (i async for i in context.chosen() if not wanted or _canonical(i.url) in wanted)
    if context.opts.dry_run:
        return await _dry_run(context, doomed, listed=True)
    return _deleted(context, await upkeep.delete(context.store, doomed))


async def clear(context: Context) -> int:
    """Delete every page, and nothing else"""
    if context.opts.dry_run:
        return await _dry_run(context, context.chosen(), listed=False)
    if not context.opts.yes:
        question = printable(f"Delete every page in {context.store.name}? [y/N] ")
        print(question, end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise SetupError("Nothing was deleted. Answer y, or pass --yes.")
    deleted = await upkeep.clear(context.store, time.time())
    await context.store.compact()
    return _deleted(context, deleted)


async def prune(context: Context) -> int:
    """Apply retention and the size cap, drop unused dictionaries, and give space back"""
    context.status.show("cache prune: working")
    pruned = await upkeep.prune(context.store, context.project.rules, time.time())
    await context.store.compact()
    context.status.clear()
    text = (
        f"Deleted {count(pruned.past_retention, 'page')} past retention, "
        f"{pruned.over_size_cap:,} over the size cap, and "
        f"{count(pruned.dictionaries, 'unused dictionary', 'unused dictionaries')}."
    )
    print_result(asdict(pruned), context.opts.json, text)
    return 0


async def verify(context: Context) -> int:
    """Check every entry, and exit with 1 if there is damage"""
    store, repair = context.store, context.opts.repair
    checked = damaged = 0
    listed: list[dict[str, str]] = []

    def found(what: str, cause: str) -> None:
        nonlocal damaged
        damaged += 1
        context.status.clear()
        if not context.opts.json:
            print(printable(f"damaged: {what}: {cause}"))
        elif len(listed) < _LISTED_IN_JSON:
            listed.append({"url": what, "cause": cause})

    faults = await store.faults()
    for fault in faults:
        found("the store", fault)
    if faults and repair:
        await store.rebuild()
    with suppress(CacheDamaged if faults and not repair else ()):  # type: ignore[arg-type]
        async for batch in with_entries(context.storage, context.chosen()):
            checked += len(batch)
            for info, entry in batch:
                if cause := await _damage(context, info, entry):
                    found(info.url, cause)
                    if repair:
                        await store.delete([info.ref])
    text = f"Checked {count(checked, 'entry', 'entries')}: {damaged:,} damaged"
    text += "." if not damaged else ", and removed." if repair else ". --repair removes them."
    result = {"checked": checked, "damaged": damaged, "repaired": repair, "damage": listed}
    print_result(result, context.opts.json, text)
    return int(damaged > 0 and not repair)


async def _damage(context: Context, info: Info, entry: Entry | CacheDamaged) -> str:
    if isinstance(entry, CacheDamaged):
        # A running crawl may have been replacing it just then.
        [again] = await context.storage.read_many([info.ref])
        return str(again) if isinstance(again, CacheDamaged) else ""
    listed = info.url, info.method, info.status, info.validated, info.raw_size
    if listed == (entry.url, entry.method, entry.status, entry.validated, len(entry.body)):
        return ""
    rewritten = entry.validated > context.filter.now - 60 and entry.validated > info.validated
    return "" if rewritten else "its listing does not match its content"


async def _dry_run(context: Context, doomed: AsyncIterator[Info], *, listed: bool) -> int:
    number = 0
    async for info in doomed:
        number += 1
        if listed and not context.opts.json:
            context.status.clear()
            print(printable(info.url))
    result = {"deleted": 0, "would_delete": number}
    print_result(result, context.opts.json, f"Would delete {count(number, 'page')}.")
    return 0


def _deleted(context: Context, number: int) -> int:
    print_result({"deleted": number}, context.opts.json, f"Deleted {count(number, 'page')}.")
    return 0


def _canonical(url: str) -> str:
    try:
        return canonicalize_url(url)
    except ValueError:
        return url
