"""The errors of a cache's store."""

from crawlproj.utils.errors import Failures


class CacheError(Exception):
    """The store refused an operation."""


class CacheDamaged(CacheError):
    """Stored data is not what was written."""


class CacheUnavailable(CacheError):
    """The store can't be reached or written to at the moment."""


CACHE_FAILURES = Failures(CacheError, CacheUnavailable)
