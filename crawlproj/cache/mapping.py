"""The cache as a mapping, for scripts and notebooks."""

import math
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, Self

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.utils.project import get_project_settings

from crawlproj.cache import config, convert, policy
from crawlproj.cache.entry import Entry, Info, Ref, is_variant
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.finder import Finder, Found
from crawlproj.cache.keys import echoes
from crawlproj.cache.keys.traits import USER
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.history import oldest_first
from crawlproj.cache.storage import Storage, upkeep
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import batches
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.settings import in_seconds, read_when

When = date | str | int | None
Reader = Callable[[Ref], Awaitable[Entry | None]]


class Version(NamedTuple):
    first_seen: datetime
    last_seen: datetime
    response: Response


class Cache(MutableMapping[str, Response]):
    """Maps a URL to the fresh response that an anonymous GET request for it would be served."""

    def __init__(
        self, url: str | None = None, *, expiration_secs: float | None = None, as_of: When = None
    ) -> None:
        project = ProjectCache(get_project_settings())
        self._keys, self._rules = project.keys, project.rules
        if expiration_secs is not None:
            seconds = in_seconds(expiration_secs, "expiration_secs")
            self._rules = replace(self._rules, expiration=seconds, patterns=())
        if as_of is not None:
            self._rules = replace(self._rules, as_of=read_when(project.settings, as_of, "as_of"))
        store = make_store(url or config.cache_url(project.settings))
        self._catalog = Catalog(project, store, as_of=self._rules.as_of)
        self._storage = self._catalog.storage
        self._thread = LoopThread()
        self._finalizer = weakref.finalize(self, _close, self._thread, self._storage)
        try:
            self._thread.run(self._storage.store.open())
        except BaseException:
            self.close()
            raise

    def __getitem__(self, url: str) -> Response:
        request = self._request(url)
        if not (entry := self._open_thread().run(self._find(request)).entry):
            raise KeyError(url)
        return self._response(entry, request)

    def versions(self, url: str) -> list[Version]:
        """The page's versions, oldest first, however old. A damaged one raises `CacheDamaged`."""
        request = self._request(url)
        if not (entries := self._open_thread().run(self._versions(request))):
            raise KeyError(url)
        return [
            Version(_moment(e.stored), _moment(e.validated), self._response(e, request))
            for e in entries
        ]

    def __setitem__(self, url: str, page: Response | bytes | str) -> None:
        request = Request(url)
        if isinstance(page, str):
            headers = {"Content-Type": "text/html; charset=utf-8"}
            page = HtmlResponse(request.url, headers=headers, body=page.encode())
        elif isinstance(page, bytes):
            page = convert.guess_response(request.url, 200, Headers(), page)
        elif not isinstance(page, Response):
            raise TypeError(f"A page is a Response, bytes or str, not {type(page).__name__}")
        if not policy.is_a_page(page.status):
            raise ValueError(f"A response with status {page.status} is never stored")
        address = self._keys.address(request)
        entry = convert.to_entry(address, request, page, time.time(), 0)
        entry.put_in = entry.stored
        if asked := page.request:
            entry.anonymous &= convert.is_anonymous(self._keys.address(asked), asked)
        self._writing_thread().run(self._storage.write(address.ref.key, entry))

    def __delitem__(self, url: str) -> None:
        """Delete the page, even an expired or a damaged one."""
        if not self._writing_thread().run(self._delete(self._request(url))):
            raise KeyError(url)

    def __iter__(self) -> Iterator[str]:
        pending = batches(self._urls())
        while batch := self._open_thread().run(anext(pending, None)):
            yield from batch

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        """Delete every entry, those that the mapping does not show included."""
        self._writing_thread().run(upkeep.clear(self._storage, time.time()))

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

    def _writing_thread(self) -> LoopThread:
        if self._rules.as_of is not None:
            raise ValueError("A cache that is opened as of a date can't be changed")
        return self._open_thread()

    def _response(self, entry: Entry, request: Request) -> Response:
        ignored = self._keys.address(request).ignored
        response = convert.to_response(echoes.restore(entry, ignored), request)
        response.request = request
        return response

    async def _versions(self, request: Request) -> list[Entry]:
        ref = (await self._find(request, self._read)).ref
        timeline, until = await self._storage.timeline(ref), self._rules.as_of or math.inf
        return [await timeline.read(i) for i in oldest_first(timeline) if i.stored <= until]

    def _request(self, url: str) -> Request:
        try:
            return Request(url)
        except (TypeError, ValueError):
            raise KeyError(url) from None

    async def _find(self, request: Request, read: Reader | None = None) -> Found:
        """The plain request's copy or else, of those for no named user, the newest."""
        read = read or self._read_fresh
        finder = replace(Finder.of(self._keys, self._storage, offline=True), read=read)
        address = self._keys.address(request)
        if entry := await read(address.ref):
            return Found(address.ref, entry)
        return await finder.other_variant(request, address, lambda trait: trait not in USER)

    async def _read(self, ref: Ref) -> Entry | None:
        with suppress(CacheDamaged):
            entry = await self._storage.read(ref)
            return entry if entry and entry.no_reuse != "failure" else None
        return None

    async def _read_fresh(self, ref: Ref) -> Entry | None:
        entry = await self._read(ref)
        return entry if entry and self._is_fresh(entry) else None

    def _is_fresh(self, page: Entry | Info) -> bool:
        is_expired = policy.is_expired(self._rules, page.url, page.validated, time.time())
        return self._rules.as_of is not None or not is_expired

    async def _delete(self, request: Request) -> bool:
        store, address = self._storage.store, self._keys.address(request)
        doomed = [address.plain] if await store.get([address.plain]) != [None] else []
        for info in await store.starting_with(address.family):
            [entry] = await self._storage.read_many([info.ref])
            if not isinstance(entry, Entry) or USER.isdisjoint(entry.traits or ()):
                doomed.append(info.ref)
        if doomed:
            await self._storage.delete(doomed)
        return bool(doomed)

    async def _urls(self) -> AsyncIterator[str]:
        async for info in self._catalog.scan():
            if info.method == "GET" and self._is_fresh(info) and await self._stands_for_url(info):
                yield info.url

    async def _stands_for_url(self, info: Info) -> bool:
        if not is_variant(info.key):
            return self._keys.is_plain(info.ref) and bool(await self._read(info.ref))
        request = Request(info.url)
        if await self._read_fresh(self._keys.address(request).plain):
            return False
        found = await self._find(request)
        return found.entry is not None and found.ref.key == info.key


def _close(thread: LoopThread, storage: Storage) -> None:
    try:
        thread.run(storage.store.close())
    finally:
        thread.close()


def _moment(seconds: float) -> datetime:
    """Rounded up, so that `as_of=version.first_seen` finds that version."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment + timedelta(microseconds=moment.timestamp() < seconds)


def open_cache(
    url: str | None = None, *, expiration_secs: float | None = None, as_of: When = None
) -> Cache:
    """Open the cache at `url`. The arguments default to the current Scrapy project's settings."""
    return Cache(url, expiration_secs=expiration_secs, as_of=as_of)
