from scrapy import Spider

from crawlproj import middlewares
from crawlproj.cache.speed.repeats import RepeatedLinks
from crawlproj.spiders import BaseSpider
from crawlproj.utils.origins import is_our_code, is_stock


def test_a_users_class_inside_the_package_is_not_taken_for_ours(monkeypatch):
    names = {"__name__": middlewares.__name__, "Base": BaseSpider}
    exec("class Theirs(Base):\n def handler(self): pass", names)
    monkeypatch.setattr(middlewares, "Theirs", theirs := names["Theirs"], raising=False)
    assert not any(map(is_stock, (theirs, theirs.handler, object.__new__(theirs))))
    ours = theirs.parse, RepeatedLinks, middlewares.LenientCompressionMiddleware
    assert all(map(is_our_code, ours)) and is_stock(Spider.start) and not is_our_code(Spider)
