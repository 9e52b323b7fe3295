"""A selector, tried on a page, on its versions and on pages like it."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from crawlproj.browse.screens.chosen import chosen_page
from crawlproj.browse.visit import Screen, Visit
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.filters import Filter, parse_pattern
from crawlproj.cache.query.selectors import language_of, like_pattern, sample_of, select
from crawlproj.cache.query.variants import describe_variant
from crawlproj.utils.errors import SetupError

_SAMPLE = 30
_KEPT = 5  # Values, for each of the other versions and pages.


class Trial(NamedTuple):
    info: Info
    values: list[str]
    total: int
    fault: str = ""
    variant: str = ""
    is_empty: bool = True  # Also if all that it found is blank.


async def selector(visit: Visit) -> Screen:
    chosen, query = await chosen_page(visit), visit.text("query").strip()
    language = visit.text("language") or language_of(query, await chosen.read())
    like = like_pattern(chosen.info.url)

    def trial(info: Info, entry: Entry | CacheDamaged | None) -> Trial:
        if not isinstance(entry, Entry):
            return Trial(info, [], 0, "It is damaged." if entry else "It has been deleted.")
        try:
            values = select(entry, query, language)
        except SetupError as error:
            return Trial(info, [], 0, str(error))
        is_empty = not any(map(str.strip, values))
        return Trial(info, values[:_KEPT], len(values), "", describe_variant(entry), is_empty)

    async def here() -> list[str]:
        return select(await chosen.read(), query, language)

    async def on_versions() -> AsyncIterator[tuple[int, Trial]]:
        for number, info in reversed(list(enumerate(chosen.infos, 1))):
            try:
                yield number, trial(info, await chosen.read(number))
            except CacheDamaged as error:
                yield number, trial(info, error)

    async def on_like_pages() -> tuple[list[Trial], int]:
        pattern = visit.parsed("like", parse_pattern) or parse_pattern(like)
        alike = Filter(url=pattern, method=chosen.info.method, status=[range(200, 300)])
        infos, total = await sample_of(chosen.catalog, alike, _SAMPLE)
        trials = [trial(info, await chosen.catalog.entry(info)) for info in infos]
        return sorted(trials, key=lambda t: (not t.is_empty, t.info.url)), total

    values = {"page": chosen, "tab": "selector", "query": query, "language": language, "like": like}
    work = {"here": here, "on_versions": on_versions, "on_like_pages": on_like_pages}
    return Screen("selector.html", values | work)
