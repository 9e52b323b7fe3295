"""Lets one of several identical requests download, while the rest wait for its result."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from crawlproj.cache.entry import Entry, Ref


@dataclass(slots=True)
class Visit:
    """One passage of a request through the downloader."""

    ref: Ref
    old: Entry | None = None  # The copy that wasn't fresh enough.
    disputed: bool = False  # HTTPCACHE_POLICY alone called it stale.
    answered: bool = False
    in_cache: bool = False
    stored_cookies: list[bytes] = field(default_factory=list)


class Claims:
    """The visit, if any, that is getting each page."""

    def __init__(self) -> None:
        self._claims: dict[bytes, tuple[Visit, asyncio.Event]] = {}

    async def wait(self, visit: Visit) -> None:
        while claim := self._claims.get(visit.ref.key):
            twin, released = claim
            await released.wait()
            if twin.answered and not twin.in_cache:
                return  # There is nothing to share, so don't go one by one.

    def claim(self, visit: Visit, task: asyncio.Task[Any] | None) -> None:
        """The task's end releases it at the latest, since other middlewares can skip our hooks."""
        if task and visit.ref.key not in self._claims:
            self._claims[visit.ref.key] = visit, asyncio.Event()
            task.add_done_callback(lambda _: self.release(visit))

    def release(self, visit: Visit) -> None:
        if (claim := self._claims.get(visit.ref.key)) and claim[0] is visit:
            del self._claims[visit.ref.key]
            claim[1].set()
