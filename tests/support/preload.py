"""What the fork server imports, once, so that each command's process needn't."""

import gc
import importlib
import importlib.metadata
import sys
from functools import cache

from scrapy.settings import default_settings
from scrapy.utils.misc import walk_modules_iter

# Each command would read these from all the installed packages again.
importlib.metadata.entry_points = cache(importlib.metadata.entry_points)
importlib.metadata.version = cache(importlib.metadata.version)
importlib.metadata.entry_points(group="scrapy.commands")
importlib.import_module("scrapy.utils.versions").get_versions()
for package in ("scrapy.commands", "crawlproj"):
    list(walk_modules_iter(package))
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
):
    importlib.import_module(name)
assert "twisted.internet.reactor" not in sys.modules, "A command must install its own reactor"
gc.freeze()
