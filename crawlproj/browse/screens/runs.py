"""The screens of runs, and of what changed between them."""

from collections import Counter
from typing import Any

from crawlproj.browse.templating import URL
from crawlproj.browse.visit import NotFound, Screen, Visit, link
from crawlproj.cache.errors import CacheError
from crawlproj.cache.query.requests import Requests
from crawlproj.run.record.presence import headway_of, running_crawls
from crawlproj.run.record.runs import Run, find_runs, last_run
from crawlproj.run.status import shown_cause
from crawlproj.run.tables.changes import changes_between, changes_in
from crawlproj.run.tables.reading import good_run_by
from crawlproj.utils.errors import SetupError
from crawlproj.utils.runs_file import runs_path
from crawlproj.utils.secrets import scrubbed

_LISTED = 50


async def all_runs(visit: Visit) -> Screen:
    offset, series = visit.number("offset"), visit.number("series")
    runs = find_runs(visit.runs, "series = ?", series, last=_LISTED + 1, skip=offset)[::-1]
    if not runs:
        raise NotFound("There are no such runs on record.")
    values = {
        "runs": runs[:_LISTED],
        "paging": (offset, _LISTED, len(runs) > _LISTED),
        "running": running_crawls(runs_path(visit.project.settings)),
    }
    return Screen("runs.html", values)


async def run(visit: Visit) -> Screen:
    record = runs_path(visit.project.settings)
    running = running_crawls(record)  # First, so that a run which ends now is not called killed.
    db, shown, offset = visit.runs, visit.run("number"), visit.number("offset")
    kind = visit.text("kind") or None
    changes = list(changes_in(db, shown, kind=kind, offset=offset, limit=_LISTED + 1))
    next_one = "number = (SELECT min(number) FROM runs WHERE series = ? AND number > ?)"

    async def page_links() -> dict[str, str]:
        try:
            return await _page_links(visit, shown)
        except CacheError:  # The run is still worth seeing.
            return {}

    values = {
        "run": shown,
        "cause": shown_cause(shown),
        "headway": headway_of(record, shown.crawl) if shown.crawl in running else None,
        "last_good": good_run_by(db, shown),
        "earlier": last_run(db, "series = ? AND number < ?", shown.series, shown.number),
        "later": last_run(db, next_one, shown.series, shown.number),
        "changes": changes[:_LISTED],
        "paging": (offset, _LISTED, len(changes) > _LISTED),
        "page_links": page_links,
    }
    return Screen("run.html", values)


async def changes(visit: Visit) -> Screen:
    old, new = sorted((visit.run("old"), visit.run("new")), key=lambda each: each.number)
    if unended := [each.number for each in (old, new) if not each.ended]:
        raise SetupError(f"Run {unended[0]} has not ended, so it has no rows on record.")
    kind, offset = visit.text("kind"), visit.number("offset")

    def compared() -> dict[str, Any]:
        counts: Counter[str] = Counter()
        shown = []
        for change in changes_between(visit.runs, old, new):
            counts.update([change.change, ""])
            if kind in (change.change, "") and offset < counts[kind] <= offset + _LISTED:
                shown.append(change)
        paging = offset, _LISTED, counts[kind] > offset + _LISTED
        return {"counts": counts, "changes": shown, "paging": paging}

    return Screen("changes.html", {"old": old, "new": new, "compared": compared})


async def _page_links(visit: Visit, run: Run) -> dict[str, str]:
    """For each URL in the run's lines about which the cache has something to show."""
    urls = set(URL.findall("\n".join([*run.findings, *run.failures, *run.remarks])))
    if not urls:
        return {}
    catalog = await visit.catalog()
    if not (requests := await Requests.of_run(catalog, run.spider, run.crawl)):
        stored = {url async for info in catalog.scan() if (url := scrubbed(info.url)) in urls}
        return {url: link("page", url=url, as_of=run.number) for url in stored}
    return {
        url: link("page", url=each.url, entry=each.key, run=run.number, exchange=each.id)
        if each.key
        else link("request", run=run.number, exchange=each.id)
        for url, each in (await requests.for_urls(urls)).items()
    }
