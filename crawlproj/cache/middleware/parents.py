"""Carries a request's parent in its meta, where a redirect, a retry and a queue all keep it.

Once a request is answered, the value names its own exchange, which is the parent of any copy.
"""

from scrapy import Request

from crawlproj.cache.exchanges.records import Parent

_PARENT = "_cache_parent"
UNRECORDED = Parent("?")  # In a replay, a request that the run never made.


def parent_of(request: Request) -> Parent | None:
    return Parent(*request.meta[_PARENT]) if _PARENT in request.meta else None


def set_parent(request: Request, parent: Parent) -> None:
    request.meta[_PARENT] = list(parent)
