"""`cache copy`, `cache export` and `cache import`."""

from typing import TYPE_CHECKING

from crawlproj.cache.stores import make_store
from crawlproj.cli.context import Context
from crawlproj.utils.terminal import say
from crawlproj.utils.text import count, printable

if TYPE_CHECKING:
    from crawlproj.cache.transfer.moves import Transfer

_NAMED_DAMAGE = 20
_REMARKS = {
    "already_there": "already there",
    "not_cacheable": "not cacheable",
    "filtered_out": "filtered out",
    "no_original": "skipped, as revisits of a capture that is missing",
    "no_body": "skipped, as they were saved without their body",
    "not_http": "skipped, as they are no HTTP responses",
    "damaged": "damaged and skipped",
}


async def copy(context: Context) -> int:
    """Copy pages to another backend, with their versions. Run it again to go on after a stop"""
    transfer, store = _transfer(context), make_store(context.opts.target)
    await transfer.copy_to(store)
    _report(context, transfer, "copied", f"to {store.name}")
    return int(transfer.tally["damaged"] > 0)


async def export(context: Context) -> int:
    """Write pages to a WARC file"""
    transfer = _transfer(context)
    await transfer.export_to(context.opts.file, all_versions=context.opts.all_versions)
    _report(context, transfer, "exported", f"to {context.opts.file}")
    return int(transfer.tally["damaged"] > 0)


async def import_(context: Context) -> int:
    """Add the pages of WARC, ARC, WACZ or HAR files, or of Scrapy's own filesystem cache"""
    transfer = _transfer(context)
    await transfer.import_from(context.opts.paths)
    _report(context, transfer, "imported", f"from {', '.join(map(str, context.opts.paths))}")
    return int(transfer.has_unread_path or transfer.tally["damaged"] == transfer.tally.total())


def _transfer(context: Context) -> "Transfer":
    from crawlproj.cache.transfer.moves import Transfer  # warcio is slow to load.

    def name_damage(message: str) -> None:
        if transfer.tally["damaged"] <= _NAMED_DAMAGE:
            say(printable(f"damaged: {message}"))

    transfer = Transfer(context.catalog, context.filter, name_damage)
    return transfer


def _report(context: Context, transfer: "Transfer", verb: str, place: str) -> None:
    tally, versions = transfer.tally, transfer.versions
    earlier = f" and {count(versions, 'earlier version')}" if versions else ""
    parts = [f"{verb.capitalize()} {count(tally['done'], 'page')}{earlier} {place}"]
    if transfer.runs:
        parts[0] += f", with the exchanges of {count(transfer.runs, 'run')}"
    parts += [f"{tally[name]:,} {remark}" for name, remark in _REMARKS.items() if tally[name]]
    result = {verb: tally["done"], "versions": versions, "runs": transfer.runs}
    result |= {name: tally[name] for name in _REMARKS}
    context.report(result, "; ".join(parts) + ".")
