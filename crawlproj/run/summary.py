"""The progress line, the closing summary and the exit code."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from scrapy.crawler import Crawler

from crawlproj.cache.middleware.counts import SENT_AGAIN, advice
from crawlproj.cache.middleware.pipelines import CLOSE_ERROR
from crawlproj.cache.policy import CAUSES
from crawlproj.run.outcome import EXAMPLES, Tally, outcome_of
from crawlproj.utils.text import count, printable, redact

# Stopping at a limit that the user has set loses nothing.
LIMITS = {f"closespider_{limit}" for limit in ("itemcount", "pagecount", "timeout")}
LACKS_ARGUMENT = "lacks an argument"  # In place of a close reason, from a child process.
_COUNTERS = {
    "fetched": "pages/fetched",
    "cached": "pages/cached",
    "items": "item_scraped_count",
    "stale": "httpcache/stale",
    "damaged": "httpcache/damaged",
    "unstored": "httpcache/store_error",
    "unrecorded": "httpcache/unrecorded",
}
_OF_THE_RUN = ("number", "result", "baseline", "row_count", "added", "changed", "gone")
STALE_REMARK = "served from an expired copy, as the site failed"
_REMARKS = {
    "stale": STALE_REMARK,
    "damaged": "damaged in the cache",
    "unstored": "could not be cached",
    "unrecorded": "looked up by time, as the run had not asked for them",
}


@dataclass
class Summary:
    name: str
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTERS, 0))
    lost: Tally = field(default_factory=Tally)
    skipped: Tally = field(default_factory=Tally)
    warnings: Tally = field(default_factory=Tally)
    errors: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    all_items: int = 0  # With those of earlier parts of the crawl, and of other workers.
    not_reused: dict[str, int] = field(default_factory=dict)  # Downloads of stored pages, by cause.
    run: dict[str, Any] | None = None  # Its number, its result and what it changed.
    sent_again: int = 0  # POSTs that an earlier crawl had sent too.
    read_only_patterns: list[str] = field(default_factory=list)  # Those that would spare them.
    may_be_empty: bool = False
    confirmed: int = 0  # Pages from the cache that the site has said are current.

    @classmethod
    def of(cls, crawler: Crawler) -> Self:
        outcome = outcome_of(crawler)
        counts = {name: crawler.stats.get_value(stat, 0) for name, stat in _COUNTERS.items()}
        shared_items = outcome.shared.items if outcome.shared else 0
        errors = list(outcome.errors)
        if error := crawler.stats.get_value(CLOSE_ERROR):
            errors.append(printable(redact(f"A pipeline failed as it closed: {error}")))
        if outcome.rejected_in_all > outcome.rejected:
            items = count(outcome.rejected_in_all, "item")
            errors.append(
                f"Over the whole crawl, a database did not take {items}. "
                "See the *-failed.jsonl files in each OUTPUT_DIR."
            )
        return cls(
            crawler.spidercls.name,
            counts,
            outcome.lost,
            outcome.skipped,
            outcome.warnings,
            errors,
            outcome.notes,
            outcome.reason,
            max(counts["items"] + outcome.earlier_items, shared_items),
            {c: n for c in CAUSES if (n := crawler.stats.get_value(f"httpcache/not_reused/{c}"))},
            {name: getattr(outcome.run, name) for name in _OF_THE_RUN} if outcome.run else None,
            crawler.stats.get_value(SENT_AGAIN, 0),
            [
                name.removeprefix(f"{SENT_AGAIN}/")
                for name in crawler.stats.get_stats()
                if name.startswith(f"{SENT_AGAIN}/")
            ],
            outcome.may_be_empty,
            crawler.stats.get_value("httpcache/revalidate", 0),
        )

    @classmethod
    def of_workers(cls, name: str, workers: list[Self]) -> Self:
        """Add up the workers' summaries, given in the order in which they were written."""
        total = cls(name)
        finished = any(worker.reason == "finished" for worker in workers)
        for worker in workers:
            if finished and worker.errors and not worker.reason:  # It took no work, so lost none.
                total.notes["not started"] = f"A worker could not start: {worker.errors[0]}"
                continue
            for counter, value in worker.counts.items():
                total.counts[counter] += value
            total.not_reused = dict(Counter(total.not_reused) + Counter(worker.not_reused))
            total.sent_again += worker.sent_again
            total.confirmed += worker.confirmed
            total.may_be_empty |= worker.may_be_empty
            total.read_only_patterns = [*{*total.read_only_patterns, *worker.read_only_patterns}]
            for tally in ("lost", "skipped", "warnings"):
                getattr(total, tally).extend(getattr(worker, tally))
            total.errors += [error for error in worker.errors if error not in total.errors]
            total.notes |= worker.notes
            total.reason, total.run = worker.reason or total.reason, worker.run or total.run
        # The worker that judged the run has the most to say, and says it in the usual order.
        total.notes = max((worker.notes for worker in workers), key=len, default={}) | total.notes
        for worker in workers:
            if worker.reason == "finished":  # It has the whole crawl's figures, from Redis.
                total.reason, total.lost, total.all_items = (
                    "finished",
                    worker.lost,
                    worker.all_items,
                )
                total.run, total.notes = worker.run, total.notes | worker.notes
                # A killed worker's last items were scraped twice.
                total.counts["items"] = min(total.counts["items"], worker.all_items)
        return total

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        tallies = {name: Tally(**fields[name]) for name in ("lost", "skipped", "warnings")}
        return cls(**fields | tallies)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def exit_code(self) -> int:
        has_result = self.all_items > 0 or self.may_be_empty
        ended_well = has_result if self.reason == "finished" else self.reason in LIMITS
        result = self.run["result"] if self.run else None
        has_lost = self.lost.count and result not in ("good", "stale")
        return int(not ended_well or result == "suspect" or bool(has_lost or self.errors))

    def line(self) -> str:
        return (
            f"{self.name}: {count(self.counts['fetched'], 'page')} fetched, "
            f"{self.counts['cached']:,} from the cache, {count(self.counts['items'], 'item')}, "
            f"{count(self.lost.count, 'failure')}"
        )

    def remarks(self) -> list[str]:
        """The lines about what went amiss without being a failure."""
        lines = []
        for counter, remark in _REMARKS.items():
            if self.counts.get(counter):
                lines.append(f"{count(self.counts[counter], 'page')} {remark}")
        if self.not_reused:
            lines.append(
                f"{count(sum(self.not_reused.values()), 'stored page')} could not be reused:"
            )
            lines += [
                f"  {n:,}: {CAUSES.get(cause, cause)}" for cause, n in self.not_reused.items()
            ]
        lines += _section(count(self.skipped.count, "link") + " skipped", self.skipped, 3)
        return lines + _section(count(self.warnings.count, "warning"), self.warnings, 3)

    def text(self, seconds: float) -> str:
        lines = [f"{self.line()}, in {seconds:.1f} s", *self.remarks()]
        if self.sent_again:
            lines.append(advice(self.sent_again, self.read_only_patterns))
        lines += _section(count(self.lost.count, "failure"), self.lost, EXAMPLES)
        if self.reason != "finished":
            lines.append(f"The run stopped before its end ({self.reason or 'interrupted'}).")
        elif not (self.all_items or self.may_be_empty or self.lost.count or self.errors):
            lines.append("No items were found. Is this the right site for this spider?")
        return "\n".join([*lines, *self.notes.values(), *(f"Error: {e}" for e in self.errors)])


def _section(title: str, tally: Tally, shown: int) -> list[str]:
    if not tally.count:
        return []
    lines = [f"{title}:", *(f"  {example}" for example in tally.examples[:shown])]
    if (rest := tally.count - len(lines) + 1) > 0:
        lines.append(f"  and {rest:,} more (-L INFO logs them all)")
    return lines
