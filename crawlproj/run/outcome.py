"""What a run lost and wrote. It decides the exit code, since Scrapy calls any crawl `finished`."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from crawlproj.run.record.runs import Run
from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import stop_opening
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.settings import ignored_parameters
from crawlproj.utils.text import printable, redact

logger = logging.getLogger(__name__)

EXAMPLES = 10
SETUP_FAILED = "setup_failed"
OUTPUT_FAILED = "output_failed"  # A close reason, after which a JOBDIR can't be resumed.
JOB_ROWS_FILE = "rows.sqlite"
JOB_STAGE_FILE = "run.sqlite"


@dataclass
class Tally:
    """A count, with its first few cases."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, message: str) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(message)

    def extend(self, other: "Tally") -> None:
        self.count += other.count
        self.examples = (self.examples + other.examples)[:EXAMPLES]


class Reports(NamedTuple):
    lost: Tally
    skipped: Tally
    warnings: Tally
    notes: dict[str, str]


@dataclass
class SharedCrawl:
    """Ties a worker's rows to the crawl that it is a part of."""

    id: str
    server: str
    spool: str = ""  # The id of the file that this machine's rows are in.
    all_spools: set[str] = field(default_factory=set)  # Known once the crawl has finished.
    items: int = 0
    items_at_joining: int = 0


class Outcome:
    """Anyone may read the attributes. Only the methods, which say what happened, change them."""

    def __init__(self, ignored: Collection[str] = (), warning_level: int = logging.INFO) -> None:
        self.warning_level = warning_level  # In the log, for what the summary says too.
        self._on_lost_page: Callable[[Request, str], None] | None = None
        self._last_warning = 0
        self._ignored = ignored  # The parameters whose values are not to be shown.
        self.lost = Tally()  # Pages and items that the output lacks.
        self.skipped = Tally()  # Links that lead nowhere, or where we may not go.
        self.warnings = Tally()
        self.errors: list[str] = []
        self.notes: dict[str, str] = {}  # Lines for the summary, by topic.
        self.reason: str | None = None  # Scrapy's close reason.
        self.narrowed = ""  # Why the run covers only a part of the site, if it does.
        self.earlier_items = 0  # From the earlier parts of a resumed crawl.
        self.rejected = 0  # Items that a database did not take.
        self.rejected_in_all = 0  # With those of earlier parts and other workers, once known.
        self.shared: SharedCrawl | None = None
        self.may_be_empty = False  # Whether no item at all is a result, as for `append_only`.
        self.run: Run | None = None  # As it went on record.
        self.refusal: SetupError | None = None
        self.is_reported = False  # Whether a command will print the summary.

    def lose(self, url: str, cause: str, request: object = None, kind: str = "") -> None:
        """With the `request` of the page, the loss is one that RUN_MAX_LOST can allow.

        `kind` is what the cause has in common with like ones, if that is not all of it.
        """
        self._add(self.lost, logging.INFO, url, cause)
        if self._on_lost_page and isinstance(request, Request):
            self._on_lost_page(request, printable(scrubbed(kind or cause, self._ignored)))

    def tell_of_lost_pages(self, listener: Callable[[Request, str], None] | None) -> None:
        self._on_lost_page = listener

    def skip(self, url: str, cause: str) -> None:
        self._add(self.skipped, logging.INFO, url, cause)

    def warn(self, url: str, cause: str) -> None:
        if (said := hash((url, cause))) != self._last_warning:  # Each item of a page may give it.
            self._last_warning = said
            self._add(self.warnings, self.warning_level, url, cause)

    def note(self, topic: str, line: str) -> None:
        """Add a line to the summary, in place of any earlier one on the topic."""
        self.notes[topic] = line

    def narrow(self, why: str) -> None:
        self.narrowed = why

    def allow_empty(self) -> None:
        self.may_be_empty = True

    def reject(self, items: int) -> None:
        self.rejected += items
        self.rejected_in_all += items

    def closed(self, reason: str) -> None:
        self.reason = reason

    def recorded(self, run: Run, changes: str, remarks: list[str]) -> None:
        self.run = run
        if changes:
            self.note("changes", changes)
        if remarks:
            self.note("remarks", "\n".join(map(printable, remarks)))
        if run.result == "suspect":
            self.narrow("the run is suspect")
            self.note("findings", "\n".join(map(printable, run.findings)))

    def leave_report_to_command(self) -> None:
        self.is_reported = True

    def resumed(self, lost: Tally, items: int, rejected: int) -> None:
        """The run goes on from earlier parts of a paused crawl, which had these figures."""
        self.lost, self.earlier_items, self.rejected_in_all = lost, items, rejected

    def joined(self, crawl_id: str, server: str, items: int) -> SharedCrawl:
        """The run is one worker of a shared crawl, which has given `items` so far."""
        self.shared = SharedCrawl(crawl_id, server, items_at_joining=items)
        return self.shared

    def keeps_rows_in(self, spool: str) -> None:
        if self.shared:
            self.shared.spool = spool

    def all_finished(self, lost: Tally, items: int, rejected: int, spools: set[str]) -> None:
        """The shared crawl has ended, with these figures for all of its workers."""
        assert self.shared
        self.lost, self.rejected_in_all = lost, rejected
        self.shared.items, self.shared.all_spools = items, spools

    def forgive_losses(self) -> Tally:
        """They are about to be made up for."""
        lost, self.lost = self.lost, Tally()
        return lost

    def why_partial(self, reason: str, *, apart_from_losses: bool = False) -> str:
        """Why the rows on this machine are not all of the site's, if they are not."""
        if reason != "finished":
            return "the run did not reach its end"
        if self.lost.count and not apart_from_losses and not (self.run and self.run.is_accepted):
            return "pages were lost"
        if self.shared and self.shared.all_spools - {self.shared.spool}:
            return "workers with other output folders have the rest"
        return self.narrowed

    def take_reports(self) -> Reports:
        """Hand over what was reported so far, for another process to `merge`."""
        reports = Reports(self.lost, self.skipped, self.warnings, self.notes)
        self.lost, self.skipped, self.warnings, self.notes = Tally(), Tally(), Tally(), {}
        self._last_warning = 0
        return reports

    def merge(self, reports: Reports) -> None:
        self.lost.extend(reports.lost)
        self.skipped.extend(reports.skipped)
        self.warnings.extend(reports.warnings)
        self.notes |= reports.notes

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Turn a `SetupError` in a scheduler or pipeline into a crawl that closes as it opens.

        If they raise, Scrapy closes what it never opened, and buries the cause in tracebacks.
        """
        try:
            yield
        except SetupError as error:
            self.refusal = self.refusal or error

    def stop_if_refused(self, spider: Spider) -> None:
        if self.refusal:
            if not self.is_reported:
                logger.error("%s", self.refusal)
            stop_opening(spider.crawler, SETUP_FAILED)

    def fail(self, message: str) -> None:
        if (message := printable(redact(message))) not in self.errors:
            self.errors.append(message)

    def _add(self, tally: Tally, level: int, url: str, cause: str) -> None:
        message = printable(": ".join(scrubbed(text, self._ignored) for text in (url, cause)))
        tally.add(message)
        logger.log(level, "%s", message)


_outcomes: WeakKeyDictionary[Crawler, Outcome] = WeakKeyDictionary()


def outcome_of(crawler: Crawler) -> Outcome:
    if crawler not in _outcomes:
        _outcomes[crawler] = Outcome(
            ignored_parameters(crawler.settings),
            logging.WARNING if crawler.settings["LOG_FILE"] else logging.INFO,
        )
        crawler.signals.connect(_outcomes[crawler].stop_if_refused, signals.spider_opened)
    return _outcomes[crawler]


def abort(crawler: Crawler, message: str, reason: str = OUTPUT_FAILED) -> None:
    """Fail the run, and close the spider. A close that is under way keeps its own reason."""

    async def close() -> None:
        if crawler.engine.spider:
            await crawler.engine.close_spider_async(reason=reason)

    outcome_of(crawler).fail(message)
    deferred_from_coro(close())
