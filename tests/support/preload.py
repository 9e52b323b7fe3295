"""What the fork server imports, once, so that each command's process needn't."""

import collections.abc
import gc
import importlib
import importlib.metadata
import inspect
import sys
from functools import cache

from scrapy.commands import ScrapyCommand
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import walk_modules_iter

# Each command would read these from all the installed packages again.
importlib.metadata.entry_points = cache(importlib.metadata.entry_points)
importlib.metadata.version = cache(importlib.metadata.version)
importlib.metadata.entry_points(group="scrapy.commands")
importlib.import_module("scrapy.utils.versions").get_versions()
modules = [*walk_modules_iter("scrapy.commands"), *walk_modules_iter("crawlproj")]
for path in (
    *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    *default_settings.SPIDER_MIDDLEWARES_BASE,
    *default_settings.EXTENSIONS_BASE,
    *default_settings.FEED_EXPORTERS_BASE.values(),
    *default_settings.DOWNLOAD_HANDLERS_BASE.values(),
):
    importlib.import_module(path.rpartition(".")[0])
for name in (
    "scrapy.cmdline",
    "scrapy.squeues",
    "twisted.internet.asyncioreactor",
    "tabulate",
    "time_machine",
    "encodings.charmap",
    "encodings.utf_8_sig",
    "tests.support.forks",
):
    importlib.import_module(name)
# An abstract class asks all its subclasses about a class, once, and then remembers the answer.
for module in (each for each in modules if ".commands" in each.__name__):
    for _, cls in inspect.getmembers(module, inspect.isclass):
        issubclass(cls, ScrapyCommand)
for abstract in map(vars(collections.abc).get, collections.abc.__all__):
    for value in (None, True, 0, 0.0, "", b"", (), [], {}, set(), int, len, gc, BaseSettings()):
        isinstance(value, abstract)
importlib.import_module("crawlproj.utils.suffixes").cookie_site("a.test")  # It reads a long list.
inspect.getsource(walk_modules_iter)  # It compiles a long pattern, as for each crawl's callbacks.
assert "twisted.internet.reactor" not in sys.modules, "A command must install its own reactor"
gc.freeze()
