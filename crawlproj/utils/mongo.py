"""Connects to MongoDB, for the cache and for the item pipeline."""

import asyncio
import logging
import time
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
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
Database = AsyncDatabase[Document]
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
        self._connect = partial(_database, url, more)
        self._db: Database | None = self._connect()  # It refuses a bad URL.
        self._under_way: set[Callable[[], None]] = set()  # What ends each operation.
        self._checking: asyncio.Task[None] | None = None
        self._checked: Database | None = None

    @property
    def db(self) -> Database:
        """Ask for it in each operation, since an outage replaces the client."""
        if self._db is None:
            self._db = self._connect()
        return self._db

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Do an operation within it. The driver's errors become those of `failures`."""
        loop, client = asyncio.get_running_loop(), self.db.client
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            timer = loop.call_later(_FIRST_PING_SECS, check)
            if not self._checking or self._checking.done():
                self._checked = self.db
                self._checking = asyncio.create_task(self._check(self.db))

        timer = loop.call_later(_FIRST_PING_SECS, check)
        try:
            with interruptible() as give_up:
                self._under_way.add(give_up)
                yield
        except TimeoutError:
            servers = client.topology_description.server_descriptions().values()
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
            self._under_way.discard(give_up)
            timer.cancel()

    async def close(self) -> None:
        if self._checking:
            if self._checked is self._db:  # Or it is closing a client that it has dropped.
                self._checking.cancel()
            await asyncio.wait([self._checking])
        if self._db is not None:
            await _close(self._db)

    async def _check(self, db: Database) -> None:
        """If the server answers no ping, end all operations, and drop the client.

        A cancellation can leave one of the driver's locks held for ever.
        """
        ping = asyncio.create_task(_ping(db))
        try:
            if await self._answers(ping):
                return
            self._db = None
            for give_up in self._under_way:
                give_up()
        finally:
            cancel_firmly(ping)
            await asyncio.wait([ping])
        await _close(db)

    async def _answers(self, ping: asyncio.Task[bool]) -> bool:
        left = self._patience - _FIRST_PING_SECS
        while left > 0 and not ping.done():
            began = time.monotonic()
            await asyncio.wait([ping], timeout=_TICK_SECS)
            if (waited := time.monotonic() - began) < 2 * _TICK_SECS:  # Or we were busy.
                left -= waited
        return ping.done() and ping.result()

    def _unavailable(self, cause: object) -> Exception:
        return self._failures.unavailable(f"Can't reach MongoDB at {self._name}: {_short(cause)}")


async def _ping(db: Database) -> bool:
    try:
        await db.command("ping")
    except (PyMongoError, RuntimeError) as error:
        return isinstance(error, OperationFailure)  # A refusal is an answer.
    return True


async def _close(db: Database) -> None:
    """The first try tells even a frozen server goodbye. A second one only stops the monitors."""
    for _ in range(2):
        with suppress(TimeoutError, PyMongoError), interruptible() as give_up:
            asyncio.get_running_loop().call_later(_FIRST_PING_SECS, give_up)
            await db.client.close()
            return


def _database(url: str, more: dict[str, object]) -> Database:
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
