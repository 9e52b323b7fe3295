"""Tells a project's output pipelines from those that clean, and calls either kind."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from scrapy import Spider
from scrapy.settings import BaseSettings
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import load_object

from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import wants_spider
from crawlproj.utils.settings import FINAL_PRIORITY
from crawlproj.utils.text import describe

OUTPUTS = "OUTPUT_PIPELINES"
_OUR_OUTPUTS = re.compile(r"crawlproj\.pipelines\.(\w+\.)?(Csv|Mongo|Mysql)Pipeline")
Method = Callable[..., Awaitable[Any]]


def path_of(pipeline: object) -> str:
    """For a class, or a path as a setting has it."""
    if isinstance(pipeline, type):
        return f"{pipeline.__module__}.{pipeline.__qualname__}"
    return str(pipeline)


def is_ours(cls: type) -> bool:
    """Ours keep the rows of the past apart by themselves. A user's subclass may not."""
    return bool(vars(cls).get("is_built_in"))


def declared_outputs(settings: BaseSettings) -> list[str] | None:
    """The paths in OUTPUT_PIPELINES, or None if the project doesn't have that setting."""
    if settings[OUTPUTS] is None:
        return None
    try:
        return [path_of(each).strip() for each in settings.getlist(OUTPUTS)]
    except TypeError:
        raise SetupError(f"{OUTPUTS} must be a list of paths, not {settings[OUTPUTS]!r}") from None


def output_classes(paths: list[str]) -> tuple[type, ...]:
    """A mistyped one is an error, since the pipeline that was meant would write."""
    classes = []
    for path in paths:
        try:
            classes.append(load_object(path))
        except (ImportError, NameError, ValueError) as error:
            raise SetupError(f"{OUTPUTS}: can't load {path!r}: {describe(error)}") from None
        if not isinstance(classes[-1], type):
            raise SetupError(f"{OUTPUTS}: {path!r} is not a class")
    return tuple(classes)


def listed_pipelines(settings: BaseSettings) -> dict[Any, Any]:
    listed = settings.getdict("ITEM_PIPELINES").items()
    return {pipeline: place for pipeline, place in listed if place is not None}


def set_pipelines(settings: BaseSettings, pipelines: dict[Any, Any]) -> None:
    """In place, so that an add-on can still add its own."""
    settings["ITEM_PIPELINES"].clear()
    settings["ITEM_PIPELINES"].update(pipelines, FINAL_PRIORITY)


def skip_pipelines(settings: BaseSettings, paths: list[str]) -> list[str]:
    """Turn these pipelines off, and return those that were on.

    One that is spelled as in ITEM_PIPELINES is not imported, since a module may write as it loads.
    """
    listed = listed_pipelines(settings)
    named = {p for p in listed if path_of(p) in paths and not _OUR_OUTPUTS.fullmatch(path_of(p))}
    classes = output_classes([path for path in paths if path not in map(path_of, listed)])
    for pipeline in listed.keys() - named if classes else ():
        if (cls := load_object(pipeline)) in classes and not is_ours(cls):
            named.add(pipeline)
    set_pipelines(settings, {p: place for p, place in listed.items() if p not in named})
    return [path_of(pipeline) for pipeline in listed if pipeline in named]


def method_of(pipeline: object, name: str, spider: Spider | None) -> Method | None:
    """It can be awaited, and passes the spider to a pipeline for earlier versions of Scrapy."""
    if not (method := getattr(pipeline, name, None)):
        return None
    more = [spider] if wants_spider(method) else []
    return lambda *item: ensure_awaitable(method(*item, *more))
