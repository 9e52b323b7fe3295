"""Gives each WARC `revisit` record its body, which is in another record or in the cache."""

import json
import sqlite3
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from scrapy import Request

from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.storage import codec
from crawlproj.cache.transfer.imported import Imported, Original
from crawlproj.cache.transfer.warc_records import has_digest


class Revisits:
    """They wait for the import's end, since an original may come later, or in another file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file keeps memory flat.
        self._db.execute("CREATE TABLE originals (label PRIMARY KEY, key, url, body)")
        self._db.execute("CREATE TABLE revisits (key, entry, digest, original)")

    def close(self) -> None:
        self._db.close()

    def note_original(self, page: Imported) -> None:
        for label in filter(None, (page.digest, page.record_id)):
            row = label, page.key, page.entry.url, codec.name_of(page.entry.body)
            self._db.execute("INSERT OR REPLACE INTO originals VALUES (?, ?, ?, ?)", row)

    def postpone(self, page: Imported) -> None:
        blob = codec.seal_plain(page.key, codec.payload(page.entry))
        row = page.key, blob, page.digest, json.dumps(page.refers_to)
        self._db.execute("INSERT INTO revisits VALUES (?, ?, ?, ?)", row)

    async def filled(self, catalog: Catalog) -> AsyncIterator[Imported | None]:
        """None for one whose original is nowhere."""
        for key, blob, digest, named in self._db.execute("SELECT * FROM revisits"):
            entry, original = codec.decode(blob, None), Original(*json.loads(named))
            ref = Ref(key, entry.url)
            found = await self._find(catalog, ref, digest, original)
            if not found and not original.when and not (digest and original.has_headers):
                found = await _last_capture(catalog, ref, entry.stored, original)
            if not found:
                yield None
                continue
            if not original.has_headers:
                entry = replace(entry, status=found.status, headers=found.headers, vary=found.vary)
            entry = replace(entry, body=found.body, kind=found.kind, encoding=found.encoding)
            yield Imported(key, entry)

    async def _find(
        self, catalog: Catalog, own: Ref, digest: str, original: Original
    ) -> Entry | None:
        with suppress(CacheDamaged):
            sql = "SELECT key, url, body FROM originals WHERE label IN (?, ?)"
            for key, url, name in self._db.execute(sql, [digest, original.record_id]).fetchall():
                if entry := await (await catalog.storage.timeline(Ref(key, url))).with_body(name):
                    return entry
            ref = own
            with suppress(ValueError):
                address = catalog.project.keys.address(Request(original.url))
                ref = own if address.url == own.url else address.old
            timeline = await catalog.storage.timeline(ref)
            if (info := timeline.at(original.when)) and original.when <= info.validated:
                return await timeline.read(info)
            # WARC 1.0 names only the digest. That finds a body which was sent uncompressed.
            for info in timeline.versions if digest else ():
                if has_digest((entry := await timeline.read(info)).body, digest):
                    return entry
        return None


async def _last_capture(catalog: Catalog, page: Ref, when: float, said: Original) -> Entry | None:
    """A revisit need not name its original. Then it is the page's last one."""
    with suppress(CacheDamaged):
        timeline = await catalog.storage.timeline(page)
        if info := timeline.at(when):
            entry = await timeline.read(info)
            etags = {tag.removeprefix("W/") for tag in (said.etag, entry.header("Etag")) if tag}
            return entry if len(etags) < 2 else None
    return None
