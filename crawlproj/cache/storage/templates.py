"""Chooses the dictionary that a site's next page is compressed with."""

from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage.codec import Dictionary
from crawlproj.cache.storage.dictionaries import Dictionaries

_KEPT = 3  # A site has a few templates in use at once, such as lists and details.
_TRIAL_PAGES = 16
_REST_PAGES = 24
_RECHECK_PAGES = 8
_SMALLEST_PAGE = 512
_LARGEST_TRIAL = 1024 * 1024
_ROW_COST = 100
_OWN_SIZE = 600

Packed = tuple[bytes, Dictionary | None]


class SiteTemplates:
    """The dictionaries of one site, by name, so that thousands of sites fit in memory.

    A recent page is tried as a candidate beside the ones in use, and is taken once it would have
    saved its own stored size. So robots.txt is never taken, and a new template soon is. Training
    is left to `prune --recompress`: it is slow, and worse where pages share one template.
    """

    def __init__(self, dictionaries: Dictionaries) -> None:
        self._dictionaries = dictionaries
        self._kept: list[bytes] = []  # Most recently used first.
        self._candidate: tuple[bytes, bytes] | None = None  # Its name, and its encoded form.
        self._saved = self._trials = self._rest = self._pages = 0
        self._last_size = 1

    def memory(self) -> int:
        return _OWN_SIZE + (len(self._candidate[1]) if self._candidate else 0)

    def use(self, name: bytes) -> None:
        if self._kept[:1] != [name]:
            self._kept = [name, *(kept for kept in self._kept if kept != name)][:_KEPT]

    async def compress(self, payload: bytes, sample: bytes) -> Packed:
        """Compress `payload`. `sample` is content that may become a dictionary, or is empty."""
        if len(payload) > _LARGEST_TRIAL:
            return self._dictionaries.compress(payload, None), None
        frame, chosen = await self._best(payload)
        if candidate := self._candidate:
            dictionary = await self._dictionaries.load(*candidate)
            tried = self._dictionaries.compress(payload, dictionary)
            self._saved += max(0, len(frame) - len(tried))
            self._trials += 1
            if self._saved > len(candidate[1]) + _ROW_COST:
                frame, chosen, self._candidate = tried, dictionary, None
        if chosen:
            self.use(chosen.name)
        if len(sample) >= _SMALLEST_PAGE:
            self._consider(sample)
        return frame, chosen

    async def _best(self, payload: bytes) -> Packed:
        first, *others = self._kept or [b""]
        best = await self._try(payload, first)
        # Like pages come in runs, so the others are tried only now and then, or on a change.
        self._pages += 1
        if self._pages % _RECHECK_PAGES == 0 or not 0.75 < len(best[0]) / self._last_size < 1.33:
            for name in others:
                best = min(best, await self._try(payload, name), key=lambda each: len(each[0]))
        self._last_size = len(best[0])
        return best

    async def _try(self, payload: bytes, name: bytes) -> Packed:
        try:
            dictionary = await self._dictionaries.load(name) if name else None
        except CacheDamaged:
            dictionary, self._kept = None, [kept for kept in self._kept if kept != name]
        return self._dictionaries.compress(payload, dictionary), dictionary

    def _consider(self, sample: bytes) -> None:
        if self._candidate:
            cost = len(self._candidate[1]) + _ROW_COST
            if self._saved * _TRIAL_PAGES >= cost * self._trials:
                return
            # Preparing a dictionary costs as much as compressing ten pages.
            self._candidate, self._rest = None, _REST_PAGES if self._kept else 0
        if self._rest:
            self._rest -= 1
        else:
            dictionary = Dictionary.from_page(sample)
            self._candidate = dictionary.name, dictionary.encoded
            self._saved = self._trials = 0
