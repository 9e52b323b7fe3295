"""A selector, tried on a page, on its versions, and on the pages that its callback got."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from crawlproj.browse.screens.chosen import Chosen, chosen_page
from crawlproj.browse.visit import Screen, Visit, link, stamp
from crawlproj.cache.entry import Info, short_id
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.records import Call, Exchange
from crawlproj.cache.query.filters import Filter, parse_pattern
from crawlproj.cache.query.requests import Copy, Requests, copy_got
from crawlproj.cache.query.selectors import language_of, like_pattern, sample_of, select
from crawlproj.cache.query.variants import describe_variant
from crawlproj.run.record.runs import Run, last_run
from crawlproj.utils.errors import SetupError

_SAMPLE = 30
_MOST_EMPTY = 200  # That many are listed.
_KEPT = 5  # Values, for each of the other versions and pages.


class Trial(NamedTuple):
    url: str
    link: str
    status: int = 0
    values: tuple[str, ...] = ()
    total: int = 0
    fault: str = ""
    variant: str = ""
    is_empty: bool = True  # Also if all that it found is blank.


class Peers:
    """The pages that one callback got in one run or, where none is known, those with like URLs."""

    def __init__(self, visit: Visit, chosen: Chosen, query: str, language: str) -> None:
        self._visit, self._chosen, self._query, self._language = visit, chosen, query, language
        self._requests: Requests | None = None
        self.run: Run | None = chosen.run
        self.call: Call | None = None
        self.total, self._tried = 0, list[Trial]()

    async def _find_run(self) -> None:
        chosen, exchange = self._chosen, self._chosen.copy.exchange
        if chosen.run and exchange:
            run = chosen.run
            self._requests = await Requests.of_run(chosen.catalog, run.spider, run.crawl)
        elif found := await Requests.last_with(
            chosen.catalog, chosen.timeline.page.key, await chosen.read(), chosen.until
        ):
            self._requests, exchange = found
            self.run = last_run(self._visit.runs, "crawl = ?", self._requests.recording.first.run)
        if self._requests and exchange:
            self.call = exchange.call

    async def on_sample(self) -> list[Trial]:
        if not self._visit.text("like"):
            await self._find_run()
        sample, self.total = await sample_of(self._pages(), _SAMPLE)
        self._tried = _empty_first([await self._try(page) for page in sample])
        return self._tried

    async def on_all(self) -> tuple[list[Trial], int]:
        """The first pages where it finds nothing, then the sample's others, and a count."""
        empty, listed = 0, list[Trial]()
        async for page in self._pages():
            if (trial := await self._try(page)).is_empty:
                empty += 1
                listed += [trial] if empty <= _MOST_EMPTY else []
        return _empty_first(listed) + [each for each in self._tried if not each.is_empty], empty

    async def on_copy(self, copy: Copy, address: str) -> Trial:
        info = copy.info
        try:
            entry = await copy.read()
            values = select(entry, self._query, self._language)
        except CacheDamaged:
            return Trial(info.url, address, info.status, fault="It is damaged.")
        except SetupError as error:
            return Trial(info.url, address, info.status, fault=str(error))
        shown, variant = tuple(values[:_KEPT]), describe_variant(entry)
        if info.method != "GET":
            variant = f"{info.method} [{short_id(copy.timeline.page.key)}] {variant}"
        is_empty = not any(map(str.strip, values))
        return Trial(info.url, address, entry.status, shown, len(values), "", variant, is_empty)

    async def _pages(self) -> AsyncIterator[Exchange | Info]:
        if self._requests and self.call:
            async for each in self._requests:
                if each.call.callback == self.call.callback and each.is_delivered:
                    yield each
            return
        chosen = self._chosen
        pattern = self._visit.parsed("like", parse_pattern)
        alike = Filter(
            url=pattern or parse_pattern(like_pattern(chosen.info.url)),
            method=chosen.info.method,
            status=[range(200, 300), range(400, 600)],
        )
        async for info in chosen.catalog.scan(alike):
            yield info

    async def _try(self, page: Exchange | Info) -> Trial:
        chosen = self._chosen
        if isinstance(page, Info):
            timeline = await chosen.catalog.storage.timeline(page.ref)
            is_old = chosen.info != chosen.infos[-1]
            info = timeline.nearest(chosen.info.stored) if is_old else timeline.top
            copy = Copy(timeline, info) if info else None
            why = "It is damaged."
        else:
            copy = await copy_got(chosen.catalog, page)
            why = page.error.partition(":")[2] or "What it got is not stored."
        if not copy:
            return Trial(page.url, "", fault=why)
        place: dict[str, Any] = {"at": stamp(copy.info)}
        if self.run and copy.exchange:
            place = {"run": self.run.number, "exchange": copy.exchange.id}
        address = link("selector", url=page.url, entry=page.key, **place, **chosen.typed)
        return await self.on_copy(copy, address)


async def selector(visit: Visit) -> Screen:
    chosen, query = await chosen_page(visit), visit.text("query").strip()
    language = visit.text("language") or language_of(query, await chosen.read())
    peers = Peers(visit, chosen, query, language)

    async def here() -> list[str]:
        return select(await chosen.read(), query, language)

    async def on_versions() -> list[tuple[Chosen, Trial]]:
        versions = [chosen.other(info) for info in reversed(chosen.infos)]
        pairs = [(v, await peers.on_copy(v.copy, v.link("selector"))) for v in versions]
        return sorted(pairs, key=lambda pair: not pair[1].is_empty)

    values = {"page": chosen, "tab": "selector", "query": query, "language": language}
    work = {"here": here, "on_versions": on_versions, "peers": peers}
    return Screen("selector.html", values | work | {"like": like_pattern(chosen.info.url)})


def _empty_first(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: (not trial.is_empty, trial.url))
