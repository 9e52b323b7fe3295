"""The cache's spider middleware, which tells each request what it follows from."""

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.middleware import forms, redirects, repeats, replay, sessions
from crawlproj.cache.middleware.companion import Companion
from crawlproj.cache.middleware.scopes import Scope

# About one request and its redirects, though a spider may copy them with the rest of the meta.
_NOT_INHERITED = frozenset(
    [
        *(forms.SOURCE, forms.REBUILD, forms.REBUILT),
        *(repeats.ANSWERED, repeats.TRAIL, repeats.AGAIN, repeats.NOT_ALONE),
        *(sessions.AFTER_KEY, sessions.HOP_KEY, redirects.HOPS, replay.POSTPONED),
    ]
)


class LineageMiddleware(Companion):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for value in start:
            if self.cache and not isinstance(value, Request):
                self.cache.register.note_gap()
            elif self.cache and self.cache.scopes.outside.after:
                value.meta[sessions.AFTER_KEY] = self.cache.scopes.outside.after
            yield value

    def process_spider_input(self, response: Response) -> None:
        if self.cache and (request := response.request):
            answered = set(request.meta.get(repeats.ANSWERED, ()))
            self.cache.scopes.enter(Scope(sessions.inherited_steps(request), answered))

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
        async for value in result:
            number += 1
            if first and number == 2:
                first.meta[repeats.NOT_ALONE] = True
            if isinstance(value, Request):
                # An ignored timestamp gets a repeat past the duplicate filter too.
                may_repeat = value.dont_filter or bool(traits.ignored)
                _descend(value, parent, scope, may_repeat)
                traits.tokens.pass_on(value)
                if may_repeat and number > 1:
                    value.meta[repeats.NOT_ALONE] = True
                first = value if may_repeat and number == 1 else None
                if value.method not in SAFE_METHODS:
                    value.meta[forms.SOURCE] = source = source or cache.remember_source(response)
            yield value
        scope.is_running = False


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
