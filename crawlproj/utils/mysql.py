"""Connects to MySQL or MariaDB, for the cache and for the item pipeline."""

import asyncio
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from crawlproj.utils.errors import TIMEOUT_SECS, Failures, SetupError
from crawlproj.utils.text import redact_server

try:
    import pymysql
    from pymysql.cursors import Cursor
except ImportError:
    raise SetupError(
        'MySQL needs its driver. In the crawlproj folder, run: pip install ".[mysql]"'
    ) from None

__all__ = ["Cursor", "MysqlClient", "quote"]

T = TypeVar("T")

_UNKNOWN_DATABASE = 1049
_DEADLOCK = 1213
# Too many connections, shutting down, lock time-out, connection killed, idle for too long.
_AWAY = {1040, 1053, 1205, 1927, 4031}
_READ_ONLY = {1290, 1792, 1836}
_SENDING_SECS = 60  # The driver applies it to a whole statement, however large.
_CLIENT_ERRORS = range(2000, 3000)


class MysqlClient:
    """One connection in a thread of its own, which keeps the driver off the event loop."""

    def __init__(
        self,
        url: str,
        timeout: float,
        failures: Failures = Failures(),
        *,
        only_writes: bool = False,
    ) -> None:
        """With `only_writes`, a read-only server counts as one that is away."""
        self._away = _AWAY | _READ_ONLY if only_writes else _AWAY
        self.name, self._failures = redact_server(url), failures
        self._options = _options(url)
        self._options.update(read_timeout=timeout, write_timeout=_SENDING_SECS)
        self._thread = ThreadPoolExecutor(1, "mysql")
        self._connection: pymysql.Connection[Cursor] | None = None
        self._outage: tuple[float, str] = (0, "")

    async def run(self, work: Callable[[Cursor], T]) -> T:
        """Call `work` in the thread. It must be safe to repeat."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, self._run, work, time.monotonic())

    async def query(self, sql: str, *values: object) -> list[Any]:
        def query(cursor: Cursor) -> list[Any]:
            cursor.execute(sql, values)
            return list(cursor.fetchall())

        return await self.run(query)

    async def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._disconnect()

    def _run(self, work: Callable[[Cursor], T], asked: float, tries: int = 3) -> T:
        if asked < self._outage[0]:  # It has already waited through another call's time-out.
            raise self._failures.unavailable(self._outage[1])
        reused, began = self._connection is not None, time.monotonic()
        try:
            self._connection = self._connection or self._connect()
            with self._connection.cursor() as cursor:
                return work(cursor)
        except (pymysql.Error, OSError) as error:
            code = error.args[0] if error.args else 0
            cause = str(error.args[-1] if error.args else "")[:200] or "the connection is closed"
            away = isinstance(error, OSError | pymysql.InterfaceError)
            if away or code in self._away or code in _CLIENT_ERRORS:
                self._disconnect()
                if reused and time.monotonic() - began < 1:  # The server dropped an idle line.
                    return self._run(work, asked)
                self._outage = time.monotonic(), f"Can't reach MySQL at {self.name}: {cause}"
                raise self._failures.unavailable(self._outage[1]) from None
            if self._connection:
                with suppress(pymysql.Error, OSError):
                    self._connection.rollback()
            if code == _DEADLOCK and tries:
                return self._run(work, asked, tries - 1)
            raise self._failures.refused(f"MySQL at {self.name} refused: {cause}") from None

    def _connect(self) -> "pymysql.Connection[Cursor]":
        try:
            return pymysql.Connection(**self._options)
        except pymysql.OperationalError as error:
            if error.args[0] != _UNKNOWN_DATABASE:
                raise
        name = quote(self._options["database"]) % ()
        options: dict[str, Any] = {**self._options, "database": None}
        with pymysql.Connection(**options) as connection:
            connection.cursor().execute(f"CREATE DATABASE IF NOT EXISTS {name} CHARSET utf8mb4")
        return pymysql.Connection(**self._options)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(pymysql.Error, OSError):
                connection.close()


def quote(identifier: str) -> str:
    """Quote a name for a statement that goes through the driver's %-formatting."""
    return "`" + identifier.replace("`", "``").replace("%", "%%") + "`"


def _options(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        extra = dict(parse_qsl(parts.query))
        known = extra.keys() <= {"ssl_ca", "ssl_verify_identity", "unix_socket", "charset"}
        if parts.scheme not in ("mysql", "mariadb") or "@" in parts.path or not known:
            raise ValueError
        port = parts.port or 3306
    except ValueError:
        raise SetupError(
            f"{redact_server(url)!r} is not a MySQL URL. Write mysql://USER:PASSWORD@HOST:PORT/"
            "DATABASE, with the password %-escaped. The options are ssl_ca, "
            "ssl_verify_identity and unix_socket."
        ) from None
    options: dict[str, Any] = {
        "host": parts.hostname or "localhost",
        "port": port,
        "user": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path.strip("/")) or "crawlproj",
        "unix_socket": extra.get("unix_socket"),
        "charset": "utf8mb4",
        "sql_mode": "STRICT_ALL_TABLES",
        "autocommit": True,
        "connect_timeout": TIMEOUT_SECS,
    }
    verifies_identity = extra.get("ssl_verify_identity", "0").lower() not in ("0", "false", "no")
    if "ssl_ca" in extra:
        try:
            options["ssl"] = ssl.create_default_context(cafile=extra["ssl_ca"])
        except OSError as error:
            raise SetupError(f"Can't read ssl_ca {extra['ssl_ca']!r}: {error}") from None
        # The certificates that MySQL makes for itself name no host, and lack some extensions.
        options["ssl"].check_hostname = verifies_identity
        options["ssl"].verify_flags &= ~ssl.VERIFY_X509_STRICT
    elif verifies_identity:
        options["ssl"] = ssl.create_default_context()
    return options
