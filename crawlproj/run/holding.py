"""RUN_HOLD_OUTPUT: items wait on the stage, and go to the outputs once the run is good."""

import copy
import json
import sqlite3
from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.pipelines.media import MediaPipeline
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object
from twisted.python.failure import Failure

from crawlproj.cache.middleware.pipelines import CLOSE_ERROR
from crawlproj.run import feeds
from crawlproj.run.checks.wording import program
from crawlproj.run.outcome import outcome_of
from crawlproj.run.record import OFF_RECORD, holds_output
from crawlproj.run.record.presence import running_crawls
from crawlproj.run.record.runs import Run, find_runs
from crawlproj.run.record.stage import Stage
from crawlproj.run.summary import Summary
from crawlproj.utils import encoding, scrapy_internals
from crawlproj.utils.pipelines import (
    declared_outputs,
    is_ours,
    listed_pipelines,
    output_classes,
    path_of,
    set_pipelines,
)
from crawlproj.utils.runs_file import runs_path
from crawlproj.utils.settings import FINAL_PRIORITY
from crawlproj.utils.text import count, describe, describe_bug

_HELD_PIPELINES = "_HELD_PIPELINES"
_EMPTIED = ("ADDONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS_BASE")
_RESET = ("SCHEDULER", "SCHEDULER_PRIORITY_QUEUE", "DUPEFILTER_CLASS", "DOWNLOADER", "JOBDIR")


def hold_pipelines(settings: BaseSettings) -> None:
    """Take the outputs out of the crawl. One that downloads files has to stay in it."""
    declared = output_classes(declared_outputs(settings) or [])
    held: dict[Any, Any] = {}
    others: dict[Any, Any] = {}
    for path, place in listed_pipelines(settings).items():
        cls = load_object(path)
        is_output = cls in declared or getattr(cls, "is_database", False)
        stays = issubclass(cls, MediaPipeline) or (is_ours(cls) and not hasattr(cls, "is_database"))
        (held if is_output and not stays else others)[path] = place
    set_pipelines(settings, others)
    settings.set(_HELD_PIPELINES, list(held.items()), FINAL_PRIORITY)


def prepare(crawler: Crawler, db: sqlite3.Connection, stage: Stage) -> None:
    """As a crawl opens, tell of whatever keeps items from arriving as the user expects."""
    settings, outcome, name = crawler.settings, outcome_of(crawler), crawler.spidercls.name
    holds = holds_output(settings)
    if bool(stage.fact("holds", holds)) != holds:
        outcome.fail(
            "RUN_HOLD_OUTPUT differs between the parts of this crawl, so outputs lack items."
        )
    later = "SELECT 1 FROM runs AS later WHERE spider = ?1 AND later.started > runs.ended"
    later += " AND result = 'good'"
    for run in find_runs(db, f"spider = ?1 AND delivery = 'begun' AND NOT EXISTS ({later})", name):
        if run.crawl not in running_crawls(runs_path(settings)):
            outcome.note("undelivered", on_undelivered(run))
    pipelines = map(type, scrapy_internals.item_pipelines(crawler))
    own = [path_of(cls) for cls in pipelines if not is_ours(cls)]
    if holds and own and declared_outputs(settings) is None:
        outcome.note(
            "not held", f"These pipelines don't wait, as OUTPUT_PIPELINES is not set: {own}"
        )


def on_undelivered(run: Run) -> str:
    return (
        f"The delivery of run {run.number} did not end, so feeds and databases may lack some of "
        f"its items. To give them again: {program()} reparse {run.spider} --as-of {run.number} "
        "--restore"
    )


def hold(crawler: Crawler, stage: Stage, item: Any, url: str) -> None:
    try:
        stage.hold(json.dumps(encoding.encode(item, "the item", set(), marks_text=True)))
    except encoding.Unencodable as error:
        outcome_of(crawler).lose(url, f"RUN_HOLD_OUTPUT: {error}")


async def release(crawler: Crawler, db: sqlite3.Connection, run: Run, stage: Stage) -> None:
    outcome = outcome_of(crawler)
    if run.result != "good":
        said = f"RUN_HOLD_OUTPUT: feeds and databases got nothing, as run {run.number} is"
        outcome.note("held", f"{said} {run.result}.")
        return
    errors = await _deliver(crawler, stage.held_items())
    for error in errors and [*errors, on_undelivered(run)]:
        outcome.fail(error)
    run.delivery = "failed" if errors else "done"
    crawler.stats.set_value("run/delivery", run.delivery)
    db.execute("UPDATE runs SET delivery = ? WHERE number = ?", (run.delivery, run.number))


async def _deliver(crawler: Crawler, texts: Iterator[str]) -> list[str]:
    """Through a crawler of their own, so that the outputs get every signal. Return any errors."""
    writer = Crawler(_stand_in_for(crawler, texts), _writers_settings(crawler.settings))
    outcome = outcome_of(writer)
    failures: list[BaseException | None] = []

    def note_failure(failure: Failure) -> None:
        writer.stats.inc_value("run/undelivered")
        failures[:] = failures or [failure.value]

    def take_stats() -> None:
        for name, value in crawler.stats.get_stats().items():
            if name != CLOSE_ERROR:
                writer.stats.set_value(name, value)

    async def pass_on(signal: object, sender: object, **arguments: Any) -> None:
        await crawler.signals.send_catch_log_async(signal, **arguments)

    writer.signals.connect(note_failure, signals.item_error)
    writer.signals.connect(note_failure, signals.spider_error)
    writer.signals.connect(take_stats, signals.spider_opened)
    for signal in (signals.feed_slot_closed, signals.feed_exporter_closed):
        writer.signals.connect(pass_on, signal)
    outcome.leave_report_to_command()
    try:
        await writer.crawl_async()
    except Exception as error:
        return [f"An output could not be opened: {describe(error)}"]
    stats = writer.stats.get_stats()
    for name in stats.keys() - crawler.stats.get_stats().keys():
        if "/" in name and name != CLOSE_ERROR:
            crawler.stats.set_value(name, stats[name])
    for topic, line in outcome.notes.items():
        outcome_of(crawler).note(topic, line)
    errors = [*Summary.of(writer).errors, *outcome.lost.examples]
    if outcome.refusal:
        errors.append(str(outcome.refusal))
    elif failures:
        items = count(stats["run/undelivered"], "item")
        errors.append(f"An output failed on {items}. The first cause: {describe_bug(failures[0])}")
    elif next(texts, None):
        errors.append("An output stopped the delivery.")
    return errors


def _stand_in_for(crawler: Crawler, texts: Iterator[str]) -> type[Spider]:
    """Its spider is a copy of the crawl's, with all attributes, that starts with the held items."""

    original = crawler.spider

    class StandIn(Spider):
        name = crawler.spidercls.name

        @classmethod
        def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
            async def start() -> AsyncIterator[Any]:
                if not outcome_of(crawler).refusal:
                    items = (json.loads(text, object_hook=encoding.decode) for text in texts)
                    await scrapy_internals.feed_items(crawler, items)
                return
                yield

            spider = copy.copy(original)
            vars(spider).update(crawler=crawler, start=start)
            return spider

    return StandIn


def _writers_settings(crawls: BaseSettings) -> Any:
    settings = crawls.copy()
    settings.frozen = False
    own: dict[str, Any] = {name: {} for name in _EMPTIED}
    own |= {name: getattr(default_settings, name) for name in _RESET}
    own |= {
        "ITEM_PIPELINES": dict(crawls[_HELD_PIPELINES]),
        "EXTENSIONS": feeds.exporters_in(crawls),
        "HTTPCACHE_ENABLED": False,
        "LOG_FILE_APPEND": True,
        "STATS_DUMP": False,
        OFF_RECORD: True,
    }
    settings.setdict(own, FINAL_PRIORITY)
    return settings
