"""Ties a request that a callback downloads by itself, with `download_async`, to that callback."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from scrapy import Request

from crawlproj.utils.scrapy_internals import is_from_scrapy_itself, is_yielded


@dataclass(slots=True)
class Scope:
    """One call of a callback."""

    after: str = ""  # The steps that its requests follow from.
    answered: set[str] = field(default_factory=set)
    parent: str = ""  # The id of the exchange whose response it was given.
    is_running: bool = True


# A download's task inherits the context of the callback that awaits it.
_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


class Scopes:
    def __init__(self) -> None:
        self.outside = Scope()  # For `start`, and for signal handlers.

    def enter(self, scope: Scope) -> None:
        _current.set(scope)

    def current(self) -> Scope:
        scope = _current.get()
        return scope if scope and scope.is_running else self.outside

    def of(self, request: Request) -> Scope | None:
        """None for a request that carries all that it follows from in its meta."""
        return None if is_yielded(request) or is_from_scrapy_itself(request) else self.current()
