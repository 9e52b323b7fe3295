"""What every worker and every part of a paused crawl must know, such as its cookies."""

import json
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from scrapy.crawler import Crawler

Listener = Callable[[Any, Any], None]


class CrawlState:
    """Named values, both as JSON. JOBDIR saves them, and the shared queue passes them round."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.send: Callable[[str, str], None] | None = None  # Whoever keeps it sets this.
        self._listeners: dict[str, Listener] = {}

    def set(self, topic: str, name: object, value: object) -> None:
        if self.send:
            key, text = json.dumps([topic, name]), json.dumps(value)
            if self.values.get(key) != text:
                self.values[key] = text
                self.send(key, text)

    def receive(self, key: str, text: str) -> None:
        """Take a value that another process has set."""
        if self.values.get(key) != text:
            self.values[key] = text
            self._tell(key, text)

    def listen(self, topic: str, listener: Listener) -> None:
        """`listener` gets the name and value of whatever was or will be received."""
        self._listeners[topic] = listener
        for key, text in self.values.items():
            self._tell(key, text, only=topic)

    def _tell(self, key: str, text: str, only: str = "") -> None:
        topic, name = json.loads(key)
        if topic in self._listeners and only in ("", topic):
            self._listeners[topic](name, json.loads(text))


_states: WeakKeyDictionary[Crawler, CrawlState] = WeakKeyDictionary()


def state_of(crawler: Crawler) -> CrawlState:
    return _states.setdefault(crawler, CrawlState())
