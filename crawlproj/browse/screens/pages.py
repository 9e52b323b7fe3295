"""The list of pages, and the search in them."""

import re
from collections.abc import AsyncIterator, Callable
from itertools import islice
from typing import NamedTuple, TypeVar

from crawlproj.browse.visit import Screen, Visit, stamp
from crawlproj.cache.entry import Info
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import (
    Filter,
    parse_host,
    parse_key,
    parse_pattern,
    parse_status,
)
from crawlproj.cache.query.search import (
    Match,
    matches_in,
    pattern_for_text,
    pattern_for_url,
    stored_pages,
)
from crawlproj.cache.query.variants import describe_variant, variant_of
from crawlproj.utils.times import parse_age

T = TypeVar("T")
_LISTED = 50
_EXCERPTS = 3


class Hit(NamedTuple):
    info: Info
    is_expired: bool
    variant: str | None = None
    matches: tuple[Match, ...] = ()
    at: str = ""  # Names the version that matched.


class Search:
    def __init__(self, visit: Visit, catalog: Catalog) -> None:
        is_regex = bool(visit.text("regex"))
        self.catalog, self.offset, self.size = catalog, visit.number("offset"), _LISTED
        self.filter = Filter(
            url=visit.parsed("url", _regex if is_regex else pattern_for_url),
            host=visit.parsed("host", _several(parse_host)),
            status=visit.parsed("status", _several(parse_status)),
            method=visit.parsed("method", str),
            older_than=visit.parsed("older_than", parse_age),
            newer_than=visit.parsed("newer_than", parse_age),
            expired={"expired": True, "fresh": False}.get(visit.text("state")),
            key=visit.parsed("entry", parse_key),
        )
        self.pattern = visit.parsed("text", _regex if is_regex else pattern_for_text)
        self._as_seen, self._all_versions = not visit.text("source"), bool(visit.text("versions"))
        self.has_more, self.damaged = False, 0

    async def hits(self) -> AsyncIterator[Hit]:
        if self.pattern:
            async for hit in self._matching(self.pattern):
                yield hit
            return
        catalog = self.catalog
        infos, self.has_more = await catalog.listing(self.filter, offset=self.offset, limit=_LISTED)
        for info in infos:
            yield Hit(info, catalog.is_expired(info), await variant_of(catalog, info))

    async def _matching(self, pattern: re.Pattern[str]) -> AsyncIterator[Hit]:
        found = 0
        pages = stored_pages(self.catalog, self.filter, all_versions=self._all_versions)
        async for info, entry in pages:
            if isinstance(entry, CacheDamaged):
                self.damaged += 1
                continue
            matches = tuple(islice(matches_in(entry, pattern, as_seen=self._as_seen), _EXCERPTS))
            found += bool(matches)
            if found > self.offset + _LISTED:
                self.has_more = True
                return
            if matches and found > self.offset:
                version = Info.of(info.key, entry, b"", b"")
                yield Hit(
                    version,
                    self.catalog.is_expired(entry),
                    describe_variant(entry),
                    matches,
                    stamp(version) if self._all_versions else "",
                )


async def pages(visit: Visit) -> Screen:
    async def search() -> Search:
        """Called below the form, so that a mistake leaves what was typed in place."""
        return Search(visit, await visit.catalog(visit.as_of()))

    return Screen("pages.html", {"search": search})


def _regex(text: str) -> re.Pattern[str]:
    return re.compile(parse_pattern(text).pattern, re.MULTILINE)


def _several(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [parse(word) for word in text.replace(",", " ").split()]
