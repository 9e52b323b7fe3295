"""The errors whose message is written for the user."""


class SetupError(Exception):
    """A setting, argument, file or server is wrong, so the work can't start."""


class CacheError(Exception):
    """The store refused an operation."""


class CacheDamaged(CacheError):
    """Stored data is not what was written."""


class CacheUnavailable(CacheError):
    """The store can't be reached or written to at the moment."""
