"""Chooses the pipelines that a dry run skips, and keeps the rest from writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object

from crawlproj.cache.exchanges.log import read_log
from crawlproj.pipelines import CsvPipeline, MongoPipeline, MysqlPipeline
from crawlproj.reparse.barrier import Barrier, disarm_open_handles
from crawlproj.run.outcome import abort, outcome_of
from crawlproj.utils import pipelines
from crawlproj.utils.errors import SetupError
from crawlproj.utils.pipelines import OUTPUTS, is_ours, method_of, path_of
from crawlproj.utils.settings import FINAL_PRIORITY, RECORDED_OUTPUTS

_SKIPPED = "_SKIPPED_PIPELINES"
OUR_OUTPUTS = (CsvPipeline, MongoPipeline, MysqlPipeline)


def recorded_outputs(settings: BaseSettings, spider: str) -> list[str]:
    """The pipelines that took items in the spider's runs, and never changed or dropped one."""
    changed: dict[str, bool] = {}
    for recording in read_log(settings, lambda log: log.recordings(spider)) or ():
        for part in recording.parts:
            changed |= {path: changed.get(path) or now for path, now in part.pipelines.items()}
    return [path for path, has_changed in changed.items() if not has_changed]


def spare_stored_files(settings: BaseSettings, scratch: str) -> None:
    """A files pipeline would put the files of then over today's."""
    stores = [name for name in ("FILES_STORE", "IMAGES_STORE") if settings[name]]
    settings.setdict(dict.fromkeys(stores, scratch), FINAL_PRIORITY)


class GuardAddon:
    """A dry run's first add-on, since others import every pipeline, which may write as it loads."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        _spare_outputs(self._crawler)


def _spare_outputs(crawler: Crawler) -> None:
    """Call it again once the add-ons have added their pipelines."""
    settings = crawler.settings
    if (declared := pipelines.declared_outputs(settings)) is not None:
        pipelines.skip_pipelines(settings, declared)
        return
    outputs, kept = settings.getlist(RECORDED_OUTPUTS), {}
    skipped = settings.setdefault(_SKIPPED, [])
    for listed, place in pipelines.listed_pipelines(settings).items():
        cls = None if path_of(listed) in outputs else _imported(crawler, listed)
        if cls and (is_ours(cls) or issubclass(cls, _Guarded)):
            kept[cls] = place
        elif not cls or path_of(cls) in outputs or not hasattr(cls, "process_item"):
            skipped.append(path_of(listed))
        elif hasattr(cls, "media_to_download"):
            kept[cls] = place  # A files pipeline is given a temporary folder.
        else:
            kept[type(cls.__name__, (_Guarded,), {"cls": cls, "path": path_of(listed)})] = place
    pipelines.set_pipelines(settings, kept)
    if skipped:
        outcome_of(crawler).note(
            "pipelines",
            "The pipelines that have never changed an item were skipped. To have the others run, "
            f"list those that write in settings.py: {OUTPUTS} = {skipped!r}",
        )


def _imported(crawler: Crawler, listed: Any) -> Any:
    with _refusing(crawler, path_of(listed), Barrier(is_import=True)):
        return load_object(listed)


@contextmanager
def _refusing(crawler: Crawler, path: str, barrier: Barrier) -> Iterator[None]:
    """Raise `SetupError` if the block has tried to write."""
    try:
        with barrier.raised():
            yield
    except Exception:
        if not barrier.attempt:
            raise
    if barrier.attempt:
        outputs = [*crawler.settings.getlist(_SKIPPED), path]
        raise SetupError(
            f"The pipeline {path} tried to {barrier.attempt}, and this run must not write. To have "
            f"it skipped, put this in settings.py: {OUTPUTS} = {outputs!r}. If it also changes "
            "items, first move its writing into a pipeline of its own."
        )


class _Guarded:
    """Runs a pipeline behind a barrier. It is never closed, since that can give no row."""

    cls: ClassVar[type]
    path: ClassVar[str]

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._barrier = crawler, Barrier()
        disarm_open_handles()
        with _refusing(crawler, self.path, self._barrier):
            pipeline: object = build_from_crawler(self.cls, crawler)
        self._open = method_of(pipeline, "open_spider", crawler.spider)
        self._process = method_of(pipeline, "process_item", crawler.spider)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def open_spider(self) -> None:
        with (
            outcome_of(self._crawler).opening(),
            _refusing(self._crawler, self.path, self._barrier),
        ):
            if self._open:
                await self._open()

    async def process_item(self, item: Any) -> Any:
        assert self._process
        if not self._barrier.attempt:
            try:
                with _refusing(self._crawler, self.path, self._barrier):
                    return await self._process(item)
            except SetupError as error:
                abort(self._crawler, str(error))
                outcome_of(self._crawler).narrow(f"{self.path} could not run")
        raise DropItem("its pipeline could not run", log_level="DEBUG")
