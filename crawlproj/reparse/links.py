"""Compares the links that a parser gives page by page with the requests that the run made.

Each request that a page's callback made in the run must still be a link of that page, with the same
callback. And each link must be among the run's requests, unless Scrapy drops it.
"""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from scrapy import Spider
from scrapy.spiders import CrawlSpider

from crawlproj.cache.exchanges.calls import HANDLED
from crawlproj.cache.exchanges.records import Call, Exchange
from crawlproj.spiders import BaseSpider
from crawlproj.utils import scrapy_internals
from crawlproj.utils.origins import is_stock

_TABLES = """
    CREATE TABLE exchanges (id, parent, position, fingerprint, url, route, is_delivered, is_error);
    CREATE TABLE pages (id PRIMARY KEY, marks);
    CREATE TABLE links (fingerprint, repeat, place, takes_errors, url,
        UNIQUE (fingerprint, repeat, place, takes_errors))"""
# Each exchange, with the first request of its chain of redirects and retries. A request's `repeat`
# counts its page's unfiltered requests for that URL, and is 0 if it passed the duplicate filter.
_REQUESTS = """
    CREATE INDEX exchanges_by_id ON exchanges (id);
    CREATE INDEX exchanges_by_parent ON exchanges (parent);
    CREATE TABLE requests AS WITH RECURSIVE chain (id, first, repeat) AS (
        SELECT id, id, (position > 0) * row_number() OVER (
            PARTITION BY parent, fingerprint, position > 0 ORDER BY position)
        FROM exchanges WHERE parent NOT IN (SELECT id FROM exchanges WHERE NOT is_delivered)
        UNION SELECT next.id, first, repeat FROM chain JOIN exchanges AS last USING (id)
            JOIN exchanges AS next ON next.parent = last.id WHERE NOT last.is_delivered)
    SELECT id, first, repeat, parent, CASE WHEN repeat THEN parent ELSE '' END AS place,
        fingerprint, url, route, is_error
    FROM chain JOIN exchanges USING (id);
    CREATE INDEX requests_by_id ON requests (id);
    CREATE INDEX requests_by_fingerprint ON requests (fingerprint, repeat, place)"""
_WAS_MADE = """SELECT 1 FROM requests
    WHERE fingerprint = {0}fingerprint AND repeat = {0}repeat AND place = {0}place"""
_FROM_CALLBACKS = """SELECT parent, id, url, fingerprint, repeat, route FROM requests
    WHERE id = first AND route NOT NULL ORDER BY parent, id"""
# An error that the run dropped would now go to the spider.
_LINKED = "SELECT 1 FROM links WHERE links.fingerprint = start.fingerprint"
_NOW_HANDLED = f"""SELECT start.url FROM requests AS last
    JOIN requests AS start ON start.id = last.first
    WHERE last.is_error AND EXISTS ({_LINKED}) AND NOT EXISTS ({_LINKED} AND NOT takes_errors)"""
_MARK_SIZE = 8


class Link(NamedTuple):
    url: str
    fingerprint: bytes
    call: Call
    takes_errors: bool  # It has an errback, or asks for other statuses than 2xx.
    is_unfiltered: bool


class Wanted(NamedTuple):
    """A link, as it is looked up among the requests."""

    url: str
    fingerprint: bytes
    repeat: int
    place: str  # The page that has it, if it is unfiltered.


def stop_following(spider: Spider | None) -> Callable[[str], bool]:
    """Its link rules are as they were in the crawl, so they would find the same links.

    Return a test for the callbacks to which those rules may have led.
    """
    if isinstance(spider, BaseSpider):
        spider.follows_links = False
        may_name_any = not (is_stock(spider.parse) and is_stock(spider.request))
        return lambda callback: may_name_any or callback in ("", "parse_sitemap")
    if isinstance(spider, CrawlSpider) and _has_plain_rules(spider):
        scrapy_internals.stop_following_rules(spider)
        return lambda callback: "#" in callback
    return lambda _: False


def _has_plain_rules(spider: CrawlSpider) -> bool:
    """Any others could make requests that look like a callback's, so they are run again."""
    private = (name for name in vars(CrawlSpider) if name[0] == "_" and name[1] != "_")
    methods = [getattr(spider, name) for name in private]
    methods += [rule.process_request for rule in spider.rules]
    return all(is_stock(method) for method in methods if method)


class Links:
    """They are listed in a temporary file, which keeps memory flat. Add all before asking."""

    def __init__(self, is_by_rule: Callable[[str], bool]) -> None:
        self._db, self._is_by_rule = sqlite3.connect(""), is_by_rule
        self._db.executescript(_TABLES)
        self._has_any = self._has_requests = False
        self._passing_on: set[str] = set()  # Those whose redirect or retry is unfiltered.

    def add_exchange(self, exchange: Exchange) -> bool:
        """Return whether its request had `dont_filter`, which a callback's copy of it has too."""
        call, (parent, position) = exchange.call, exchange.parent
        is_unfiltered = position > 0 or exchange.retries > 0 or parent in self._passing_on
        self._passing_on.discard(parent)
        if not exchange.is_delivered and (is_unfiltered or exchange.outcome == "retried"):
            self._passing_on.add(exchange.id)
        is_link = parent and call.callback != "NO_CALLBACK" and not self._is_by_rule(call.callback)
        is_error = exchange.response.get("status", 0) >= 300 and HANDLED not in call.meta
        self._has_any |= bool(is_link)
        values = (
            *(exchange.id, parent, position, exchange.fingerprint, exchange.url),
            _route_of(call) if is_link else None,
            *(exchange.is_delivered, exchange.is_delivered and is_error),
        )
        self._db.execute("INSERT INTO exchanges VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        return is_unfiltered

    def add_links(self, page: str, links: Sequence[Link]) -> None:
        """`page` is the id of the exchange whose callback gave them."""
        if not links:
            return
        repeats: Counter[bytes] = Counter()
        callbacks: dict[tuple[bytes, int], str] = {}
        marks, rows, self._has_any = set(), [], True
        for url, fingerprint, call, takes_errors, is_unfiltered in links:
            repeats[fingerprint] += is_unfiltered
            repeat = repeats[fingerprint] * is_unfiltered
            # The duplicate filter keeps the first, but a set gives its links in any order.
            if callbacks.setdefault((fingerprint, repeat), call.callback) == call.callback:
                marks.add(_mark(fingerprint, repeat, _route_of(call)))
            rows.append((fingerprint, repeat, page if repeat else "", takes_errors, url))
        self._db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?, ?)", rows)
        self._db.execute("REPLACE INTO pages VALUES (?, ?)", (page, b"".join(marks)))

    def other_links(self) -> Iterator[Wanted]:
        """Those that the run did not request, such as the ones that lead off the site."""
        was_made = _WAS_MADE.format("links.")
        sql = f"SELECT url, fingerprint, repeat, place FROM links WHERE NOT EXISTS ({was_made})"
        return map(Wanted._make, self._ask(sql))

    def was_made_as(self, link: Wanted, exchange: str) -> bool:
        """Note the exchange that has answered a link, which a middleware may have rewritten."""
        rename = """INSERT INTO requests
            SELECT id, first, repeat, parent, place, :fingerprint, url, route, 0 FROM requests
            WHERE id = first AND fingerprint != :fingerprint AND fingerprint IN (
                SELECT start.fingerprint FROM requests AS last
                JOIN requests AS start ON start.id = last.first WHERE last.id = :exchange)"""
        is_made = _WAS_MADE.format(":")
        if not self._db.execute(is_made, link._asdict()).fetchone():
            self._db.execute(rename, link._asdict() | {"exchange": exchange})
        return bool(self._db.execute(is_made, link._asdict()).fetchone())

    def mislinked_pages(self) -> Iterator[str]:
        """Those to which the links no longer lead as they did in the run."""
        for page, requests in groupby(self._ask(_FROM_CALLBACKS), itemgetter(0)):
            marks = self._marks_of(page)
            for _, group in groupby(requests, itemgetter(1)):
                spellings = list(group)  # A rewritten request is there as its link too.
                if not any(_mark(*each[3:]) in marks for each in spellings):
                    yield spellings[0][2]
        yield from (url for (url,) in self._ask(_NOW_HANDLED))

    def _marks_of(self, page: str) -> set[bytes]:
        found = self._db.execute("SELECT marks FROM pages WHERE id = ?", [page])
        return {m[at : at + _MARK_SIZE] for (m,) in found for at in range(0, len(m), _MARK_SIZE)}

    def _ask(self, sql: str) -> Iterator[tuple[Any, ...]]:
        if not self._has_any:
            return iter(())
        if not self._has_requests:
            self._has_requests = True
            self._db.executescript(_REQUESTS)
        return self._db.execute(sql)


def _route_of(call: Call) -> str:
    """What a request tells its callback. Scrapy gives one that names none to `_parse`."""
    return ascii(("" if call.callback == "_parse" else call.callback, call.meta.get("link_text")))


def _mark(fingerprint: bytes, repeat: int, route: str) -> bytes:
    """A page's links are kept as a row of these, since most pages have many."""
    link = fingerprint + f"{repeat}{route}".encode()
    return hashlib.blake2b(link, digest_size=_MARK_SIZE).digest()
