"""Gives a replay the clock, the depth limit and the volatile arguments of its run."""

from collections.abc import Mapping

from scrapy.settings import BaseSettings

from crawlproj.cache.exchanges.choice import Choice, choose
from crawlproj.cache.exchanges.log import read_log
from crawlproj.run.record.runs import runs_between
from crawlproj.utils import clock, runs_file
from crawlproj.utils.arguments import is_volatile
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN, without_secrets
from crawlproj.utils.settings import FINAL_PRIORITY, read_as_of, run_number


def find_run(
    settings: BaseSettings, spider: str, arguments: Mapping[str, object] | None
) -> Choice | None:
    """With None for `arguments`, any run will do."""
    recordings = read_log(settings, lambda log: log.recordings(spider)) or []
    choice = choose(recordings, settings, arguments)
    return choice if choice and (choice.fits or arguments is None) else None


def volatile_arguments(
    settings: BaseSettings, spider: str, given: Mapping[str, str]
) -> dict[str, str]:
    """Those of the last run, by the time that is asked for, which had the given arguments."""
    if (until := read_as_of(settings)) is None:
        return {}
    number = run_number(settings["HTTPCACHE_AS_OF"])
    with runs_file.reading(settings) as db:
        try:
            [run] = runs_between(db, spider, without_secrets(given), until=until, number=number)
        except SetupError:
            return {}
    known = ((name, value) for name, value in run.arguments.items() if HIDDEN not in value)
    return {name: value for name, value in known if is_volatile(name, run.volatile_arguments)}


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
