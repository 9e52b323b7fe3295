"""Follows a crawl, and puts it on record."""

import asyncio
import hashlib
import logging
import uuid
import zlib
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.utils.asyncio import create_looping_call

from crawlproj.cache.middleware import CacheMiddleware
from crawlproj.cache.session.logins import is_login
from crawlproj.run import holding, rows
from crawlproj.run.checks import wording
from crawlproj.run.checks.code import checksum_of
from crawlproj.run.outcome import JOB_STAGE_FILE, Tally, abort, outcome_of
from crawlproj.run.record import holds_output, is_recorded
from crawlproj.run.record.arguments import arguments_of
from crawlproj.run.record.presence import Headway, Presence
from crawlproj.run.record.runs import Run, begin_run
from crawlproj.run.record.stage import Stage, StagedPage
from crawlproj.run.record.verdict import Ending, RunJudge, Verdict, main_class_fact
from crawlproj.run.state.files import check_is_carried
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import layout_of
from crawlproj.utils import runs_file
from crawlproj.utils.arguments import declared_names
from crawlproj.utils.errors import SetupError
from crawlproj.utils.origins import is_our_code
from crawlproj.utils.pipelines import is_ours
from crawlproj.utils.scrapy_internals import is_start_request, item_pipelines, spider_middlewares
from crawlproj.utils.secrets import scrubbed, without_secrets
from crawlproj.utils.settings import has_addon, server_url
from crawlproj.utils.text import printable

logger = logging.getLogger(__name__)

_HEADWAY_SECS = 1
_PARENT = "_run_parent"  # A meta key.


class RunRecorder:
    """A pipeline, to be opened and flushed with the outputs. It takes rows after them all."""

    is_built_in = True

    def __init__(self, crawler: Crawler) -> None:
        if not is_recorded(crawler.settings):
            raise NotConfigured
        self._crawler, self._outcome = crawler, outcome_of(crawler)
        self._judge, self._path = RunJudge(crawler.settings), runs_file.runs_path(crawler.settings)
        self._layout = layout_of(crawler)
        self._volatile_arguments = declared_names(crawler.spider, "volatile_arguments")
        self._pages: WeakKeyDictionary[Request, StagedPage] = WeakKeyDictionary()
        self._stage: Stage | None = None
        self._opened: Stage | None = None  # The same, but it stays past the verdict.
        self._verdict: asyncio.Task[Verdict | None] | None = None
        self._holds_output = holds_output(crawler.settings)
        self._is_broken = False
        self._timer = create_looping_call(self._note_headway)
        crawler.signals.connect(self._take_item, signals.item_scraped)
        crawler.signals.connect(self._close, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open_spider(self) -> None:
        spider, outcome = self._crawler.spider, self._outcome
        assert spider
        with outcome.opening(), runs_file.explained(self._path):
            check_is_carried(self._crawler.settings)
            self._db = runs_file.connect(self._path, create=True)
            stage = Stage(
                self._db, self._stage_path(), self._layout, is_shared=bool(outcome.shared)
            )
            own = uuid.uuid4().hex
            self._crawl = str(stage.fact("crawl", outcome.shared.id if outcome.shared else own))
            # A crawl that an earlier release began has rows that never came here.
            earlier = outcome.shared.items_at_joining if outcome.shared else outcome.earlier_items
            self._is_whole = bool(stage.fact("whole", not earlier))
            self._check_job(stage, is_new=self._crawl == own)
            if outcome.shared and not outcome.shared.spool:
                outcome.keeps_rows_in(str(stage.fact("id", own)))
            self._presence = Presence(self._path, self._crawl)
            self._arguments = without_secrets(arguments_of(spider))
            self._begin()
            self._stage = self._opened = stage
            self._code = checksum_of(_own_classes(self._crawler))
            outcome.tell_of_lost_pages(self._take_loss)
            holding.prepare(self._crawler, self._db, stage)
            if self._cache and self._cache.recorder:
                self._cache.recorder.join(self._crawl)
            self._timer.start(_HEADWAY_SECS, now=False)

    def take_answer(
        self, request: Request, status: int, content: bytes, is_stale: bool = False
    ) -> None:
        """`content` is the body or, for a redirect, where it leads."""
        if self._stage:
            page = self._pages[request] = self._new_page(request)
            page.status, page.is_stale = status, is_stale
            page.digest = status << 32 | (zlib.crc32(content) if status < 400 else 0)
            self._stage.add_page(page)
            self._flush_if_full()

    def take_link(self, request: Request, link: Request) -> None:
        if page := self._pages.get(request):
            link.meta[_PARENT] = page.name.hex()

    def take_output(self, request: Request, items: int, links: int, *, is_form: bool) -> None:
        """Its items are counted later, if the pipelines keep them."""
        if self._stage and (page := self._pages.get(request)):
            page.links += links
            if not items and (is_form or is_login(request)):  # Its token differs every time.
                page.digest = page.status << 32 | page.links
            page.doubted |= not items + page.links and is_start_request(request)
            self._stage.add_page(page)

    def agree_on_main_class(self, table: str, proposed: str) -> str:
        """The first proposal holds for all workers and parts, and goes on record."""
        return str(self._stage.fact(main_class_fact(table), proposed)) if self._stage else proposed

    def doubt(self, request: Request) -> None:
        if self._stage and (page := self._pages.get(request)):
            page.doubted = True
            self._stage.add_page(page)

    def flush(self) -> None:
        if self._stage:
            with runs_file.explained(self._path):
                self._stage.flush(self._figures())

    async def close_spider(self) -> None:
        """Ahead of the verdict, so that no kill leaves a good run that can't be replayed."""
        if self._cache and self._cache.recorder:
            await self._cache.recorder.flush()

    async def conclude(self, reason: str) -> Run | None:
        """Whoever must know the result first, as the CSV does, may ask before the signal has."""
        self._verdict = self._verdict or asyncio.create_task(self._conclude(reason))
        verdict = await self._verdict
        return verdict.run if verdict else None

    @cached_property
    def _cache(self) -> CacheMiddleware | None:
        return self._crawler.get_downloader_middleware(CacheMiddleware)

    def _note_headway(self) -> None:
        own = Summary.of(self._crawler)
        pages = own.counts["fetched"] + own.counts["cached"]
        self._presence.note(Headway(pages, own.counts["items"], own.lost.count))

    def _figures(self) -> Summary:
        own = Summary.of(self._crawler)
        kept = Summary("", own.counts, Tally(), own.skipped, own.warnings)
        kept.not_reused, kept.confirmed = own.not_reused, own.confirmed
        kept.sent_again = own.sent_again
        return kept

    def _new_page(self, request: Request) -> StagedPage:
        if self._cache and (known := self._cache.page_of(request)):
            name, url, entry = known
        else:
            name, entry = self._crawler.request_fingerprinter.fingerprint(request)[:8], None
            url = scrubbed(request.url)
            if is_login(request):  # Its token differs every time.
                name = hashlib.sha256(url.encode()).digest()[:8]
        return StagedPage(
            name, url, entry, 0, 0, parent=bytes.fromhex(request.meta.get(_PARENT, ""))
        )

    def _take_loss(self, request: Request, cause: str) -> None:
        if self._stage:
            self._stage.add_loss(self._pages.get(request) or self._new_page(request), cause)

    def _begin(self) -> None:
        name = rows.spider_name(self._crawler)
        begin_run(self._db, name, self._arguments, self._volatile_arguments, self._crawl)

    def _stage_path(self) -> Path | None:
        if shared := self._outcome.shared:
            return rows.shared_path(self._crawler, shared, f"{shared.id}.run")
        if jobdir := self._crawler.settings["JOBDIR"]:
            return Path(jobdir, JOB_STAGE_FILE)
        return None

    def _check_job(self, stage: Stage, *, is_new: bool) -> None:
        """Scrapy's own scheduler skips the requests that a JOBDIR has seen, fetched or not."""
        settings = self._crawler.settings
        if not settings["JOBDIR"] or has_addon(settings, "crawlproj.addon.ProjectAddon"):
            return
        seen = Path(settings["JOBDIR"], "requests.seen")
        is_used = is_new and seen.is_file() and seen.stat().st_size > 0
        stage.note("broken", stage.fact("broken", False) or stage.fact("open", False) or is_used)
        stage.note("open", True)
        if stage.fact("broken", False):
            self._outcome.narrow("pages may have been skipped")
            self._outcome.fail(
                f"JOBDIR {settings['JOBDIR']} was left by a crawl that finished or was killed, so "
                "Scrapy skips the pages that it lists. Delete it, and crawl again."
            )

    def _take_item(self, item: Any, response: Any) -> None:
        if not self._stage:
            return
        request = getattr(response, "request", None)
        page = self._pages.get(request) if isinstance(request, Request) else None
        if page:
            page.items += 1
            self._stage.add_page(page)
        self._stage.add_row(self._layout.place(item), page)
        if self._holds_output:
            holding.hold(self._crawler, self._stage, item, getattr(response, "url", "start()"))
        self._flush_if_full()

    def _flush_if_full(self) -> None:
        if self._stage and self._stage.is_full and not self._is_broken:
            try:
                self.flush()
            except SetupError as error:
                self._is_broken = True
                abort(self._crawler, str(error))

    async def _conclude(self, reason: str) -> Verdict | None:
        stage, self._stage, outcome = self._stage, None, self._outcome
        if not stage:
            return None
        try:
            with runs_file.explained(self._path):
                if outcome.refusal:
                    self._db.execute(
                        "DELETE FROM runs WHERE crawl = ? AND ended IS NULL", [self._crawl]
                    )
                    return None
                stage.flush(self._figures())
                if self._crawler.settings["JOBDIR"]:
                    stage.note("open", False)
                self._begin()  # Another crawl may have pruned it by now.
                verdict = await self._judge.conclude(
                    self._db, stage, self._crawl, self._ending(reason)
                )
        except SetupError as error:
            outcome.fail(str(error))
            outcome.narrow("the run could not be checked")
            return None
        outcome.recorded(verdict.run, wording.changes_line(verdict.run), verdict.notes)
        if verdict.is_overtaken:
            outcome.narrow("a later run has ended first")
        self._announce(verdict.run)
        return verdict

    async def _close(self, reason: str) -> None:
        if self._timer.running:
            self._timer.stop()
        await self.conclude(reason)
        self._outcome.tell_of_lost_pages(None)
        if not self._opened:
            return
        with ExitStack() as closing:
            closing.callback(self._db.close)
            closing.callback(self._presence.end)
            if self._verdict and (verdict := self._verdict.result()):
                if self._holds_output and verdict.is_own:
                    await holding.release(self._crawler, self._db, verdict.run, self._opened)
                if reason == "finished":
                    self._opened.delete()

    def _announce(self, run: Run) -> None:
        """A log file is all that Scrapyd keeps of a crawl."""
        self._crawler.stats.set_value("run/result", run.result)
        level = self._outcome.warning_level
        if run.result == "good" and self._crawler.settings["LOG_LEVEL"] in ("INFO", "DEBUG"):
            level = logging.INFO
        lines = run.findings or [f"Run {run.number} is {run.result}."]
        logger.log(level, "%s", "\n".join(map(printable, lines)))

    def _ending(self, reason: str) -> Ending:
        outcome, settings = self._outcome, self._crawler.settings
        is_whole = self._is_whole and not outcome.why_partial(reason, apart_from_losses=True)
        others = [p for p in item_pipelines(self._crawler) if not is_ours(type(p))]
        databases = any(server_url(settings, name) for name in ("MONGO_URL", "MYSQL_URL"))
        writes_more = bool(others or databases or settings.getdict("FEEDS"))
        return Ending(
            reason,
            is_whole,
            outcome.lost,
            self._layout,
            self._code,
            writes_more,
            self._holds_output,
        )


class OutputCounter:
    """A spider middleware, next to the spider, that counts what each page gave."""

    def __init__(self, crawler: Crawler) -> None:
        if not is_recorded(crawler.settings):
            raise NotConfigured
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _recorder(self) -> RunRecorder | None:
        return self._crawler.get_item_pipeline(RunRecorder)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        items, links, is_form = 0, 0, False
        try:
            async for value in result:
                if isinstance(value, Request):
                    links, is_form = links + 1, is_form or is_login(value)
                    if self._recorder and response.request:
                        self._recorder.take_link(response.request, value)
                elif value is not None:
                    items += 1
                yield value
        finally:
            if self._recorder and response.request:
                self._recorder.take_output(response.request, items, links, is_form=is_form)


def _own_classes(crawler: Crawler) -> list[type]:
    """Those whose code decides how a value is written."""
    components = [*item_pipelines(crawler), *spider_middlewares(crawler)]
    spider, *bases = type(crawler.spider).__mro__
    return [spider, *(cls for cls in (*bases, *map(type, components)) if not is_our_code(cls))]
