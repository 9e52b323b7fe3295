"""Lets one of several identical requests download, while the rest wait for its result."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from crawlproj.cache.entry import Entry, Ref


@dataclass(slots=True)
class Lookup:
    """One passage of a request through the downloader."""

    ref: Ref
    old: Entry | None = None  # The copy that wasn't fresh enough.
    disputed: bool = False  # HTTPCACHE_POLICY alone called it stale.
    answered: bool = False
    in_cache: bool = False
    stored_cookies: list[bytes] = field(default_factory=list)


class InFlight:
    """The lookup, if any, that is getting each page."""

    def __init__(self) -> None:
        self._in_flight: dict[bytes, tuple[Lookup, asyncio.Event]] = {}

    async def wait(self, lookup: Lookup) -> None:
        while claim := self._in_flight.get(lookup.ref.key):
            twin, released = claim
            await released.wait()
            if twin.answered and not twin.in_cache:
                return  # There is nothing to share, so don't go one by one.

    def claim(self, lookup: Lookup, task: asyncio.Task[Any] | None) -> None:
        """The task's end releases it at the latest, since other middlewares can skip our hooks."""
        if task and lookup.ref.key not in self._in_flight:
            self._in_flight[lookup.ref.key] = lookup, asyncio.Event()
            task.add_done_callback(lambda _: self.release(lookup))

    def release(self, lookup: Lookup) -> None:
        if (claim := self._in_flight.get(lookup.ref.key)) and claim[0] is lookup:
            del self._in_flight[lookup.ref.key]
            claim[1].set()
