"""Checks a cache against what the site has shown, and against all that the cache has held."""

import math
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import batches
from tests.support import stores

MOST_LOST = 32  # What docs/history.md allows for one damaged record.
_TIMES_ASKED = 3


class History:
    """A version is known by its page's `Ref` and the time when it was first seen."""

    def __init__(self, url, site, chance):
        self.url, self._site, self._chance = url, site, chance
        self.known = {}  # Every version that has ever been read, as it last was.
        self.lost = set()  # Those that the last check missed.
        self.is_sound = True  # Otherwise anything may be lost, but still nothing may be wrong.
        self._at_risk = set()
        self._current, self._unreadable = {}, []

    def write_past(self, paths):
        """Store these pages as the site's past days had them."""
        site = self._site
        entries = (
            stores.entry(site.origin + path, replies[path].body, stored=since, validated=since)
            for since, replies, _ in site.editions[:-1]
            for path in paths
        )

        async def write(store):
            storage = Storage(make_store("memory://"))
            for entry in entries:
                await storage.write(stores.key(entry.url), entry)
            await _copy(storage.store, store)

        stores.with_store(self.url, write)
        self.check()
        assert len(self.known) == len(paths) * (len(site.editions) - 1)

    def adopt(self):
        """Take the cache's content as true, though it is not from this site."""
        self.known = stores.with_store(self.url, self._read)

    def note_damage(self, page, stored):
        """The record may be lost, with those just before it. A later one may not."""
        older = sorted(v for v in self.known if v[0] == page and v[1] <= stored)
        self._at_risk.update(older[-MOST_LOST:])

    def note_removal(self, text):
        self._at_risk.update(version for version in self.known if text in version[0].url)

    def check(self):
        with suppress(*[CacheDamaged] * (not self.is_sound)):
            stores.with_store(self.url, self._check)

    def check_up_to_date(self):
        """After a crawl that nothing has disturbed, and its `check`."""
        if self.is_sound:
            damaged = [ref.url for ref, entry in self._current.items() if not entry]
            assert not damaged, f"The cache holds damage: {damaged}"
            held = {ref.url: entry.body for ref, entry in self._current.items()}
            for path, reply in self._site.today.replies.items():
                assert held.get(self._site.origin + path) == reply.body, f"{path} was not stored"

    async def _read(self, store):
        await _copy(store, copy := make_store("memory://"))
        storage, found = Storage(copy), {}
        self._current, self._unreadable = {}, []
        for page in [info.ref async for info in copy.scan()]:
            timeline = await storage.timeline(page)
            self._current[page] = timeline.current
            if not timeline.current:
                self._unreadable.append((page, "its current copy is damaged"))
            for info in (*timeline.versions, *timeline.stranded):
                try:
                    entry = await timeline.read(info)
                except CacheDamaged as error:
                    self._unreadable.append((page, error))
                else:
                    assert (page, entry.stored) not in found, f"{page.url} has a version twice"
                    found[page, entry.stored] = entry
        return found

    async def _check(self, store):
        found = await self._read(store)
        for version, entry in found.items():
            self._check_version(self.known.get(version), entry)
        self.known |= found
        self.lost = self.known.keys() - found.keys()
        if self.is_sound:
            unexplained = sorted((page.url, when) for page, when in self.lost - self._at_risk)
            assert not unexplained, f"{len(unexplained)} versions are lost: {unexplained[:5]}"
            harmed = {page for page, _ in self._at_risk}
            for page, cause in self._unreadable:
                assert page in harmed, f"{page.url}: {cause}"
            await self._check_dates(store, harmed)
        self._at_risk = set(self.lost)

    def _check_version(self, before, entry):
        name, answer = f"{entry.url} of {entry.stored}", (entry.status, entry.body)
        if before and before.ended:
            assert entry == before, f"The earlier version {name} has changed"
        elif before:
            assert answer == (before.status, before.body), f"{name} has changed"
        if not before or entry.validated != before.validated:
            for when in (entry.validated,) if before else (entry.stored, entry.validated):
                assert answer == self._site.answer(entry.url, when), f"{name} was never shown"

    async def _check_dates(self, store, harmed):
        """A page as of a date is the version of then. Only damage may leave no answer."""
        times = defaultdict(list)
        for page, when in sorted(self.known):
            times[page].append(when)
        spans = [(page, *pair) for page in times for pair in pairwise(times[page])]
        asked = self._chance.sample(spans, min(len(spans), _TIMES_ASKED))
        asked += [span for span in spans if span[:2] in self._at_risk][-_TIMES_ASKED:]
        for page, first, end in asked:
            when, entry = self._chance.choice([first, math.nextafter(end, 0)]), None
            with suppress(CacheDamaged):
                entry = await Storage(store, as_of=when).read(page)
            if entry or page not in harmed:
                expected = self.known[page, first].body
                assert entry and entry.body == expected, f"{page.url} is wrong as of {when}"


async def _copy(store, copy):
    """Work is done on a copy in memory, since a server would be asked several times a version."""
    shelves = [(store, copy), (store.history, copy.history)]
    for source, target in shelves[: 1 + await Storage(store).has_versions()]:
        async for infos in batches(source.scan()):
            for info, blob in zip(infos, await source.get([i.ref for i in infos]), strict=True):
                if blob is not None:
                    await target.put(info, blob)
    for name, _, used in await store.dictionaries():
        await copy.put_dictionary(name, await store.get_dictionary(name), used)
