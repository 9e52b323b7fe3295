"""Chooses the pages of a fixture. No I/O."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping

from crawlproj.testing.tape import Taped

ITEM_PAGES = 20


class Sample:
    """A page comes with those that lead to it, so the nearest ones are preferred."""

    def __init__(self, taped: Mapping[int, Taped]) -> None:
        self._taped = taped
        self._queued = [each for each in taped.values() if each.page.is_queued]
        self.numbers: set[int] = set()
        # A login may set what others need, without being above them.
        for each in self._queued:
            if each.is_login:
                self._take(each)

    def take_matching(self, pattern: re.Pattern[str]) -> bool:
        """Return whether any page matches."""
        matching = [
            each
            for each in self._queued
            if pattern.search(each.request.url) or pattern.pattern == each.request.url
        ]
        for each in matching:
            self._take(each)
        return bool(matching)

    def take_typical(self) -> None:
        """First each callback, then each field filled and empty, then each combination of them."""
        pages = [each for each in self._queued if each.shapes]
        fields: dict[tuple[str, str], set[str]] = {}
        for callback, kind, filled in (shape for each in pages for shape in each.shapes):
            fields.setdefault((callback, kind), set()).update(filled)

        def states(each: Taped) -> set[Hashable]:
            return {(c, k, f, f in filled) for c, k, filled in each.shapes for f in fields[c, k]}

        answered = [each for each in self._queued if 200 <= each.page.status < 300]
        self._cover(answered, lambda each: {(each.callback, bool(each.shapes))}, limit=None)
        self._cover(pages, states, limit=2 * ITEM_PAGES)
        self._cover(pages, lambda each: set(each.shapes), limit=ITEM_PAGES)
        self._cover(pages, lambda each: {each.page.number}, limit=ITEM_PAGES)

    def _cover(
        self, pages: list[Taped], traits_of: Callable[[Taped], set[Hashable]], limit: int | None
    ) -> None:
        traits = {each.page.number: traits_of(each) for each in pages}
        while limit is None or sum(bool(self._taped[n].shapes) for n in self.numbers) < limit:
            covered = set().union(*(traits.get(number, ()) for number in self.numbers))
            if not (useful := [each for each in pages if traits[each.page.number] - covered]):
                return
            costs = self._costs()
            self._take(min(useful, key=lambda each: (costs[each.page.number], each.request.url)))

    def _costs(self) -> dict[int, int]:
        """How many pages each would add. A parent has a lower number than its children."""
        costs: dict[int, int] = {}
        for number, each in self._taped.items():
            costs[number] = 0 if number in self.numbers else 1 + costs.get(each.page.parent, 0)
        return costs

    def _take(self, each: Taped) -> None:
        self.numbers.update(self._chain(each.page.number))

    def _chain(self, number: int) -> Iterable[int]:
        while number and number not in self.numbers:
            yield number
            number = self._taped[number].page.parent
