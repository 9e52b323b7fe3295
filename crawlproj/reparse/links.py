"""Compares the links that a parser gives page by page with the pages that the run got."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crawlproj.cache.exchanges.records import Exchange


class Link(NamedTuple):
    url: str
    callback: str | None  # None if it is not known, as for the target of a redirect.


class Links:
    """They are listed in a temporary file, which keeps memory flat."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE pages (url, is_start, callback)")
        self._db.execute("CREATE TABLE links (url, callback, UNIQUE (url, callback))")

    def add_page(self, page: Exchange) -> None:
        values = page.url, page.call.is_start, page.call.callback
        self._db.execute("INSERT INTO pages VALUES (?, ?, ?)", values)

    def add_links(self, links: Iterable[Link]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", links)

    def other_links(self) -> Iterator[str]:
        """The links that are not to a page of the run, as they are spelled."""
        sql = "SELECT url FROM links EXCEPT SELECT url FROM pages"
        return (url for (url,) in self._db.execute(sql))

    def unlinked_pages(self, *, has_rules: bool) -> Iterator[str]:
        """Those that no link leads to with the callback that they had.

        A spider's rules are not run again, so they may lead to any page. With such a spider, a page
        counts only if it had a callback by name, and its link now has another.
        """
        linked = "SELECT 1 FROM links WHERE links.url = pages.url"
        sql = f"""SELECT url FROM pages WHERE NOT is_start
            AND NOT EXISTS ({linked} AND ifnull(links.callback = pages.callback, 1))"""
        if has_rules:
            sql += f" AND callback != '' AND NOT instr(callback, '#') AND EXISTS ({linked})"
        return (url for (url,) in self._db.execute(sql))
