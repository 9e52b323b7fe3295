"""Compresses the current pages again, slowly and well, with the dictionary that suits each site."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import codec
from crawlproj.cache.storage.codec import Compress, Dictionary
from crawlproj.cache.storage.storage import Storage

_SAMPLED_PAGES = 1000
_SAMPLED_BYTES = 24_000_000
_LARGEST_SAMPLE = 128 * 1024
_SAMPLED_IN_ALL = 200_000
_TRIAL_PAGES = 24
_FEWEST_PAGES = 16  # Fewer can't repay a dictionary.
_COMPRESSORS = 4  # Each takes tens of megabytes at this level.
_LEAST_GAIN = 0.98


@dataclass
class Recompressed:
    pages: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


@dataclass
class _Site:
    pages: int = 0
    sample: list[Info] = field(default_factory=list)
    names: Counter[bytes] = field(default_factory=Counter)


class Recompressor:
    """Each page is swapped alone, and only if it has not changed, so a crawl may run beside."""

    def __init__(self, storage: Storage, on_progress: Callable[[int], None]) -> None:
        self._storage, self._store, self._on_progress = storage, storage.store, on_progress
        self._compressors: LRUCache[bytes, Compress] = LRUCache(_COMPRESSORS)
        self._result = Recompressed()
        self._done = 0

    async def run(self) -> Recompressed:
        await self._store.upgrade()
        sites, chosen = await self._survey(), {}
        async for info in self._store.scan():
            if (host := _host(info)) in sites:
                chosen[host] = await self._choose(sites.pop(host))
            await self._recompress(info, chosen.get(host, b""))
            self._done += 1
            self._on_progress(self._done)
        await self._storage.finish_writing()
        return self._result

    async def _survey(self) -> dict[str, _Site]:
        sites: defaultdict[str, _Site] = defaultdict(_Site)
        chance, sampled = random.Random(0), 0
        async for info in self._store.scan():
            site = sites[_host(info)]
            site.pages += 1
            site.names[info.dictionary] += 1
            has_room = sampled < _SAMPLED_IN_ALL or len(site.sample) < _FEWEST_PAGES
            if len(site.sample) < _SAMPLED_PAGES and has_room:
                site.sample.append(info)
                sampled += 1
            elif (place := chance.randrange(site.pages)) < len(site.sample):
                site.sample[place] = info
        return {host: site for host, site in sites.items() if site.pages >= _FEWEST_PAGES}

    async def _choose(self, site: _Site) -> bytes:
        """Try the site's commonest dictionary and a trained one, on pages that neither has seen."""
        random.Random(0).shuffle(site.sample)
        trials = min(_TRIAL_PAGES, len(site.sample) // 4)
        tried: list[tuple[bytes, Dictionary | None]] = []
        lessons, size = [], 0
        for info in site.sample:
            [entry] = await self._storage.read_many([info.ref])
            if not isinstance(entry, Entry):
                continue
            payload = codec.payload(entry)[:_LARGEST_SAMPLE]
            if len(tried) < trials:
                tried.append((payload, await self._load(info.dictionary)))
            elif entry.anonymous:
                lessons.append(_without_cookies(entry)[:_LARGEST_SAMPLE])
                if (size := size + len(lessons[-1])) > _SAMPLED_BYTES:
                    break
        if not tried:
            return b""
        tried.sort(key=lambda pair: pair[1].name if pair[1] else b"")
        own = [len(self._compress(payload, dictionary)) for payload, dictionary in tried]

        def cost(dictionary: Dictionary, price: int) -> float:
            sizes = (len(self._compress(payload, dictionary)) for payload, _ in tried)
            return sum(map(min, sizes, own)) * site.pages / len(tried) + price

        options: list[tuple[float, int, Dictionary | None]] = [
            (sum(own) * site.pages / len(tried) * _LEAST_GAIN, 0, None)
        ]
        common = await self._load(next((n for n, _ in site.names.most_common() if n), b""))
        if common:
            options.append((cost(common, 0), 1, common))
        if trained := Dictionary.train(lessons):
            options.append((cost(trained, len(trained.encoded)) / _LEAST_GAIN, 2, trained))
        if not (best := min(options)[2]):
            return b""
        await self._storage.dictionaries.keep(best)
        return best.name

    async def _recompress(self, info: Info, name: bytes) -> None:
        """With the site's dictionary, or with the page's own if that is no worse."""
        try:
            [blob] = await self._store.get([info.ref])
            if blob is None:
                return
            entry = await self._storage.decode(info.ref, blob)
        except CacheDamaged:  # It is for `verify` to report.
            return
        payload, dictionary = codec.payload(entry), await self._load(name or info.dictionary)
        frame = self._compress(payload, dictionary)
        if name and name != info.dictionary and len(frame) > len(blob) * 0.85:
            own = await self._load(info.dictionary)
            if len(other := self._compress(payload, own)) < len(frame):
                frame, dictionary = other, own
        name = dictionary.name if dictionary else b""
        smaller = codec.seal_packed(info.key, frame, len(payload), name)
        if len(smaller) >= len(blob):
            return
        if dictionary:
            await self._storage.dictionaries.keep(dictionary)
        if await self._store.swap(Info.of(info.key, entry, smaller, name), smaller, blob):
            self._result.pages += 1
            self._result.bytes_before += len(blob)
            self._result.bytes_after += len(smaller)

    async def _load(self, name: bytes) -> Dictionary | None:
        try:
            return await self._storage.dictionaries.load(name) if name else None
        except CacheDamaged:
            return None

    def _compress(self, payload: bytes, dictionary: Dictionary | None) -> bytes:
        name = dictionary.name if dictionary else b""
        if name not in self._compressors:
            self._compressors[name] = codec.compressor(dictionary, codec.BEST_LEVEL)
        return self._compressors[name](payload)


def _without_cookies(entry: Entry) -> bytes:
    """A dictionary can outlive its pages, so it learns no cookie."""
    headers = [pair for pair in entry.headers if pair[0] != "Set-Cookie"]
    return codec.payload(replace(entry, headers=headers))


def _host(info: Info) -> str:
    return "/".join(info.url.split("/", 3)[2:3])
