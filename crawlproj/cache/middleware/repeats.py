"""Notices a spider that asks again for an answer that it has had, as in polling or a retry."""

from scrapy import Request

from crawlproj.cache.middleware.scopes import Scopes

ANSWERED, TRAIL, AGAIN = "_cache_answered", "_cache_trail", "_cache_again"
NOT_ALONE = "_cache_not_alone"  # The callback that made the request had other output too.
_TRAIL_LENGTH = 12


class Repeats:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes

    def is_again(self, request: Request, name: str) -> bool:
        """The mark stays in the meta, and so holds for the request's redirects too."""
        meta = request.meta
        older, parent = meta.get(TRAIL, ((), ()))
        # Coming back to a page once is common. Coming back twice is a loop that waits for a change.
        if (
            name in meta.get(ANSWERED, ())
            or name in parent
            or older.count(name) > 1
            or ((scope := self._scopes.of(request)) and name in scope.answered)
        ):
            meta[AGAIN] = True
        return AGAIN in meta

    def note_answer(self, request: Request, name: str) -> None:
        """In the meta, since a retry is a copy of the request."""
        request.meta[ANSWERED] = [*request.meta.get(ANSWERED, ())[-_TRAIL_LENGTH:], name]
        if scope := self._scopes.of(request):
            scope.answered.add(name)


def is_next_batch(request: Request, follows_batch: bool) -> bool:
    """Whether the answers before this one gave rows or links, which the last alone would lose."""
    return AGAIN in request.meta and (NOT_ALONE in request.meta or follows_batch)


def trail_after(parent: Request) -> list[list[str]]:
    """For a request that can pass the duplicate filter twice. No other is a deliberate repeat."""
    older, last = parent.meta.get(TRAIL, ([], []))
    return [[*older, *last][-_TRAIL_LENGTH:], list(dict.fromkeys(parent.meta.get(ANSWERED, ())))]
