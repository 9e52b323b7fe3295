"""Compares the links that a parser gives page by page with the pages that the run got."""

import sqlite3
from collections.abc import Iterable, Iterator


class Links:
    """They are listed in a temporary file, which keeps memory flat."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE pages (url, is_start)")
        self._db.execute("CREATE TABLE links (url PRIMARY KEY)")

    def add_page(self, url: str, *, is_start: bool) -> None:
        self._db.execute("INSERT INTO pages VALUES (?, ?)", [url, is_start])

    def add_links(self, urls: Iterable[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO links VALUES (?)", ([url] for url in urls))

    def other_links(self) -> Iterator[str]:
        """The links that are not to a page of the run, as they are spelled."""
        sql = "SELECT url FROM links EXCEPT SELECT url FROM pages"
        return (url for (url,) in self._db.execute(sql))

    def unlinked_pages(self) -> Iterator[str]:
        sql = "SELECT url FROM pages WHERE NOT is_start EXCEPT SELECT url FROM links"
        return (url for (url,) in self._db.execute(sql))
