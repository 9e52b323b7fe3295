"""Gives a replay the clock and the depth limit of its run."""

from collections.abc import Mapping

from scrapy.settings import BaseSettings

from crawlproj.cache.exchanges.choice import Choice, choose
from crawlproj.cache.exchanges.log import read_log
from crawlproj.utils import clock
from crawlproj.utils.settings import FINAL_PRIORITY, read_as_of


def find_run(
    settings: BaseSettings, spider: str, arguments: Mapping[str, object] | None
) -> Choice | None:
    """With None for `arguments`, any run will do."""
    recordings = read_log(settings, lambda log: log.recordings(spider)) or []
    choice = choose(recordings, settings, arguments)
    return choice if choice and (choice.fits or arguments is None) else None


def follow_depth_limit(settings: BaseSettings, choice: Choice | None) -> None:
    """One that the run had from the command line holds again, unless another is set."""
    if choice and choice.newer != "any" and not settings.getpriority("DEPTH_LIMIT"):
        settings.set("DEPTH_LIMIT", choice.recording.first.depth_limit, FINAL_PRIORITY)


def set_clock(settings: BaseSettings, choice: Choice | None) -> None:
    """With no run, it shows the date that was asked for."""
    if choice:
        clock.set_back(choice.recording.first.started)
    elif (as_of := read_as_of(settings)) is not None:
        clock.set_back(as_of)
    elif clock.is_set_back():
        clock.set_back(clock.real_time())
