"""A stand-in for a crawl's request, which notes a look at anything that was not stored."""

from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.http import Headers

from crawlproj.cache.callback_records import COMMON_META


class WatchedMeta(dict[str, Any]):
    lacking: frozenset[str] = frozenset()
    missed = ""  # The first thing that the callback would have got wrong.

    def _note(self, key: object) -> None:
        if (key in self.lacking or key in COMMON_META) and not super().__contains__(key):
            self.missed = self.missed or f"meta[{key!r}]"

    def __missing__(self, key: str) -> Any:
        self._note(key)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        self._note(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:  # Copying it reads every key.
        for key in sorted(self.lacking):
            self._note(key)
        return super().__iter__()

    def copy(self) -> dict[str, Any]:
        return {key: self[key] for key in self}

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


class StoredRequest(Request):
    watched: WatchedMeta | None = None
    had_body = False

    @property
    def meta(self) -> dict[str, Any]:
        return super().meta if self.watched is None else self.watched

    @property
    def body(self) -> bytes:
        if self.had_body:
            self._note("the request's body")
        return super().body

    @property  # type: ignore[misc]
    def headers(self) -> Headers:
        self._note("the request's headers")
        return super().headers

    def _note(self, part: str) -> None:
        if self.watched is not None:
            self.watched.missed = self.watched.missed or part
