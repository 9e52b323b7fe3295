"""What the fork server imports, once, so that each command's process needn't."""

import gc
import importlib
import sys

from scrapy.settings import default_settings
from scrapy.utils.misc import walk_modules_iter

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
    "cachetools",
):
    importlib.import_module(name)
assert "twisted.internet.reactor" not in sys.modules, "A command must install its own reactor"
gc.freeze()
