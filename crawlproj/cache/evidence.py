"""Reads from a page's versions when it has changed for a reader."""

from contextlib import suppress
from itertools import pairwise

from crawlproj.cache import visible
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.estimate import Evidence
from crawlproj.cache.storage import Storage

_MOST_VERSIONS = 60


async def evidence_of(storage: Storage, ref: Ref, entry: Entry) -> Evidence:
    if entry.changes:
        return Evidence(entry.changes[0], entry.validated, entry.changes[1:])
    timeline, looks = await storage.timeline(ref), []
    for info in timeline.versions[:_MOST_VERSIONS] if timeline.earlier else ():
        with suppress(CacheDamaged):
            looks.append((info.stored, hash(repr(visible.look_of(await timeline.read(info))))))
    looks.sort()
    changes = [when for (_, before), (when, look) in pairwise(looks) if look != before]
    return Evidence(looks[0][0] if looks else entry.stored, entry.validated, changes)
