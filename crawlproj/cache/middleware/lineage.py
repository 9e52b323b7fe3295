"""The cache's spider middleware, which tells each request what it follows from."""

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import legacy
from crawlproj.cache.exchanges.records import Parent
from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.middleware import forms, parents, redirects, repeats, sessions
from crawlproj.cache.middleware.companion import Companion
from crawlproj.cache.middleware.scopes import Scope
from crawlproj.utils import clock

# About one request and its redirects, though a spider may copy them with the rest of the meta.
_NOT_INHERITED = frozenset(
    [
        *(forms.SOURCE, forms.REBUILD, forms.REBUILT),
        *(repeats.ANSWERED, repeats.TRAIL, repeats.AGAIN, repeats.NOT_ALONE),
        *(sessions.AFTER_KEY, sessions.HOP_KEY, redirects.HOPS, legacy.POSTPONED),
    ]
)


class LineageMiddleware(Companion):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        cache, children = self.cache, _Children("")
        async for value in start:
            if cache and isinstance(value, Request):
                children.add(value)
                if cache.scopes.outside.after:
                    value.meta[sessions.AFTER_KEY] = cache.scopes.outside.after
            elif cache and cache.recorder:
                cache.recorder.note_gap()
            yield value

    def process_spider_input(self, response: Response) -> None:
        if self.cache and (request := response.request):
            answered = set(request.meta.get(repeats.ANSWERED, ()))
            steps = sessions.inherited_steps(request)
            self.cache.scopes.enter(Scope(steps, answered, _exchange_of(request)))
            if moment := self.cache.time_of(request):
                clock.set_for_task(moment)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        cache, parent, source = self.cache, response.request, None
        if not cache or not parent:
            async for value in result:
                yield value
            return
        scope = cache.scopes.current()
        if wanted := parent.meta.get(forms.REBUILD):  # The rest of its output has been given.
            result = _only_rebuilt(result, wanted)
        traits, first, number = cache.keys.traits, None, 0
        children = _Children(_exchange_of(parent))
        async for value in result:
            number += 1
            if first and number == 2:
                first.meta[repeats.NOT_ALONE] = True
            if isinstance(value, Request):
                # An ignored timestamp gets a repeat past the duplicate filter too.
                may_repeat = value.dont_filter or bool(traits.ignored)
                _descend(value, parent, scope, may_repeat)
                children.add(value)
                traits.tokens.pass_on(value)
                if may_repeat and number > 1:
                    value.meta[repeats.NOT_ALONE] = True
                first = value if may_repeat and number == 1 else None
                if value.method not in SAFE_METHODS:
                    value.meta[forms.SOURCE] = source = source or cache.remember_source(response)
            yield value
        scope.is_running = False


class _Children:
    """The requests that one call of a callback makes."""

    def __init__(self, exchange: str) -> None:
        self._exchange, self._unfiltered = exchange, 0

    def add(self, request: Request) -> None:
        self._unfiltered += request.dont_filter
        position = self._unfiltered if request.dont_filter else 0
        parents.set_parent(request, Parent(self._exchange, position))


def _exchange_of(answered: Request) -> str:
    return (parents.parent_of(answered) or Parent()).exchange


def _descend(request: Request, parent: Request, scope: Scope, may_repeat: bool) -> None:
    meta, is_rebuilt = request.meta, forms.REBUILD in parent.meta
    trail = repeats.trail_after(parent) if may_repeat else None
    for name in _NOT_INHERITED.intersection(meta):
        del meta[name]
    if scope.after:
        meta[sessions.AFTER_KEY] = scope.after
    if trail:
        meta[repeats.TRAIL] = trail
    if is_rebuilt:
        meta[forms.REBUILT] = True


async def _only_rebuilt(result: AsyncIterator[Any], wanted: list[str]) -> AsyncIterator[Request]:
    yield forms.rebuilt([value async for value in result if isinstance(value, Request)], wanted)
