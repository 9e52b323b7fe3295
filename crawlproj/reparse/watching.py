"""Notes what a callback reads, besides its page, that may be different in another run."""

import traceback
from collections.abc import Callable, Hashable
from itertools import takewhile
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Headers

from crawlproj.utils import clock
from crawlproj.utils.origins import is_in_project, is_stock

EVERYTHING = "*"
_BY_KEY = ("get", "getlist", "__getitem__", "__contains__", "has_key", "pop", "setdefault")
_AS_A_WHOLE = (
    *("keys", "values", "items", "copy", "popitem", "to_string", "to_unicode_dict", "__copy__"),
    *("__iter__", "__reversed__", "__len__", "__repr__", "__eq__", "__ne__", "__or__", "__ror__"),
    "__reduce_ex__",
)


def _watched(base: type) -> type:
    """A subclass of a kind of dict, which adds the keys that are asked for to its `read`."""

    def watching(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            read = vars(self).setdefault("read", set())
            read.add(args[0] if name in _BY_KEY and args else EVERYTHING)
            return getattr(base, name)(self, *args, **kwargs)

        return method

    names = (name for name in (*_BY_KEY, *_AS_A_WHOLE) if hasattr(base, name))
    return type(base.__name__, (base,), {name: watching(name) for name in names})


WatchedHeaders, WatchedDict = _watched(Headers), _watched(dict)


class WatchedRequest(Request):
    _watched_meta: dict[str, Any] | None = None

    @property
    def meta(self) -> dict[str, Any]:
        if self._watched_meta is None:
            self._watched_meta = WatchedDict(super().meta)
        return self._watched_meta


def keys_read(watched: object) -> set[Hashable]:
    return set(getattr(watched, "read", ()))


class ClockWatch:
    """Notes who reads the clock, until it is stopped or another watch begins."""

    def __init__(self) -> None:
        self.readers: set[tuple[str, str]] = set()  # Each caller's module and function.
        self._loading: set[str] = set()  # The modules that read it as they were imported.
        clock.tell_of_readings(self._note)

    def stop(self) -> None:
        clock.tell_of_readings(None)

    def was_read_by_project(self, spider: Spider) -> bool:
        """By the spider, or by a component such as an extension."""
        own = {cls.__module__ for cls in type(spider).__mro__ if not is_stock(cls)}
        return any(
            name in own or (not name.startswith("crawlproj.") and is_in_project(name, spider))
            for name, _ in self.readers
        )

    def is_kept_in_a_module(self, spider: Spider) -> bool:
        """As with `TODAY = date.today()`."""
        return any(is_in_project(name, spider) for name in self._loading)

    def _note(self) -> None:
        stack = (
            (str(frame.f_globals.get("__name__")), frame.f_code.co_qualname)
            for frame, _ in traceback.walk_stack(None)
        )
        callers = list(takewhile(lambda caller: caller[0] != "__main__", stack))
        if loading := [name for name, function in callers if function == "<module>"]:
            self._loading.add(loading[0])
        else:
            self.readers.update(callers)
