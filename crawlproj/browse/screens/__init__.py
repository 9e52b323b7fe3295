"""Each screen asks the library for data, and names the template that shows it."""

from collections.abc import Awaitable, Callable

from crawlproj.browse.screens import page, pages, runs, selector
from crawlproj.browse.visit import Screen, Visit

SCREENS: dict[str, Callable[[Visit], Awaitable[Screen]]] = {
    "": runs.overview,
    "runs": runs.all_runs,
    "run": runs.run,
    "row": runs.row,
    "pages": pages.pages,
    "page": page.page,
    "frame": page.frame,
    "selector": selector.selector,
}
