"""Has the garbage collector run less often, in a process that does nothing but crawl."""

import atexit
import gc
import logging
from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from crawlproj.utils.scrapy_internals import is_run_by_command

logger = logging.getLogger(__name__)

_THRESHOLD = 3000


class Collector:
    """Requests and tasks are short-lived cycles, and each collection would walk all the imports."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not is_run_by_command():
            raise NotConfigured
        gc.freeze()
        # An error that nobody has handled is logged only when it is collected.
        atexit.register(gc.unfreeze)
        if 0 < gc.get_threshold()[0] < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)
            logger.info("The add-on has raised the garbage collector's threshold to %d", _THRESHOLD)
        return cls()
