"""The errors whose message is written for the user."""

from typing import NamedTuple

# With Python's start-up, an unreachable server is reported within 5 seconds.
TIMEOUT_SECS = 2.5


class SetupError(Exception):
    """A setting, argument, file or server is wrong, so the work can't start."""


class MissingArgument(SetupError):
    """A spider can't start without an argument."""


class DatabaseError(Exception):
    """A database refused an operation."""


class DatabaseUnavailable(DatabaseError):
    """A database can't be reached at the moment."""


class Failures(NamedTuple):
    """The exceptions that a database client raises. The cache has its own."""

    refused: type[Exception] = DatabaseError
    unavailable: type[Exception] = DatabaseUnavailable
