"""A spider's arguments, as they go on record."""

from collections.abc import Mapping

from scrapy import Spider

from crawlproj.utils.settings import GIVEN


def arguments_of(spider: Spider) -> dict[str, object]:
    """Scrapy keeps no list of them, so in a script they are taken from the spider's attributes."""
    for known in (spider.settings[GIVEN], getattr(spider, "arguments", None)):
        if isinstance(known, Mapping):
            return dict(known)
    attributes = vars(spider).items()
    return {n: v for n, v in attributes if isinstance(v, str) and n != "name" and n[0] != "_"}
