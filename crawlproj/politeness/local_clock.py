"""Paces each host across the processes of one machine, through a SQLite file."""

import sqlite3
import time

SLOW_SECS = 600  # How long a host is kept at the pace that a 429 has set.


class LocalClock:
    """The monotonic clock is the same in every process."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("PRAGMA journal_mode = TRUNCATE")
        self._db.execute(
            """CREATE TABLE IF NOT EXISTS hosts (
            name PRIMARY KEY, asked DEFAULT -1e9, ready DEFAULT 0,
            slow DEFAULT 0, slow_until DEFAULT 0)"""
        )

    async def take(self, host: str, gap: float) -> float:
        """A request keeps its own gap to the last one, and the gap that the last one had."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("INSERT OR IGNORE INTO hosts (name) VALUES (?)", [host])
            [(_, asked, ready, slow, slow_until)] = self._db.execute(
                "SELECT * FROM hosts WHERE name = ?", [host]
            )
            now = time.monotonic()
            gap = max(gap, slow if now < slow_until else 0)
            if (wait := max(ready, asked + gap) - now) > 0:
                return float(wait)
            sql = "UPDATE hosts SET asked = ?, ready = ? WHERE name = ?"
            self._db.execute(sql, (now, now + gap, host))
        return 0

    def hold(self, host: str, seconds: float, slow: float) -> None:
        until = time.monotonic() + seconds
        self._db.execute("UPDATE hosts SET ready = max(ready, ?) WHERE name = ?", (until, host))
        if slow:
            sql = "UPDATE hosts SET slow = ?, slow_until = ? WHERE name = ?"
            self._db.execute(sql, (slow, until + SLOW_SECS, host))

    async def robots(self, origin: str, body: bytes | None) -> bytes | None:
        return None  # The cache shares it.
