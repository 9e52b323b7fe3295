"""Finds a project's spiders, even if some of its modules can't be imported."""

import importlib
import inspect
import pkgutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from scrapy import Spider
from scrapy.settings import BaseSettings, Settings, default_settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.spider import iter_spider_classes

from crawlproj.utils.origins import is_stock
from crawlproj.utils.text import describe_bug


class Found(NamedTuple):
    spiders: dict[str, type[Spider]]
    broken: dict[str, str]  # Modules, each with its error.


def has_own_loader(settings: BaseSettings) -> bool:
    return bool(settings["SPIDER_LOADER_CLASS"] != default_settings.SPIDER_LOADER_CLASS)


def find_spiders(settings: BaseSettings) -> Found:
    if has_own_loader(settings):
        loader = get_spider_loader(settings)
        return Found({name: loader.load(name) for name in sorted(loader.list())}, {})
    spiders: dict[str, type[Spider]] = {}
    broken, waiting = {}, settings.getlist("SPIDER_MODULES")
    while waiting:
        try:
            module = importlib.import_module(name := waiting.pop(0))
        except (Exception, SystemExit) as error:
            broken[name] = describe_bug(error)
            continue
        spiders |= {cls.name: cls for cls in iter_spider_classes(module)}
        inner = pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}.")
        waiting += [each.name for each in inner]
    return Found(dict(sorted(spiders.items())), broken)


def settings_of(
    spider: type[Spider], settings: Settings, needed: Collection[str] | None = None
) -> Settings:
    """With the spider's own. A copy takes a while, so it is made only if a needed one is set."""
    own = [name for name in spider.custom_settings or () if needed is None or name in needed]
    is_plain = inspect.getattr_static(spider, "update_settings") is vars(Spider)["update_settings"]
    if own or not is_plain:
        spider.update_settings(settings := settings.copy())
    return settings


def missing_arguments(
    spider: type[Spider], given: Mapping[str, object], *, even_optional: bool = False
) -> list[str]:
    """Those that its constructor requires or, with `even_optional`, leaves at None."""
    defaults = (inspect.Parameter.empty, None) if even_optional else (inspect.Parameter.empty,)
    return [
        name
        for name, parameter in list(inspect.signature(spider.__init__).parameters.items())[1:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and any(parameter.default is each for each in defaults)
        and name not in (*given, "name", "crawler", "settings")
        and (even_optional or not _has_own_factory(spider))
    ]


def _has_own_factory(spider: type[Spider]) -> bool:
    """Its `from_crawler` may supply the arguments."""
    owner = next(cls for cls in spider.__mro__ if "from_crawler" in vars(cls))
    return not is_stock(owner)
