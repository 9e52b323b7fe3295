"""Reads settings, and names the one that is wrong."""

import math
import os
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from scrapy import Spider
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings
from scrapy.spiderloader import SpiderLoaderProtocol, get_spider_loader
from scrapy.utils.misc import load_object

from crawlproj.utils.errors import SetupError
from crawlproj.utils.runs_file import RunName, end_of_run, identify_run
from crawlproj.utils.times import parse_age, parse_moment

# For a value that is derived from the user's. At their own priority it would be overwritten, since
# Scrapy applies the process's settings to a crawler once more as it starts.
FINAL_PRIORITY = SETTINGS_PRIORITIES["cmdline"] + 1
HAS_SUMMARY = "_HAS_SUMMARY"  # The run add-on is there to name what was lost.
GIVEN = "_SPIDER_ARGUMENTS"  # Our commands pass on what `-a` gave.
ANY_SECRETS = "_ANY_SECRETS"  # A replay's requests may have other secrets than the run's had.
CHOSEN_ENTRY = "_CHOSEN_ENTRY"  # The copy that answers the first request of a tool.
HOST_CLOCK = "_HOST_CLOCK"  # The file through which the spiders of `--all` take turns.
IS_REPARSE = "_IS_REPARSE"
NAMED_RUN = "_NAMED_RUN"  # Keeps a run's id, once its number has been replaced by its time.
RECORDED_OUTPUTS = "_RECORDED_OUTPUTS"  # The pipelines that have changed no item in any run.
RESTORE = "_RESTORE"  # The rows as of a date go to today's outputs.


def server_url(settings: BaseSettings, name: str) -> str:
    """A `*_URL` setting: `-s` wins over the environment, which wins over settings.py."""
    from_environment = os.environ.get(f"CRAWLPROJ_{name}")
    if from_environment and (settings.getpriority(name) or 0) < SETTINGS_PRIORITIES["cmdline"]:
        return from_environment.strip()
    return str(settings.get(name) or "").strip()


def read_number(settings: BaseSettings, name: str, default: float = 0) -> float:
    value = settings.get(name)
    read = in_seconds if name.endswith("_SECS") else non_negative
    return default if value is None else read(value, name)


def in_seconds(value: Any, name: str) -> float:
    """A number, or an age such as `20h`."""
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        try:
            return parse_age(value)
        except ValueError:
            raise SetupError(
                f"{name} must be a number of seconds or an age such as 20h or 7d, not {value!r}"
            ) from None
    return non_negative(value, name)


def run_number(when: object) -> int | None:
    return int(str(when)) if re.fullmatch(r"[0-9]{1,7}", str(when).strip()) else None


def read_when(settings: BaseSettings, value: object, name: str) -> float:
    """The moment that a date, a time, an age or a run's number stands for."""
    if isinstance(value, datetime):
        return value.timestamp()
    try:
        if (number := run_number(value)) is not None:
            return end_of_run(settings, number)
        return parse_moment(str(value))
    except ValueError as error:
        raise SetupError(f"{name}: {error}") from None


def read_as_of(settings: BaseSettings) -> float | None:
    name = "HTTPCACHE_AS_OF"
    if run := _numbered_run(settings):
        return run.time
    return None if settings[name] is None else read_when(settings, settings[name], name)


def named_run(settings: BaseSettings) -> str | None:
    """The id of the run that HTTPCACHE_AS_OF names by its number, if it does."""
    run = _numbered_run(settings)
    return run.id if run else settings.get(NAMED_RUN)


def _numbered_run(settings: BaseSettings) -> RunName | None:
    number = run_number(settings["HTTPCACHE_AS_OF"])
    return None if number is None else identify_run(settings, number)


def read_output_date(settings: BaseSettings) -> float | None:
    """The date that keeps a run's rows apart from today's, if it has one."""
    return None if settings[RESTORE] else read_as_of(settings)


def non_negative(value: Any, name: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not 0 <= result < math.inf:
        raise SetupError(f"{name} must be a number, 0 or more, not {value!r}")
    return result


def has_named_feeds(settings: BaseSettings) -> bool:
    """Whether the feeds are those of `-o` or `-O`, and not the project's."""
    return (settings.getpriority("FEEDS") or 0) >= SETTINGS_PRIORITIES["cmdline"]


def read_flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    try:
        return settings.getbool(name, default)
    except ValueError:
        raise SetupError(f"{name} must be True or False, not {settings[name]!r}") from None


def read_pattern(source: str, name: str) -> re.Pattern[str]:
    try:
        return re.compile(source)
    except (re.error, TypeError) as error:
        raise SetupError(f"{name}: {source!r} is not a regular expression: {error}") from None


def replace_middleware(settings: BaseSettings, stock: type, ours: type) -> bool:
    return replace_component(settings, "DOWNLOADER_MIDDLEWARES", stock, ours)


def replace_component(settings: BaseSettings, name: str, stock: type, ours: type) -> bool:
    """Put `ours` in the place of one of Scrapy's. Return False if that one is off."""
    for path, position in settings.get_component_priority_dict_with_base(name).items():
        if position is not None and load_object(path) is stock:
            settings.set_in_component_priority_dict(name, stock, None)
            settings.setdefault_in_component_priority_dict(name, ours, position)
            return True
    return False


def load_spider(loader: SpiderLoaderProtocol, name: str) -> type[Spider]:
    if name not in (known := loader.list()):
        raise SetupError(f"There is no spider {name!r}. Choose from: {', '.join(sorted(known))}")
    return loader.load(name)


def read_names(settings: BaseSettings, name: str, default: Sequence[str] = ()) -> list[str]:
    """A list, or one string with commas, as `-s` gives it."""
    try:
        names = list(default) if settings[name] is None else settings.getlist(name)
        return [each.strip() for each in names if each.strip()]
    except (TypeError, AttributeError):
        raise SetupError(f"{name} must be a list of names, not {settings[name]!r}") from None


def add_components(settings: BaseSettings, name: str, components: dict[str, int]) -> None:
    for path, position in components.items():
        settings.setdefault_in_component_priority_dict(name, load_object(path), position)


def has_addon(settings: BaseSettings, path: str) -> bool:
    listed = settings.getdict("ADDONS").items()
    wanted = load_object(path)
    return any(place is not None and issubclass(load_object(a), wanted) for a, place in listed)


def with_tolerant_loader(settings: Settings) -> Settings:
    """A copy with which a module that can't be imported hides no other's spiders."""
    tolerant = settings.copy()
    tolerant.set("SPIDER_LOADER_WARN_ONLY", True, "cmdline")
    return tolerant


def with_own_settings(settings: Settings, spider: str | None) -> Settings:
    """A spider may have an OUTPUT_DIR of its own. One that has been deleted still has its runs."""
    if spider and spider in (loader := get_spider_loader(settings)).list():
        settings = settings.copy()
        loader.load(spider).update_settings(settings)
    return settings


def ignored_parameters(settings: BaseSettings) -> frozenset[str]:
    """In lower case."""
    return frozenset(name.lower() for name in read_names(settings, "HTTPCACHE_IGNORED_PARAMETERS"))
