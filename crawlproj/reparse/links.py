"""Compares the links that a parser gives page by page with the pages that the run got."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crawlproj.cache.exchanges.calls import HANDLED
from crawlproj.cache.exchanges.records import Exchange

_LINKED = "SELECT 1 FROM links WHERE links.url = pages.url"
# No link has the callback that the page had.
_UNLINKED = f"""SELECT url FROM pages WHERE NOT is_start
    AND NOT EXISTS ({_LINKED} AND ifnull(links.callback = pages.callback, 1))"""
# A spider's rules are not run again, so they may lead to any page. With such a spider, a page
# counts only if it had a callback by name, and its link now has another.
_BY_NAME = "callback != '' AND NOT instr(callback, '#')"
_REROUTED = f"{_UNLINKED} AND {_BY_NAME} AND EXISTS ({_LINKED})"
_UNFILTERED_NOW = "SELECT count(*) FROM unfiltered WHERE unfiltered.url = pages.url"
_NOW_REPEATED = f"""SELECT url FROM pages WHERE NOT is_start GROUP BY url
    HAVING count(*) < ({_UNFILTERED_NOW})"""
# The duplicate filter would now drop a repeat. A link in another spelling can't be counted.
_NOW_FILTERED = f"""SELECT url FROM pages WHERE NOT is_start AND (NOT :has_rules OR {_BY_NAME})
    AND EXISTS ({_LINKED}) AND NOT EXISTS ({_LINKED} AND links.callback IS NULL)
    GROUP BY url HAVING count(*) > 1 AND sum(was_unfiltered) > ({_UNFILTERED_NOW})"""
# An error that the run dropped would now go to the spider.
_NOW_HANDLED = f"""SELECT url FROM pages WHERE is_error
    AND EXISTS ({_LINKED}) AND NOT EXISTS ({_LINKED} AND NOT takes_errors)"""


class Link(NamedTuple):
    url: str
    callback: str | None  # None if it is not known, as for the target of a redirect.
    takes_errors: bool = False  # It has an errback, or asks for other statuses than 2xx.
    is_unfiltered: bool = False


class Links:
    """They are listed in a temporary file, which keeps memory flat."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            """CREATE TABLE pages (url, is_start, callback, is_error, was_unfiltered);
            CREATE TABLE links (url, callback, takes_errors, UNIQUE (url, callback, takes_errors));
            CREATE TABLE unfiltered (url); CREATE INDEX unfiltered_by_url ON unfiltered (url)"""
        )

    def add_page(self, page: Exchange) -> None:
        is_error = page.response["status"] >= 300 and HANDLED not in page.call.meta
        was_unfiltered = page.parent.position > 0
        values = page.url, page.call.is_start, page.call.callback, is_error, was_unfiltered
        self._db.execute("INSERT INTO pages VALUES (?, ?, ?, ?, ?)", values)

    def add_links(self, links: Sequence[Link]) -> None:
        rows = ((link.url, link.callback, link.takes_errors) for link in links)
        self._db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", rows)
        unfiltered = ([link.url] for link in links if link.is_unfiltered)
        self._db.executemany("INSERT INTO unfiltered VALUES (?)", unfiltered)

    def other_links(self) -> Iterator[str]:
        """The links that are not to a page of the run, as they are spelled."""
        sql = "SELECT url FROM links EXCEPT SELECT url FROM pages"
        return (url for (url,) in self._db.execute(sql))

    def mislinked_pages(self, *, has_rules: bool) -> Iterator[str]:
        """Those to which the links no longer lead as they did in the run."""
        unlinked = _REROUTED if has_rules else _UNLINKED
        for sql in (unlinked, _NOW_HANDLED, _NOW_REPEATED, _NOW_FILTERED):
            yield from (url for (url,) in self._db.execute(sql, {"has_rules": has_rules}))
