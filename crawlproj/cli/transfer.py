"""`cache copy`, `cache export` and `cache import`."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from crawlproj.cache.entry import CallbackRecord, Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.cache.transfer.imported import Damaged, Imported
from crawlproj.cache.transfer.scrapy_cache import read_folder
from crawlproj.cache.transfer.warc_in import read_warc
from crawlproj.cache.transfer.warc_out import WarcFile
from crawlproj.cli.context import Context, with_entries
from crawlproj.cli.output import print_result
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import replacing
from crawlproj.utils.text import count, printable, redact

_NAMED_DAMAGE = 20
_REMARKS = {
    "already_there": "already there",
    "not_cacheable": "not cacheable",
    "filtered_out": "filtered out",
    "damaged": "damaged and skipped",
}


async def copy(context: Context) -> int:
    """Copy pages to another backend, with their ages. Run it again to go on after a stop"""
    tally: Counter[str] = Counter()
    store = make_store(context.opts.target)
    if store.name in (context.store.name, "memory://"):
        raise SetupError(f"Can't copy to {store.name}. Give the URL of another lasting cache.")
    async with store:
        target = Storage(store)
        async for pages in _stored_pages(context, tally):
            await _add(target, pages, tally)
        await target.finish_writing()
    _report(context, tally, "copied", f"to {store.name}")
    return int(tally["damaged"] > 0)


async def export(context: Context) -> int:
    """Write pages to a WARC file"""
    path: Path = context.opts.file
    if not path.name.lower().endswith((".warc", ".warc.gz")):
        raise SetupError(f"{path} must end in .warc.gz or .warc")
    tally: Counter[str] = Counter()
    try:
        with replacing(path) as file:
            warc = WarcFile(file, path.name)
            async for pages in _stored_pages(context, tally):
                for page in pages:
                    is_plain = context.project.keys.is_plain(Ref(page.key, page.entry.url))
                    warc.add(page.entry, None if is_plain else page.key, page.records)
                tally["done"] += len(pages)
            if not tally["done"] and path.exists():
                raise SetupError(f"No page matches, so {path} is left as it is")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}") from None
    _report(context, tally, "exported", f"to {path}")
    return int(tally["damaged"] > 0)


async def import_(context: Context) -> int:
    """Add the pages of a WARC file, or of a folder of Scrapy's own filesystem cache"""
    path: Path = context.opts.path
    tally: Counter[str] = Counter()
    try:
        for page in _foreign_pages(context, path):
            if isinstance(page, Damaged):
                _note_damage(context, tally, str(page))
            elif page is None:
                tally["not_cacheable"] += 1
            elif not context.filter.matches(page.entry):
                tally["filtered_out"] += 1
            else:
                await _add(context.storage, [page], tally)
            context.status.show(f"cache import: {tally.total():,} records")
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}") from None
    await context.storage.finish_writing()
    if not tally:
        raise SetupError(f"{path} holds no pages: it is no WARC file or cache of Scrapy's with any")
    _report(context, tally, "imported", f"from {path}")
    return int(tally["damaged"] == tally.total())


def _foreign_pages(context: Context, path: Path) -> Iterator[Imported | Damaged | None]:
    if not path.is_dir():
        yield from read_warc(context.project, path)
        return
    yield from read_folder(context.project, path)
    for file in sorted([*path.glob("*.warc"), *path.glob("*.warc.gz")]):
        yield from read_warc(context.project, file)


async def _stored_pages(context: Context, tally: Counter[str]) -> AsyncIterator[list[Imported]]:
    async for batch in with_entries(context.storage, context.chosen()):
        records: defaultdict[bytes, list[CallbackRecord]] = defaultdict(list)
        for record in await context.store.records([info.key for info, _ in batch]) if batch else ():
            records[record.key].append(record)
        pages = []
        for info, entry in batch:
            if isinstance(entry, CacheDamaged):
                _note_damage(context, tally, f"{info.url}: {entry}")
            else:
                pages.append(Imported(info.key, entry, records[info.key]))
        if pages:
            yield pages


async def _add(target: Storage, pages: list[Imported], tally: Counter[str]) -> None:
    """Store each page, unless the target's copy is as new."""
    for page in pages:
        [present] = await target.read_many([Ref(page.key, page.entry.url)])
        if isinstance(present, Entry) and present.validated >= page.entry.validated:
            tally["already_there"] += 1
        else:
            await target.write(page.key, page.entry)
            tally["done"] += 1
    if records := [record for page in pages for record in page.records]:
        await target.store.add_records(records)


def _note_damage(context: Context, tally: Counter[str], message: str) -> None:
    tally["damaged"] += 1
    if tally["damaged"] <= _NAMED_DAMAGE:
        context.status.clear()
        print(printable(redact(f"damaged: {message}")), file=sys.stderr)


def _report(context: Context, tally: Counter[str], verb: str, place: str) -> None:
    context.status.clear()
    parts = [f"{verb.capitalize()} {count(tally['done'], 'page')} {place}"]
    parts += [f"{tally[name]:,} {remark}" for name, remark in _REMARKS.items() if tally[name]]
    result = {verb: tally["done"], **{name: tally[name] for name in _REMARKS}}
    print_result(result, context.opts.json, "; ".join(parts) + ".")
