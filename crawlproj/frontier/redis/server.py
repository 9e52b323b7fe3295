"""A spider's shared crawl in Redis: its keys, its scripts and its state."""

import json
import math
import re
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from redis import ReadOnlyError, RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from crawlproj.cache.policy import ROBOTS_LIFETIME
from crawlproj.frontier.bloom import Layer
from crawlproj.utils.errors import TIMEOUT_SECS, SetupError
from crawlproj.utils.text import redact_server

VERSION = "1"
CLOCK_PREFIX = "crawlproj:host:"  # Not a spider's own: spiders that crawl one host share its pace.


class RedisAway(Exception):
    """Redis can't be reached, or refuses to work."""


class Server:
    def __init__(self, url: str, spider: str) -> None:
        self.name = redact_server(url)
        self.prefix = f"crawlproj:{{{spider}}}:"
        try:
            self.redis: Any = Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECS,
                socket_connect_timeout=TIMEOUT_SECS,
                retry=Retry(NoBackoff(), 0),
            )
            pool: Any = self.redis.connection_pool
            pool.make_connection()  # Tries the options, but not the server.
            if not url.startswith("unix:") and not re.fullmatch(r"/?\d*", urlsplit(url).path):
                raise ValueError
        except (ValueError, TypeError):
            raise SetupError(
                f"REDIS_URL {self.name!r} is not a Redis URL. Write redis://:PASSWORD@HOST:PORT/0, "
                "with the password %-escaped."
            ) from None
        self._join = self._script("join.lua")
        self._clock = self._script("clock.lua")
        self._exchange = self.redis.register_script(
            "#!lua\n" + _source("seen.lua") + _source("exchange.lua")
        )

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self.redis.aclose()

    async def join(self, commands: list[str], layers: list[Layer], group: str) -> dict[str, str]:
        """`commands` are the forms of one. A new crawl is stored with the first."""
        command = commands[0]
        async with self._errors():
            arguments = [self.prefix, uuid.uuid4().hex, VERSION, command, json.dumps(layers), group]
            flat = [value.decode() for value in await self._join(args=arguments)]
        crawl = self._checked(dict(zip(flat[::2], flat[1::2], strict=True)))
        if crawl["command"] not in commands:
            raise SetupError(
                f"Redis holds an unfinished crawl of `{crawl['command']}`. Finish that, or clear "
                f"it with: scrapy queue reset {command.split()[0]}"
            )
        return crawl

    async def exchange(
        self, worker: dict[str, Any], outbox: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        state = json.dumps(worker | {"clock_prefix": CLOCK_PREFIX})
        flat = [value for triple in outbox for value in triple]
        async with self._errors():
            return list(await self._exchange(args=[self.prefix, state, *flat]))

    async def clock(self, host: str, action: str, *seconds: float) -> float:
        async with self._errors():
            arguments = [action, *(1000 * value for value in seconds)]
            return float(await self._clock(keys=[CLOCK_PREFIX + host], args=arguments)) / 1000

    async def robots(self, origin: str, body: bytes | None) -> bytes | None:
        key = f"{self.prefix}robots:{origin}"
        async with self._errors():
            if body is None:
                body = await self.redis.get(key)
            else:
                await self.redis.set(key, body, ex=ROBOTS_LIFETIME)
        return body

    async def status(self) -> dict[str, Any]:
        redis, prefix = self.redis, self.prefix
        async with self._errors():
            fields = await redis.hgetall(prefix + "crawl")
            if not fields:
                return {"state": "none"}
            crawl = self._checked({name.decode(): value.decode() for name, value in fields.items()})
            queued = await redis.zcard(prefix + "requests") + await redis.zcard(prefix + "suspects")
            async for host, _ in redis.zscan_iter(prefix + "hosts"):
                queued += await redis.zcard(f"{prefix}waiting:{host.decode()}")
            return {
                "state": "finished" if crawl["state"] == "finished" else "unfinished",
                "command": crawl["command"],
                "queued": queued,
                "leased": await redis.zcard(prefix + "leases"),
                "done": int(crawl["done"]),
                "seen": int(crawl["added"]),
                "filter": "exact" if crawl["layers"] == "[]" else "bloom",
                "items": int(crawl["items"]),
                "lost": int(crawl["lost"]),
                "set_aside": list(map(url_of, await redis.lrange(prefix + "aside", 0, -1))),
            }

    async def unfinished_since(self) -> float:
        """When the crawl began that a worker would join. Infinity if it would start one."""
        with suppress(RedisAway):  # Joining reports it.
            async with self._errors():
                state, started = await self.redis.hmget(self.prefix + "crawl", "state", "started")
                await self.close()
                if state == b"running":
                    return float(started)
        return math.inf

    async def reset(self) -> int:
        """Delete the spider's keys, and return how many there were."""
        pattern = "".join(f"\\{c}" if c in "*?[]\\" else c for c in self.prefix) + "*"
        async with self._errors():
            # First, so that running workers stop instead of finding an empty queue.
            deleted = int(await self.redis.unlink(self.prefix + "crawl"))
            async for key in self.redis.scan_iter(pattern, 1000):
                deleted += await self.redis.unlink(key)
        return deleted

    def _checked(self, crawl: dict[str, str]) -> dict[str, str]:
        if crawl.get("version") != VERSION:
            raise SetupError(f"The crawl in Redis at {self.name} is from a newer crawlproj release")
        return crawl

    def _script(self, name: str) -> Any:
        return self.redis.register_script(_source(name))

    @asynccontextmanager
    async def _errors(self) -> AsyncIterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            cause = str(error).rstrip(".")
            if isinstance(error, ReadOnlyError):  # After a failover, the name leads elsewhere.
                await self.redis.connection_pool.disconnect(inuse_connections=False)
            elif "maxmemory" in cause:
                cause = (
                    "it is at its maxmemory. Raise that with CONFIG SET maxmemory, and the crawl "
                    "goes on. Or start anew with `scrapy queue reset` and BLOOM_ENABLED"
                )
            elif "Error compiling script" in cause:
                cause = "it must be version 7 or later"
            raise RedisAway(f"Can't use Redis at {self.name}: {cause}") from None


def url_of(queued: bytes | str) -> str:
    try:
        return str(json.loads(queued.split(None, 2)[2])["url"])
    except (ValueError, LookupError, TypeError):
        return "(unreadable)"


def _source(name: str) -> str:
    return files("crawlproj.frontier.redis").joinpath(name).read_text()
