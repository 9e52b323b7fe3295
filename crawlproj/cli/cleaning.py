"""`cache rm`, `cache clear`, `cache prune` and `cache verify`."""

import sys
import time
from collections.abc import AsyncIterator
from dataclasses import asdict

from crawlproj.cache.entry import Info
from crawlproj.cache.query.verify import check_entries
from crawlproj.cache.storage import upkeep
from crawlproj.cache.storage.recompress import Recompressor
from crawlproj.cli.context import Context
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import count, printable, size

_LISTED_IN_JSON = 1000


async def rm(context: Context) -> int:
    """Delete the pages at some URLs, or those that the filters choose, with their versions"""
    if not context.opts.pages and not context.filter.is_set:
        raise SetupError("Give URLs or filters. `scrapy cache clear` deletes everything.")
    catalog, urls = context.catalog, context.opts.pages
    doomed = catalog.at(urls, context.filter) if urls else catalog.scan(context.filter)
    if context.opts.dry_run:
        return await _dry_run(context, doomed, listed=True)
    return _deleted(context, await upkeep.delete(catalog.storage, doomed))


async def clear(context: Context) -> int:
    """Delete every page, with the exchanges of the runs that read them"""
    if context.opts.dry_run:
        return await _dry_run(context, context.catalog.scan(), listed=False)
    if not context.opts.yes:
        question = printable(f"Delete every page in {context.catalog.store.name}? [y/N] ")
        print(question, end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise SetupError("Nothing was deleted. Answer y, or pass --yes.")
    deleted = await upkeep.clear(context.catalog.storage, time.time())
    await context.catalog.store.compact()
    return _deleted(context, deleted)


async def prune(context: Context) -> int:
    """Apply retention and the size cap, drop unused dictionaries, and give space back"""
    catalog, now = context.catalog, time.time()
    context.status.show("cache prune: working")
    pruned = await upkeep.prune(catalog.storage, catalog.project.rules, now)
    result, lines = asdict(pruned), []
    if context.opts.recompress:
        if not catalog.store.compress:
            raise SetupError("--recompress can't go with ?compress=false in HTTPCACHE_URL")
        done = await Recompressor(catalog.storage, catalog.on_progress).run()
        unused = await upkeep.drop_dictionaries(catalog.store, now - upkeep.IN_USE_SECS)
        pruned.dictionaries += unused
        result = asdict(pruned) | {"recompressed": asdict(done)}
        sizes = f"from {size(done.bytes_before)} to {size(done.bytes_after)}"
        lines.append(f"Compressed {count(done.pages, 'page')} again, {sizes}.")
    await (catalog.store.repack if context.opts.recompress else catalog.store.compact)()
    text = (
        f"Deleted {count(pruned.past_retention, 'page')} past retention, "
        f"{pruned.over_size_cap:,} over the size cap, "
        f"{count(pruned.versions, 'earlier version')}, "
        f"the exchanges of {count(pruned.runs, 'run')}, and "
        f"{count(pruned.dictionaries, 'unused dictionary', 'unused dictionaries')}."
    )
    context.report(result, text, *lines)
    return 0


async def verify(context: Context) -> int:
    """Check every entry, and exit with 1 if there is damage"""
    repair, damaged = context.opts.repair, 0
    listed: list[dict[str, str]] = []

    def found(what: str, cause: str) -> None:
        nonlocal damaged
        damaged += 1
        if not context.opts.json:
            context.print(f"damaged: {what}: {cause}")
        elif len(listed) < _LISTED_IN_JSON:
            listed.append({"url": what, "cause": cause})

    checked = await check_entries(context.catalog, context.filter, found, repair=repair)
    earlier = f" and {count(checked.versions, 'earlier version')}" if checked.versions else ""
    text = f"Checked {count(checked.entries, 'entry', 'entries')}{earlier}"
    text += f", and the exchanges of {count(checked.runs, 'run')}" if checked.runs else ""
    text += f": {damaged:,} damaged"
    text += "." if not damaged else ", and removed." if repair else ". --repair removes them."
    result = {"checked": checked.entries, "versions": checked.versions, "runs": checked.runs}
    context.report(result | {"damaged": damaged, "repaired": repair, "damage": listed}, text)
    return int(damaged > 0 and not repair)


async def _dry_run(context: Context, doomed: AsyncIterator[Info], *, listed: bool) -> int:
    number = 0
    async for info in doomed:
        number += 1
        if listed and not context.opts.json:
            context.print(info.url)
    result = {"deleted": 0, "would_delete": number}
    context.report(result, f"Would delete {count(number, 'page')}.")
    return 0


def _deleted(context: Context, number: int) -> int:
    context.report({"deleted": number}, f"Deleted {count(number, 'page')}.")
    return 0
