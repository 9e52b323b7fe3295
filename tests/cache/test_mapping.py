import asyncio

import pytest
from scrapy.http import HtmlResponse, Response

from crawlproj.cache import open_cache
from tests.support import stores

URL = "http://a.test/page?b=1&a=2"


def test_it_is_a_mapping_even_inside_a_running_loop(cache_url):
    async def notebook():
        with open_cache(cache_url) as cache:
            cache[URL] = "<title>电影</title>"
            cache["http://a.test/logo"] = b"\x00\x01"
            cache["http://a.test/gone"] = Response("http://a.test/gone", status=404)
            assert cache["http://a.test/page?a=2&b=1"].css("title::text").get() == "电影"
            assert cache["http://a.test/logo"].body == b"\x00\x01"
            assert cache["http://a.test/gone"].status == 404
            del cache["http://a.test/gone"]
            assert (len(cache), sorted(cache)) == (2, ["http://a.test/logo", URL])
            assert [key in cache for key in (URL, "http://a.test/", "nonsense", 5)] == [1, 0, 0, 0]
            with pytest.raises(KeyError):
                del cache["http://a.test/gone"]
            cache.clear()
            assert len(cache) == 0
        with pytest.raises(ValueError, match="closed"):
            cache[URL]

    asyncio.run(notebook())


def test_expired_and_damaged_pages_are_absent(new_url):
    url = new_url("sqlite")
    stores.put(url, stores.entry("http://a.test/old", age=100), stores.entry("http://a.test/new"))
    with open_cache(url, expiration_secs=50) as cache:
        assert list(cache) == ["http://a.test/new"]
        stores.damage(url, "/new")
        assert [cache.get(f"http://a.test/{name}") for name in ("old", "new")] == [None, None]


def test_what_a_crawl_would_not_store_is_refused():
    with open_cache("memory://") as cache:
        with pytest.raises(ValueError, match="503"):
            cache[URL] = HtmlResponse(URL, status=503)
        with pytest.raises(TypeError, match="dict"):
            cache[URL] = {}


def test_it_shares_pages_with_a_crawl(probe, site, cache_url):
    site.default = "crawled"
    with open_cache(cache_url) as cache:
        cache[site.url + "/put"] = "by hand"
        private = {"url": "/private", "headers": {"Authorization": "x"}}
        bodies = probe.bodies("/put", "/get", private, HTTPCACHE_URL=cache_url)
        assert bodies == ["by hand", "crawled", "crawled"]
        assert {url[-3:]: page.text for url, page in cache.items()} == {
            "put": "by hand",
            "get": "crawled",
        }
