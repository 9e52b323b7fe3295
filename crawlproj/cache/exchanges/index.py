"""Finds a request among the exchanges of a run."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Self

from crawlproj.cache.exchanges import codec
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import NAME_SIZE, Exchange, Parent, Recording
from crawlproj.cache.keys import Address
from crawlproj.cache.keys.traits import ONE_OFF, SESSION, Traits
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.times import mask_times

# `request` holds the traits that the spider chose, and `likeness` those without one-off values.
_TABLE = """CREATE TABLE exchanges (
    part, number, id, parent, position, fingerprint, request, likeness, session, callback,
    ignored, key, body_name, is_delivered, timeless,
    is_used DEFAULT 0, is_scheduled DEFAULT 0)"""
_ROWS = "CREATE TABLE rows (part, key, validated, row)"  # Under the same rowids.
_INDEXES = {
    "by_request": "(fingerprint, parent, position, request, is_used, part, number)",
    "by_id": "(id)",
    "by_parent": "(parent)",
    "by_key": "(key, body_name)",
    "awaited": "(fingerprint) WHERE NOT is_scheduled",
}
_SAME = """
    fingerprint = :fingerprint AND parent = :parent AND position = :position
    AND request = :request AND ignored = :ignored AND is_used = 0
    AND (session = :session OR :is_on_course)
    ORDER BY part, number"""
# Requests race, so a replay may reach a page from another parent, or on the other side of a login.
# But another session's page goes only to a replay that has made the exchange which led to it.
_ALLOWED = """
    fingerprint = :fingerprint AND (session = :session OR :is_on_course AND (
        parent = :parent OR NOT is_used AND NOT EXISTS (
            SELECT 1 FROM exchanges AS led WHERE led.id = exchanges.parent AND NOT led.is_used)))"""
_BEST = """
    ORDER BY parent = :parent DESC, is_used, ignored = :ignored DESC, session = :session DESC,
    callback = :callback DESC, position = :position DESC,
    CASE WHEN is_used THEN -part ELSE part END,
    CASE WHEN is_used THEN -number ELSE number END"""


class Index:
    """It is kept in a temporary file, so that memory stays flat."""

    def __init__(self, recording: Recording, matter: Callable[[Traits], Traits]) -> None:
        self.recording, self._matter, self._indexes = recording, matter, set[str]()
        self._ended = recording.ended
        # It is filled before the crawl, in a thread of its own.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute(_ROWS)

    @classmethod
    async def of(cls, log: Log, recording: Recording, matter: Callable[[Traits], Traits]) -> Self:
        """`matter` gives those of a request's traits that today's settings don't ignore."""
        self = cls(recording, matter)
        for place, part in enumerate(recording.parts):
            async for rows in log.chunks(part):
                values = ((place, codec.key_of(r), codec.validated_of(r, part), r) for r in rows)
                self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", values)
        self._db.execute("CREATE INDEX rows_by_key ON rows (key, validated)")
        return self

    def take(
        self,
        asked: Address,
        parent: Parent,
        callback: str,
        *,
        is_on_course: bool,
        any_one_offs: bool = False,
    ) -> Exchange | None:
        """The exchange that answers a request. Each answers one, and the last any more.

        `is_on_course` says that the replay's session has gone as the run's did. With
        `any_one_offs`, a header that holds a time or a random id may have had another value.
        """
        self._need("by_request")
        request, likeness, session = _names(asked.traits)
        values = {
            "fingerprint": asked.fingerprint[:NAME_SIZE],
            "ignored": asked.ignored_names,
            "parent": parent.exchange,
            "position": parent.position,
            "request": request,
            "likeness": likeness,
            "session": session,
            "callback": callback,
            "is_on_course": is_on_course,
        }
        if not any_one_offs and (exchange := self._take(_SAME, values)):
            return exchange
        self._need("by_id")
        same = "likeness = :likeness AND NOT is_used" if any_one_offs else "request = :request"
        return self._take(f"{same} AND {_ALLOWED} {_BEST}", values)

    def take_timed(self, url: str, traits: Traits, parent: Parent) -> Exchange | None:
        """The exchange of a GET whose URL differs only in a reading of the run's clock."""
        if not (timeless := self._timeless(url)):
            return None
        self._need("by_parent")
        values = {"parent": parent.exchange, "timeless": timeless, "likeness": _names(traits)[1]}
        same = "parent = :parent AND timeless = :timeless AND likeness = :likeness AND NOT is_used"
        return self._take(f"{same} ORDER BY part, number", values)

    def take_by_url(self, method: str, url: str, parent: Parent) -> Exchange | None:
        """The parent's next request of that URL, whatever its body, its headers and its secrets."""
        for name in self._by_url.get((parent.exchange, method, self._public(url)), ()):
            self._need("by_id")
            if exchange := self._take("id = :id AND NOT is_used", {"id": name}):
                return exchange
        return None

    @cached_property
    def _by_url(self) -> dict[tuple[str, str, str], list[str]]:
        ids: dict[tuple[str, str, str], list[str]] = {}
        for each in sorted(self, key=lambda each: each.number):
            place = each.parent.exchange, each.method, self._public(each.url)
            ids.setdefault(place, []).append(each.id)
        return ids

    def _public(self, url: str) -> str:
        return scrubbed(self._timeless(url) or url)

    def take_retry(self, exchange: Exchange) -> Exchange | None:
        """The next try, which may have had a new token."""
        self._need("by_parent")
        return self._take("parent = :parent", {"parent": exchange.id})

    def is_awaited(self, fingerprint: bytes) -> bool:
        """Whether the run made such a request that the replay has yet to make."""
        self._need("awaited")
        sql = "SELECT 1 FROM exchanges WHERE fingerprint = ? AND NOT is_scheduled LIMIT 1"
        return self._db.execute(sql, [fingerprint[:NAME_SIZE]]).fetchone() is not None

    def schedule(self, fingerprint: bytes, parent: str) -> bool:
        """Note that the replay makes such a request. Return whether the run did, from `parent`."""
        self._need("by_request")
        sql = "UPDATE exchanges SET is_scheduled = 1 WHERE fingerprint = ? AND parent = ?"
        return self._db.execute(sql, [fingerprint[:NAME_SIZE], parent]).rowcount > 0

    def got(self, key: bytes, body_name: bytes | None = None) -> bool:
        """Whether the run got this version of an entry or, with no name, gave it to the spider."""
        self._need("by_key")
        condition = "is_delivered" if body_name is None else "body_name = :name"
        sql = f"SELECT 1 FROM exchanges WHERE key = :key AND {condition} LIMIT 1"
        return self._db.execute(sql, {"key": key, "name": body_name}).fetchone() is not None

    def last_seen(self, key: bytes) -> float | None:
        """When the site last confirmed a copy of the entry that the run got, if it got one."""
        [(time,)] = self._db.execute("SELECT max(validated) FROM rows WHERE key = ?", [key])
        return None if time is None else float(time)

    def has_doubles(self) -> bool:
        """Whether two parts delivered one request, as when a worker's lease ran out."""
        sql = """SELECT 1 FROM exchanges WHERE is_delivered GROUP BY fingerprint, parent, position
            HAVING min(part) != max(part) LIMIT 1"""
        if len(self.recording.parts) == 1:
            return False
        self._need("by_request")
        return self._db.execute(sql).fetchone() is not None

    def __iter__(self) -> Iterator[Exchange]:
        """Part by part, in the order in which the answers came."""
        for place, row in self._db.execute("SELECT part, row FROM rows ORDER BY rowid"):
            yield codec.decode_row(row, self.recording.parts[place])

    def _take(self, condition: str, values: Mapping[str, object]) -> Exchange | None:
        sql = f"SELECT rowid FROM exchanges WHERE {condition} LIMIT 1"
        if not (found := self._db.execute(sql, values).fetchone()):
            return None
        [(place, row)] = self._db.execute("SELECT part, row FROM rows WHERE rowid = ?", found)
        sql = "UPDATE exchanges SET is_used = 1, is_scheduled = 1 WHERE rowid = ?"
        self._db.execute(sql, found)
        return codec.decode_row(row, self.recording.parts[place])

    def _timeless(self, url: str) -> str | None:
        """The URL without the Unix times that fall into the run. None if it has none."""
        masked = mask_times(url, self.recording.first.started, self._ended, "")
        return None if masked == url else masked

    def _need(self, index: str) -> None:
        """A reparse that goes page by page needs none, and so never fills the table."""
        if not self._indexes:
            self._db.execute(_TABLE)
            places = {part.id: place for place, part in enumerate(self.recording.parts)}
            values = (
                (places[e.part], *_columns(e, self._matter(e.traits)), self._timeless(e.url))
                for e in self
            )
            self._db.executemany(f"INSERT INTO exchanges VALUES ({'?, ' * 15}0, 0)", values)
        if index not in self._indexes:
            self._indexes.add(index)
            self._db.execute(f"CREATE INDEX {index} ON exchanges {_INDEXES[index]}")


def _columns(exchange: Exchange, traits: Traits) -> tuple[object, ...]:
    return (
        *(exchange.number, exchange.id, *exchange.parent, exchange.fingerprint),
        *(*_names(traits), exchange.call.callback, exchange.ignored),
        *(exchange.key, exchange.body_name, exchange.is_delivered),
    )


def _names(traits: Traits) -> tuple[str, str, str]:
    """For what the spider chose, for that without its one-off values, and for the session."""
    if not traits:
        return "", "", ""
    chosen = sorted(pair for pair in traits.items() if pair[0] not in SESSION)
    lasting = [(name, ONE_OFF if value.startswith(ONE_OFF) else value) for name, value in chosen]
    session = [traits[name] for name in SESSION if name in traits]
    request, likeness, after = (ascii(each) if each else "" for each in (chosen, lasting, session))
    return request, likeness, after
