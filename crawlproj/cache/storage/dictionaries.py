"""Chooses the dictionary that a site's next page is compressed with."""

from crawlproj.cache.storage import codec
from crawlproj.cache.storage.codec import Dictionary

_KEPT = 3  # A site has a few templates in use at once, such as lists and details.
_TRIAL_PAGES = 16
_REST_PAGES = 24
_RECHECK_PAGES = 8
_SMALLEST_PAGE = 512
_LARGEST_TRIAL = 1024 * 1024
_ROW_COST = 100


class SiteDictionaries:
    """The dictionaries of one site.

    A recent page is tried as a candidate beside the ones in use, and is taken once it would have
    saved its own stored size. So robots.txt is never taken, and a new template soon is. Trained
    dictionaries were rejected: on the country pages they gave four times the size of a raw page.
    """

    def __init__(self) -> None:
        self._kept: list[Dictionary] = []  # Most recently used first.
        self._candidate: Dictionary | None = None
        self._saved = self._trials = self._rest = self._pages = 0
        self._last_size = 1

    def use(self, dictionary: Dictionary) -> None:
        if not self._kept or self._kept[0] is not dictionary:
            others = [kept for kept in self._kept if kept.name != dictionary.name]
            self._kept = [dictionary, *others][:_KEPT]

    def compress(self, payload: bytes, sample: bytes) -> tuple[bytes, Dictionary | None]:
        """Compress `payload`. `sample` is content that may become a dictionary, or is empty."""
        if len(payload) > _LARGEST_TRIAL:
            return codec.compress(payload, None), None
        frame, chosen = self._best(payload)
        if self._candidate:
            tried = codec.compress(payload, self._candidate)
            self._saved += max(0, len(frame) - len(tried))
            self._trials += 1
            if self._saved > self._cost(self._candidate):
                frame, chosen, self._candidate = tried, self._candidate, None
        if chosen:
            self.use(chosen)
        if len(sample) >= _SMALLEST_PAGE:
            self._consider(sample)
        return frame, chosen

    def _best(self, payload: bytes) -> tuple[bytes, Dictionary | None]:
        chosen = self._kept[0] if self._kept else None
        frame = codec.compress(payload, chosen)
        # Like pages come in runs, so the others are tried only now and then, or on a change.
        self._pages += 1
        if self._pages % _RECHECK_PAGES == 0 or not 0.75 < len(frame) / self._last_size < 1.33:
            for other in self._kept[1:]:
                if len(tried := codec.compress(payload, other)) < len(frame):
                    frame, chosen = tried, other
        self._last_size = len(frame)
        return frame, chosen

    def _consider(self, sample: bytes) -> None:
        if self._candidate:
            if self._saved * _TRIAL_PAGES >= self._cost(self._candidate) * self._trials:
                return
            # Preparing a dictionary costs as much as compressing ten pages.
            self._candidate, self._rest = None, _REST_PAGES if self._kept else 0
        if self._rest:
            self._rest -= 1
        else:
            self._candidate = Dictionary.from_page(sample)
            self._saved = self._trials = 0

    @staticmethod
    def _cost(dictionary: Dictionary) -> int:
        return len(dictionary.encoded) + _ROW_COST
