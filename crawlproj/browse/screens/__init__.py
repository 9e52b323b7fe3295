"""Each screen asks the library for data, and names the template that shows it."""

from collections.abc import Awaitable, Callable

from crawlproj.browse.screens import fleet, page, pages, requests, rows, runs, selector
from crawlproj.browse.visit import Download, Screen, Visit

SCREENS: dict[str, Callable[[Visit], Awaitable[Screen | Download]]] = {
    "": fleet.overview,
    "spider": fleet.spider,
    "runs": runs.all_runs,
    "run": runs.run,
    "changes": runs.changes,
    "rows": rows.rows,
    "download": rows.download,
    "row": rows.row,
    "requests": requests.requests,
    "request": requests.request,
    "pages": pages.pages,
    "page": page.page,
    "frame": page.frame,
    "selector": selector.selector,
}
