"""The cache as a mapping, for scripts and notebooks."""

import time
import weakref
from collections.abc import AsyncIterator, Iterator, MutableMapping
from dataclasses import replace
from typing import Self

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.utils.project import get_project_settings

from crawlproj.cache import config, convert, policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.storage import Storage, upkeep
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import batches
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.settings import non_negative


class Cache(MutableMapping[str, Response]):
    """Maps a URL to the fresh response that an anonymous GET request for it would be served."""

    def __init__(self, url: str | None = None, *, expiration_secs: float | None = None) -> None:
        project = ProjectCache(get_project_settings())
        self._keys, self._rules = project.keys, project.rules
        if expiration_secs is not None:
            seconds = non_negative(expiration_secs, "expiration_secs")
            self._rules = replace(self._rules, expiration=seconds, patterns=())
        self._storage = Storage(make_store(url or config.cache_url(project.settings)))
        self._thread = LoopThread()
        self._finalizer = weakref.finalize(self, _close, self._thread, self._storage)
        try:
            self._thread.run(self._storage.store.open())
        except BaseException:
            self.close()
            raise

    def __getitem__(self, url: str) -> Response:
        request = self._request(url)
        response = convert.to_response(self._fresh_entry(request, url), request)
        response.request = request
        return response

    def __setitem__(self, url: str, page: Response | bytes | str) -> None:
        request = Request(url)
        if isinstance(page, str):
            headers = {"Content-Type": "text/html; charset=utf-8"}
            page = HtmlResponse(request.url, headers=headers, body=page.encode())
        elif isinstance(page, bytes):
            page = convert.guess_response(request.url, 200, Headers(), page)
        elif not isinstance(page, Response):
            raise TypeError(f"A page is a Response, bytes or str, not {type(page).__name__}")
        if not policy.is_storable("GET", page.status, sets_cookie=False):
            raise ValueError(f"A response with status {page.status} is never stored")
        key = self._keys.ref(request).key
        entry = convert.to_entry(self._keys, key, request, page, time.time(), 0)
        entry.anonymous &= self._keys.is_anonymous(page.request or request)
        entry.vary = {}  # The caller says that this is the page, whoever asks.
        self._open_thread().run(self._storage.write(key, entry))

    def __delitem__(self, url: str) -> None:
        """Delete the page, even an expired one."""
        ref = self._keys.ref(self._request(url))
        if self._open_thread().run(self._storage.store.get([ref])) == [None]:
            raise KeyError(url)
        self._thread.run(self._storage.store.delete([ref]))

    def __iter__(self) -> Iterator[str]:
        pending = batches(self._urls())
        while batch := self._open_thread().run(anext(pending, None)):
            yield from batch

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        """Delete every entry, those that the mapping does not show included."""
        self._open_thread().run(upkeep.clear(self._storage.store, time.time()))

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_thread(self) -> LoopThread:
        if not self._finalizer.alive:
            raise ValueError("The cache is closed")
        return self._thread

    def _request(self, url: str) -> Request:
        try:
            return Request(url)
        except (TypeError, ValueError):
            raise KeyError(url) from None

    def _fresh_entry(self, request: Request, url: str) -> Entry:
        try:
            entry = self._open_thread().run(self._storage.read(self._keys.ref(request)))
        except CacheDamaged as error:
            raise KeyError(url) from error
        if entry is None or policy.is_expired(self._rules, entry.url, entry.validated, time.time()):
            raise KeyError(url)
        return entry

    async def _urls(self) -> AsyncIterator[str]:
        now = time.time()
        async for info in self._storage.store.scan():
            fresh = not policy.is_expired(self._rules, info.url, info.validated, now)
            if fresh and self._keys.is_plain(info.ref):
                yield info.url


def _close(thread: LoopThread, storage: Storage) -> None:
    try:
        thread.run(storage.store.close())
    finally:
        thread.close()


def open_cache(url: str | None = None, *, expiration_secs: float | None = None) -> Cache:
    """Open the cache at `url`. Both arguments default to the current Scrapy project's settings."""
    return Cache(url, expiration_secs=expiration_secs)
