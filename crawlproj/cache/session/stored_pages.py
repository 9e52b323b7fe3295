"""The pages that a crawl took from the cache, and that it may yet have to download."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import LRUCache
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from crawlproj.cache import policy
from crawlproj.cache.convert import header_pairs, to_headers
from crawlproj.cache.entry import Ref
from crawlproj.cache.keys.traits import sent_cookies
from crawlproj.cache.notes import Notes, note, notes_of, set_notes
from crawlproj.cache.session.tokens import tokens_of
from crawlproj.utils.crawl_state import state_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import write_file
from crawlproj.utils.scrapy_internals import as_from_scrapy_itself
from crawlproj.utils.text import describe, redact

_CATCH_UP = -1  # The position of such a download among its page's children.
_RECENT_MAKERS = 10_000
_JOB_FILE, _JOB_VERSION = "cache-pages.json", 1


class CatchUpFailed(Exception):
    """A page can't be downloaded, since the stored page that opens its session can't be."""


@dataclass(eq=False)
class StoredPage:
    request: Request  # A copy, as it was before its answer.
    is_redirect: bool
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    served: float = field(default_factory=time.time)
    needs: list["StoredPage"] = field(default_factory=list)  # It keeps them from being forgotten.
    is_shared: bool = False
    is_caught_up: bool = False
    fresh: Ref | None = None  # The entry that the download has been stored as.
    download: "asyncio.Task[str] | None" = None  # It gives the cause of any failure.

    def described(self) -> dict[str, Any]:
        """As JSON, for another process."""
        request = self.request
        return {
            "url": request.url,
            "method": request.method,
            "headers": header_pairs(request.headers),
            "body": request.body.decode("latin-1"),
            "meta": {k: v for k, v in request.meta.items() if isinstance(v, str | int | float)},
            "notes": notes_of(request),
            "is_redirect": self.is_redirect,
            "served": self.served,
            "is_caught_up": self.is_caught_up,
            "fresh": self.fresh and self.fresh.as_json(),
        }


class StoredPages:
    """A page is forgotten with the last request that names it, if the queue is in memory."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._state = crawler, state_of(crawler)
        self._pages: WeakValueDictionary[str, StoredPage] = WeakValueDictionary()
        self._holders: WeakKeyDictionary[Request, list[StoredPage]] = WeakKeyDictionary()
        settings = crawler.settings
        self._is_queue_outside = settings["JOBDIR"] or "redis" in str(settings["SCHEDULER"]).lower()
        self._kept: list[StoredPage] = []
        self._makers: LRUCache[str, StoredPage] = LRUCache(_RECENT_MAKERS)
        self._state.listen("stored page", self._receive)
        if settings["JOBDIR"] and not self._state.send:  # Only ProjectAddon saves that state.
            self._resume(Path(settings["JOBDIR"], _JOB_FILE))

    def add(self, request: Request, notes: Notes, *, is_redirect: bool = False) -> StoredPage:
        """`notes` are those that the request had before it was answered."""
        page = StoredPage(request.copy(), is_redirect)
        set_notes(page.request, notes | {"parent": notes_of(request).get("parent", ["", 0])})
        page.needs, self._pages[page.id] = self.needed_by(page.request), page
        self._holders.setdefault(request, []).append(page)
        return page

    def get(self, page_id: str) -> StoredPage | None:
        return self._pages.get(page_id)

    def needed_by(self, request: Request) -> list[StoredPage]:
        """The nearest above it that involved a cookie, and those that supplied its tokens."""
        ids = [notes_of(request).get("above", ""), *(token.page for token in tokens_of(request))]
        return [page for page in map(self._pages.get, ids) if page]

    def share(self, page: StoredPage) -> None:
        """Keep it for a request that leaves this process, and tell the others of it."""
        if not self._is_queue_outside:
            return
        for each in self._with_needs([page], lambda each: each.is_shared):
            each.is_shared = True
            self._kept.append(each)
            self._tell(each)

    async def catch_up(self, pages: Iterable[StoredPage]) -> None:
        """Download these and all that they need, once each, in the order in which they came."""
        for page in self._with_needs(pages, lambda each: each.is_caught_up):
            page.download = page.download or asyncio.create_task(self._download(page))
            if cause := await asyncio.shield(page.download):
                url = redact(page.request.url)
                raise CatchUpFailed(f"its session needs {url}, which failed: {cause}")

    def _with_needs(
        self, pages: Iterable[StoredPage], is_done: Callable[[StoredPage], bool]
    ) -> list[StoredPage]:
        """Oldest first, without those that are done and what only they need."""
        found, waiting = set(), list(pages)
        while waiting:
            if (page := waiting.pop()) not in found and not is_done(page):
                found.add(page)
                waiting += self.needed_by(page.request)
        return sorted(found, key=lambda page: page.served)

    async def _download(self, page: StoredPage) -> str:
        if page.is_caught_up:  # By another worker.
            return ""
        request = as_from_scrapy_itself(page.request.replace(cookies={}))  # The jar has later ones.
        if page.is_redirect:  # Its target is a page of its own.
            request.meta["dont_redirect"] = True
        parent = [notes_of(request)["parent"][0], _CATCH_UP]
        note(request, purpose="catch up", parent=parent, cookies_then=sent_cookies(request))
        try:
            response = await self._crawler.engine.download_async(request)
        except Exception as error:
            return describe(error)
        if policy.is_transient(response.status) or "banned" in response.flags:
            return f"HTTP {response.status}"
        assert response.request
        if entry := notes_of(response.request).get("entry"):
            page.fresh = Ref.parse(entry)
        page.is_caught_up, page.needs = True, []
        if page.is_shared:
            self._tell(page)
        return ""

    def note_queued(self, request: Request) -> None:
        """Keep the pages that the request names."""
        if not self._pages:
            return
        pages = self.needed_by(request)
        for page in pages:
            self.share(page)
        if maker := self.get(notes_of(request).get("maker", "")):
            pages.append(maker)
            if self._is_queue_outside:
                self._makers[maker.id] = maker
        if pages:
            self._holders[request] = pages

    def _resume(self, path: Path) -> None:
        def pause(reason: str) -> None:
            path.unlink(missing_ok=True)
            if self._kept and reason != "finished":
                pages = {page.id: page.described() for page in self._kept}
                write_file(path, json.dumps({"version": _JOB_VERSION, "pages": pages}).encode())

        self._crawler.signals.connect(pause, signals.spider_closed, weak=False)
        if path.exists():
            saved = json.loads(path.read_bytes())
            if saved["version"] != _JOB_VERSION:
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            for page_id, said in saved["pages"].items():
                self._receive(page_id, said)

    def _tell(self, page: StoredPage) -> None:
        if self._state.send:
            self._state.set("stored page", page.id, page.described())

    def _receive(self, page_id: str, said: dict[str, Any]) -> None:
        if not (page := self.get(page_id)):
            body = said["body"].encode("latin-1")
            request = Request(
                said["url"], NO_CALLBACK, said["method"], to_headers(said["headers"]), body
            )
            request.meta.update(said["meta"])
            set_notes(request, said["notes"])
            page = StoredPage(request, said["is_redirect"], page_id, said["served"], is_shared=True)
            self._pages[page_id] = page
            self._kept.append(page)
        if said["is_caught_up"]:
            page.is_caught_up, page.fresh = True, said["fresh"] and Ref.parse(said["fresh"])
