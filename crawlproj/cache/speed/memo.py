"""A dict for what can be worked out again, so that forgetting costs only time."""

from typing import TypeVar

T = TypeVar("T")
_MOST_URLS = 20_000


class Memo(dict[str, T]):
    """It forgets all at once when it is full. An LRU cache would slow down each look-up."""

    def remember(self, url: str, value: T) -> None:
        if len(self) >= _MOST_URLS:
            self.clear()
        self[url] = value
