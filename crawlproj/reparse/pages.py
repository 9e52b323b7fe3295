"""Lists the stored pages that a spider's callbacks were given."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from crawlproj.cache.callback_records import is_start, own_data
from crawlproj.cache.entry import CallbackRecord, Info, is_variant
from crawlproj.cache.finish_records import Finish, label_of
from crawlproj.cache.policy import is_lasting
from crawlproj.cache.stores.base import Store, batches
from crawlproj.utils.sites import site_of

_INFO = len(Info._fields)
_COLUMNS = ", ".join([*Info._fields, *CallbackRecord._fields[1:]])


class Page(NamedTuple):
    info: Info
    record: CallbackRecord

    @property
    def own_data(self) -> str:
        """What its request had that a stored page does not tell, if anything."""
        if self.info.method != "GET":
            return f"the method {self.info.method}"
        has_traits = is_variant(self.info.key) and is_lasting(self.info.status)
        return own_data(self.record) or "headers or a session of its own" * has_traits


class Pages:
    """They are listed in a temporary file, which keeps memory flat."""

    def __init__(self) -> None:
        self.finishes: list[Finish] = []
        self._db = sqlite3.connect("")
        self._db.execute(f"CREATE TABLE pages ({_COLUMNS}, is_start, own_data)")
        self._db.execute("CREATE TABLE links (url PRIMARY KEY)")

    @classmethod
    async def of(cls, store: Store, spider: str, sites: set[str] | None = None) -> Self:
        self, label = cls(), label_of(spider)
        insert = f"INSERT INTO pages VALUES ({'?, ' * (_COLUMNS.count(',') + 2)}?)"
        async for batch in batches(store.scan()):
            infos = {info.key: info for info in batch if not sites or site_of(info.url) in sites}
            records = await store.records(list(infos)) if infos else []
            self.finishes += filter(None, (Finish.of(r) for r in records if r.spider == label))
            pages = [Page(infos[r.key], r) for r in records if r.spider == spider]
            rows = [(*p.info, *p.record[1:], is_start(p.record), p.own_data) for p in pages]
            self._db.executemany(insert, rows)
        return self

    def count(self, run: float) -> int:
        return int(
            self._db.execute("SELECT count(*) FROM pages WHERE run = ?", [run]).fetchone()[0]
        )

    def taken(self, run: float) -> Iterator[Page]:
        """Oldest first, so that where two pages give one key, the newer one wins."""
        return self._select("run = ? ORDER BY validated", run)

    def with_own_data(self, run: float) -> Page | None:
        return next(self._select("run = ? AND own_data != '' LIMIT 1", run), None)

    def callbacks(self, run: float) -> Iterator[Page]:
        """One page for each."""
        return self._select("run = ? GROUP BY callback", run)

    def starts(self, until: float) -> Iterator[Page]:
        """Where the last crawl by then began or, in version 1, all of its pages."""
        last = (
            "run = (SELECT max(run) FROM pages WHERE run <= ? AND is_start = ?2) AND is_start = ?2"
        )
        [(is_known,)] = self._db.execute("SELECT max(is_start) FROM pages WHERE run <= ?", [until])
        return self._select(f"{last} ORDER BY callback != '', validated", until, is_known)

    def add_links(self, urls: Iterable[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO links VALUES (?)", ([url] for url in urls))

    def other_links(self, run: float) -> Iterator[str]:
        """The links that are not to a page of that crawl, as they are spelled."""
        sql = "SELECT url FROM links EXCEPT SELECT url FROM pages WHERE run = ?"
        return (url for (url,) in self._db.execute(sql, [run]))

    def unlinked(self, run: float) -> Iterator[str]:
        sql = "SELECT url FROM pages WHERE run = ? AND NOT is_start EXCEPT SELECT url FROM links"
        return (url for (url,) in self._db.execute(sql, [run]))

    def has(self, key: bytes, run: float) -> bool:
        self._db.execute("CREATE INDEX IF NOT EXISTS by_key ON pages (key)")
        return next(self._select("key = ? AND run = ?", key, run), None) is not None

    def _select(self, condition: str, *values: object) -> Iterator[Page]:
        for row in self._db.execute(f"SELECT {_COLUMNS} FROM pages WHERE {condition}", values):
            yield Page(Info(*row[:_INFO]), CallbackRecord(row[0], *row[_INFO:]))


async def sites_of(store: Store, spider: str) -> dict[str, str]:
    """The sites that `spider` has pages of, each with one of its URLs."""
    sites: dict[str, str] = {}
    async with store:
        unknown = (info async for info in store.scan() if site_of(info.url) not in sites)
        async for batch in batches(unknown):
            records = await store.records([info.key for info in batch])
            taken = {record.key for record in records if record.spider == spider}
            sites.update({site_of(info.url): info.url for info in batch if info.key in taken})
    return sites
