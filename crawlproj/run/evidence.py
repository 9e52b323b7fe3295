"""Finds a page as a run got it, and shows what has changed on the pages that a run blames."""

from typing import NamedTuple

from scrapy.settings import Settings

from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheError
from crawlproj.cache.finder import FAILURE
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog, open_catalog
from crawlproj.cache.query.history import difference, timeline_of
from crawlproj.cache.query.page import page_beside, url_before_scrubbing
from crawlproj.cache.query.question import Question
from crawlproj.cache.query.requests import Copy, Requests, copy_got
from crawlproj.cache.storage.timeline import Timeline
from crawlproj.run.record.runs import Run
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN

LONGEST_LINE = 160


class PageChange(NamedTuple):
    url: str
    lines: list[str]  # Of a unified diff, from the last good run's copy to this run's.


async def page_change(
    settings: Settings, run: Run, good: Run | None, *, has_spider: bool
) -> PageChange | None:
    """That of the first blamed page whose two copies the cache has, and that differ."""
    if not good or not any(entry for _, entry, _ in run.blamed):
        return None
    try:
        project = ProjectCache(settings, run.spider if has_spider else None)
        async with open_catalog(project) as catalog:
            for url, entry, _ in run.blamed:
                timeline = await recorded_page(catalog, url, entry) if entry else None
                if not timeline:
                    continue
                old, new = [await copy_in_run(catalog, timeline, each) for each in (good, run)]
                if old and new and (lines := _lines(await old.read(), await new.read())):
                    return PageChange(url, lines)
    except (CacheError, SetupError):
        return None
    return None


async def recorded_page(catalog: Catalog, url: str, key: str | None) -> Timeline | None:
    """The record of runs leaves a URL's secrets out."""
    if HIDDEN in url:
        url = await url_before_scrubbing(catalog, url, key)
    return await timeline_of(catalog, Question(url, key=key))


async def copy_in_run(catalog: Catalog, timeline: Timeline, run: Run) -> Copy | None:
    """What the run got for this page. Without such an exchange, the version at the run's end."""
    requests = await Requests.of_run(catalog, run.spider, run.crawl)
    if requests and (exchange := await requests.for_page(timeline)):
        return await copy_got(catalog, exchange)
    end = run.ended or run.started
    info = timeline.at(end)
    if _is_failure(timeline) and not (info and info.validated >= run.started):
        return await page_under(catalog, timeline, end)
    return Copy(timeline, info) if info else None


async def page_under(catalog: Catalog, failures: Timeline, when: float) -> Copy | None:
    """The version, at that time, of the page that these failures are kept beside."""
    if not failures.current or not _is_failure(failures):
        return None
    if not (page := await page_beside(catalog, failures.page, failures.current)):
        return None
    timeline = await catalog.storage.timeline(page.ref)
    return Copy(timeline, info) if (info := timeline.at(when)) else None


def _is_failure(timeline: Timeline) -> bool:
    return timeline.current is not None and timeline.current.no_reuse == FAILURE


def is_told_by_source(old: Entry, new: Entry) -> bool:
    """A selector reads the source. For an error or a notice, the text says more."""
    return new.status < 300 or not difference(old, new)


def _lines(old: Entry, new: Entry) -> list[str]:
    return difference(old, new, source=is_told_by_source(old, new), longest=LONGEST_LINE)
