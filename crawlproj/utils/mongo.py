"""Connects to MongoDB, for the cache and for the item pipeline."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs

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
    "OperationFailure",
    "ReplaceOne",
    "UpdateOne",
    "database",
    "mongo_errors",
]

Document = dict[str, Any]
Collection = AsyncCollection[Document]
_SHUTTING_DOWN = {91, 189, 11600, 11602}


def database(url: str, timeout: float, **more: object) -> AsyncDatabase[Document]:
    """The URL's database, on a client that connects when it is first used."""
    if (logger := logging.getLogger("pymongo")).level == logging.NOTSET:
        logger.setLevel(logging.WARNING)  # At DEBUG it logs every page that is stored.
    milliseconds = int(timeout * 1000)
    defaults: dict[str, Any] = {
        "serverSelectionTimeoutMS": min(milliseconds, 2500),
        "connectTimeoutMS": min(milliseconds, 2500),
        "socketTimeoutMS": milliseconds,
        "retryReads": False,  # A second try would double the wait for a frozen server.
        "retryWrites": False,
        **more,
    }
    given = {name.lower() for name in parse_qs(url.partition("?")[2])}
    options = {name: value for name, value in defaults.items() if name.lower() not in given}
    try:
        client: AsyncMongoClient[Document] = AsyncMongoClient(url, **options)
        return client.get_default_database("crawlproj")
    except (PyMongoError, ValueError) as error:
        # The driver's message may quote a part of a password that it took for a host or port.
        cause = "check it, and %-escape the password" if "@" in url else str(error)
        raise SetupError(f"{redact_server(url)!r} is not a MongoDB URL: {cause}") from None


@contextmanager
def mongo_errors(url: str, failures: Failures = Failures()) -> Iterator[None]:
    try:
        yield
    except PyMongoError as error:
        server, cause = redact_server(url), str(error).partition(" (configured timeouts")[0][:200]
        leaving = isinstance(error, OperationFailure) and error.code in _SHUTTING_DOWN
        if leaving or isinstance(error, ConnectionFailure):
            raise failures.unavailable(f"Can't reach MongoDB at {server}: {cause}") from None
        raise failures.refused(f"MongoDB at {server} refused: {cause}") from None
