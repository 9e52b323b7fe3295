"""Shows what has changed on the pages that a run blames."""

from typing import NamedTuple

from scrapy.settings import Settings

from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheError
from crawlproj.cache.policy import is_lasting
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog, open_catalog
from crawlproj.cache.query.history import difference, timeline_of
from crawlproj.cache.query.page import url_before_scrubbing
from crawlproj.cache.query.question import Question
from crawlproj.run.record.runs import Run
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN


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
            for url, entry, status in run.blamed:
                new = await _copy(catalog, url, entry, run) if entry else None
                # A failure is kept beside the good copy, under a key of its own.
                old = await _copy(catalog, url, entry if is_lasting(status) else None, good)
                if old and new and (lines := _lines(old, new)):
                    return PageChange(url, lines)
    except (CacheError, SetupError):
        return None
    return None


async def _copy(catalog: Catalog, url: str, key: str | None, run: Run) -> Entry | None:
    if HIDDEN in url:
        url = await url_before_scrubbing(catalog, url, key)
    timeline = await timeline_of(catalog, Question(url, key=key))
    info = timeline.at(run.ended or run.started) if timeline else None
    return await timeline.read(info) if timeline and info else None


def _lines(old: Entry, new: Entry) -> list[str]:
    """A selector reads the source. For an error or a notice, the text says more."""
    text = difference(old, new)
    return text if text and new.status >= 300 else difference(old, new, source=True)
