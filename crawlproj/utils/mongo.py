"""Connects to MongoDB, for the cache and for the item pipeline."""

import asyncio
import logging
import time
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qs

from crawlproj.utils.cancelling import cancel_firmly, interruptible
from crawlproj.utils.errors import Failures, SetupError
from crawlproj.utils.text import redact_server

with warnings.catch_warnings():
    # The driver imports a key type that `cryptography` has deprecated. Users can't act on that.
    warnings.filterwarnings("ignore", module=r"pymongo\.ocsp_support")
    from pymongo import AsyncMongoClient, ReplaceOne, UpdateOne
    from pymongo.asynchronous.collection import AsyncCollection
    from pymongo.asynchronous.database import AsyncDatabase
    from pymongo.errors import ConnectionFailure, DuplicateKeyError, OperationFailure, PyMongoError

__all__ = [
    "Collection",
    "Document",
    "DuplicateKeyError",
    "Mongo",
    "OperationFailure",
    "ReplaceOne",
    "UpdateOne",
]

Document = dict[str, Any]
Collection = AsyncCollection[Document]
_FIRST_PING_SECS, _TICK_SECS = 0.75, 0.05
_SHUTTING_DOWN = {91, 189, 11600, 11602}


class Mongo:
    """A URL's database, on a client that connects when it is first used.

    The driver's time-outs measure a whole operation, on a loop that callbacks block. So they are
    set long, and an operation that takes a while is ended only if the server answers no ping.
    """

    def __init__(
        self, url: str, patience: float, failures: Failures = Failures(), **more: object
    ) -> None:
        self._name, self._patience, self._failures = redact_server(url), patience, failures
        self.db = _database(url, more)
        self._pinging: asyncio.Task[bool] | None = None

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Do an operation within it. The driver's errors become those of `failures`."""
        loop, is_running = asyncio.get_running_loop(), True

        timer: asyncio.TimerHandle

        def check() -> None:
            if not self._pinging or self._pinging.done():
                self._pinging = asyncio.create_task(self._answers())
            self._pinging.add_done_callback(judge)

        def judge(pinging: asyncio.Task[bool]) -> None:
            nonlocal timer
            if is_running and not pinging.cancelled() and pinging.result():
                timer = loop.call_later(_FIRST_PING_SECS, check)
            elif is_running:
                give_up()

        timer = loop.call_later(_FIRST_PING_SECS, check)
        try:
            with interruptible() as give_up:
                yield
        except TimeoutError:
            servers = self.db.client.topology_description.server_descriptions().values()
            cause = next((server.error for server in servers if server.error), "it doesn't answer")
            raise self._unavailable(cause) from None
        except PyMongoError as error:
            leaving = isinstance(error, OperationFailure) and error.code in _SHUTTING_DOWN
            if leaving or isinstance(error, ConnectionFailure):
                raise self._unavailable(error) from None
            raise self._failures.refused(
                f"MongoDB at {self._name} refused: {_short(error)}"
            ) from None
        finally:
            is_running = False
            timer.cancel()

    async def close(self) -> None:
        if self._pinging:
            self._pinging.cancel()
            await asyncio.wait([self._pinging])
        with suppress(TimeoutError, PyMongoError), interruptible() as give_up:
            # It would tell even a frozen server goodbye.
            asyncio.get_running_loop().call_later(_FIRST_PING_SECS, give_up)
            await self.db.client.close()

    async def _answers(self) -> bool:
        ping, left = asyncio.create_task(self._ping()), self._patience - _FIRST_PING_SECS
        try:
            while left > 0 and not ping.done():
                began = time.monotonic()
                await asyncio.wait([ping], timeout=_TICK_SECS)
                if (waited := time.monotonic() - began) < 2 * _TICK_SECS:  # Or we were busy.
                    left -= waited
            return ping.done() and ping.result()
        finally:
            cancel_firmly(ping)
            await asyncio.wait([ping])

    async def _ping(self) -> bool:
        try:
            await self.db.command("ping")
        except PyMongoError as error:
            return isinstance(error, OperationFailure)  # A refusal is an answer.
        return True

    def _unavailable(self, cause: object) -> Exception:
        return self._failures.unavailable(f"Can't reach MongoDB at {self._name}: {_short(cause)}")


def _database(url: str, more: dict[str, object]) -> AsyncDatabase[Document]:
    if (logger := logging.getLogger("pymongo")).level == logging.NOTSET:
        logger.setLevel(logging.WARNING)  # At DEBUG it logs every page that is stored.
    defaults: dict[str, Any] = {
        **dict.fromkeys(
            ["serverSelectionTimeoutMS", "connectTimeoutMS", "socketTimeoutMS"], 300_000
        ),
        "retryReads": False,
        "retryWrites": False,
        **more,
    }
    given = {name.lower() for name in parse_qs(url.partition("?")[2])}
    options = {name: value for name, value in defaults.items() if name.lower() not in given}
    try:
        client: AsyncMongoClient[Document] = AsyncMongoClient(url, **options)
        return client.get_default_database("crawlproj")
    except OSError as error:
        raise SetupError(
            f"Can't read a TLS file that {redact_server(url)} names: {error}"
        ) from None
    except (PyMongoError, ValueError) as error:
        # The driver's message may quote a part of a password that it took for a host or port.
        cause = "check it, and %-escape the password" if "@" in url else str(error)
        raise SetupError(f"{redact_server(url)!r} is not a MongoDB URL: {cause}") from None


def _short(cause: object) -> str:
    return str(cause).partition(" (configured timeouts")[0][:200]
