"""Paces each host across all workers."""

import asyncio
import time
from contextlib import suppress

from crawlproj.frontier.redis.server import RedisAway, Server
from crawlproj.politeness.local_clock import SLOW_SECS

_OUTAGE_WAIT_SECS = 0.5
# A host with no delay at all has no turns to share out, so one answer from Redis holds this long.
_UNPACED_SECS = 0.1


class RedisClock:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._holds: set[asyncio.Task[None]] = set()
        self._unpaced_until: dict[str, float] = {}

    async def take(self, host: str, gap: float) -> float:
        asked = time.monotonic()
        if not gap and asked < self._unpaced_until.get(host, 0):
            return 0
        try:
            wait = await self._server.clock(host, "take", gap, 0)
        except RedisAway:
            return _OUTAGE_WAIT_SECS  # With no clock there is no polite time to send.
        if wait < 0:
            self._unpaced_until[host] = asked + _UNPACED_SECS
        return max(0, wait)

    def hold(self, host: str, seconds: float, slow: float) -> None:
        async def hold() -> None:
            with suppress(RedisAway):
                await self._server.clock(host, "hold", seconds, slow, SLOW_SECS)

        self._unpaced_until.pop(host, None)
        task = asyncio.create_task(hold())
        self._holds.add(task)
        task.add_done_callback(self._holds.discard)

    async def robots(self, origin: str, body: bytes | None) -> bytes | None:
        with suppress(RedisAway):
            return await self._server.robots(origin, body)
        return None

    async def close(self) -> None:
        await asyncio.gather(*self._holds)
