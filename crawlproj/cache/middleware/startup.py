"""Checks the store before a crawl starts."""

import logging
from contextlib import closing, suppress
from pathlib import Path

from scrapy.settings import BaseSettings
from scrapy.utils.asyncio import is_asyncio_available

from crawlproj.cache import config
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cache.stores import make_store
from crawlproj.cache.stores.base import Store
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError

logger = logging.getLogger(__name__)


def checked_store(settings: BaseSettings) -> tuple[Store, bool]:
    """The configured store, not yet open, and whether it is empty.

    This blocks, once, because Scrapy lets only a constructor fail a crawl: it logs an error in
    `spider_opened`, carries on and exits with 0.
    """
    if not is_asyncio_available():
        raise SetupError("The cache needs Scrapy's default, the asyncio reactor (TWISTED_REACTOR)")
    url = config.cache_url(settings)
    with closing(LoopThread()) as thread:
        try:
            empty = thread.run(_is_empty(make_store(url)))
        except CacheDamaged:
            empty = False  # `FailSafeCache` reports it, and the crawl goes on.
        except CacheError as error:
            raise SetupError(str(error)) from None
    if empty and (folder := _scrapy_cache(settings)):
        logger.warning(
            "Scrapy's own cache is in %s. To use its pages instead of downloading them again, "
            'run: scrapy cache import "%s"',
            folder,
            folder,
        )
    return make_store(url), empty


async def _is_empty(store: Store) -> bool:
    async with store:
        return await anext(store.scan(), None) is None


def _scrapy_cache(settings: BaseSettings) -> Path | None:
    with suppress(OSError, SetupError):
        folder = config.cache_dir(settings)
        if any(folder.glob("*/??/*/response_body")):
            return folder
    return None
