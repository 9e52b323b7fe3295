"""Gives a request that repeats an earlier one of its crawl an answer of its own."""

import sqlite3

from scrapy import Request

from crawlproj.cache.keys import Address
from crawlproj.cache.keys.traits import AFTER
from crawlproj.cache.notes import note, notes_of

_TRAIL_LENGTH = 12


def name_of(address: Address) -> str:
    return address.name + address.traits.get(AFTER, "")[:8]


def is_poll(request: Request, address: Address) -> bool:
    """Whether it repeats a request above it, and is no link that the duplicate filter let by."""
    is_meant = request.dont_filter or bool(address.ignored)
    return is_meant and name_of(address) in notes_of(request).get("trail", ())


def extended(trail: list[str], address: Address) -> list[str]:
    return [*trail[1 - _TRAIL_LENGTH :], name_of(address)]


class Repeats:
    """Counts the requests for each page, in a temporary file, which keeps memory flat."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # `shell` has a second thread.
        self._db.execute("CREATE TABLE counts (name PRIMARY KEY, count) WITHOUT ROWID")
        self._returned: dict[str, list[int]] = {}

    def take_number(self, request: Request, address: Address) -> int:
        """1 for the crawl's first. It is noted, for when the cache makes the request again."""
        name = name_of(address)
        number = self._returned[name].pop() if name in self._returned else self._count(name)
        if self._returned.get(name) == []:
            del self._returned[name]
        if number > 1 or "number" in notes_of(request):
            note(request, number=number)
        return number

    def return_number(self, address: Address, number: int) -> None:
        """Its request got no answer: it failed, or was sent back to wait."""
        self._returned.setdefault(name_of(address), []).append(number)

    def _count(self, name: str) -> int:
        if self._db.execute("INSERT OR IGNORE INTO counts VALUES (?, 1)", [name]).rowcount:
            return 1
        self._db.execute("UPDATE counts SET count = count + 1 WHERE name = ?", [name])
        [(count,)] = self._db.execute("SELECT count FROM counts WHERE name = ?", [name])
        return int(count)
