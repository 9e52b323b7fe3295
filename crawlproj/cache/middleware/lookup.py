"""Lets one of several identical requests download, while the rest wait for its result."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from scrapy.http import Response

from crawlproj.cache.entry import Entry
from crawlproj.cache.finder import Found
from crawlproj.cache.keys import Address


@dataclass(slots=True)
class Lookup:
    """One passage of a request through the downloader."""

    address: Address
    found: Found
    old: Entry | None = None  # The copy that wasn't fresh enough, but may stand in.
    cause: str = ""  # Why a stored copy is not reused.
    disputed: bool = False  # HTTPCACHE_POLICY alone called it stale.
    answered: bool = False
    in_cache: bool = False
    failure: Response | None = None  # To be stored, unless a retry does better.
    time: float | None = None  # In a replay, when the run got the response.
    stored_cookies: list[bytes] = field(default_factory=list)


class InFlight:
    """The look-up, if any, that is getting each page."""

    def __init__(self) -> None:
        self._claims: dict[str, tuple[Lookup, asyncio.Event]] = {}

    async def wait(self, lookup: Lookup) -> None:
        while claim := self._claims.get(lookup.address.name):
            twin, released = claim
            await released.wait()
            if twin.answered and not twin.in_cache:
                return  # There is nothing to share, so don't go one by one.

    def claim(self, lookup: Lookup, task: asyncio.Task[Any] | None) -> None:
        """The task's end releases it at the latest, since other middlewares can skip our hooks."""
        if task and lookup.address.name not in self._claims:
            self._claims[lookup.address.name] = lookup, asyncio.Event()
            task.add_done_callback(lambda _: self.release(lookup))

    def release(self, lookup: Lookup) -> None:
        if (claim := self._claims.get(lookup.address.name)) and claim[0] is lookup:
            del self._claims[lookup.address.name]
            claim[1].set()
