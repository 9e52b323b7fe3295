import asyncio
import hashlib

import pytest

from benchmarks.memory import fill_filter
from crawlproj.frontier import bloom
from crawlproj.frontier.dupefilter import GrowingBloom
from crawlproj.frontier.redis.server import Server
from tests.support.filters import pusher
from tests.support.site import codes, country_routes

URLS, RATE = 40_000, 0.01
DIGESTS = [hashlib.blake2b(b"%d" % number, digest_size=18).digest() for number in range(URLS)]


def check_skips(layers, skipped, urls=URLS):
    assert 0 < skipped < urls * RATE
    assert skipped == pytest.approx(bloom.expected_skips(layers, urls - skipped), rel=0.25)


def test_the_local_filter_keeps_its_rate_past_its_capacity_and_through_a_save():
    seen = GrowingBloom(bloom.plan(2000, RATE))
    skipped = sum(not seen.add(digest) for digest in DIGESTS[:9000])
    saved = seen.to_bytes()
    seen = GrowingBloom.from_bytes(saved)
    check_skips(seen.layers, skipped + sum(not seen.add(digest) for digest in DIGESTS[9000:]))
    assert not any(map(seen.add, DIGESTS))
    with pytest.raises(ValueError, match="damaged"):
        GrowingBloom.from_bytes(saved[:-1] + bytes([saved[-1] ^ 1]))


def test_the_filter_in_redis_keeps_its_rate_past_its_capacity(redis):
    urls = URLS // 4
    layers = bloom.plan(urls // 20, RATE)

    async def run():
        server = Server(redis.url(), "test")
        push = await pusher(server, "test", layers)
        check_skips(layers, await push(DIGESTS[:urls]), urls)
        assert await push(DIGESTS[:urls:20]) == urls // 20
        await server.close()

    asyncio.run(run())


def test_the_default_filter_takes_under_5_mb_for_each_million_urls():
    held = bits = 0
    for layer in bloom.plan(1_000_000, 0.00001)[:6]:
        bits += layer.bits  # A layer takes all of its memory with its first URL.
        assert bits / 8 / max(held, 1_000_000) < 5
        held += layer.capacity


def test_no_layer_outgrows_a_redis_string():
    assert max(layer.bits for layer in bloom.plan(10**10, 1e-9)) <= 2**32


@pytest.mark.parametrize("shared", [False, True])
def test_a_crawl_reports_its_estimate(request, project, site, shared):
    site.routes = country_routes(20) | {"/view/0": '<a href="/view/1">'}
    settings = {"REDIS_URL": request.getfixturevalue("redis").url()} if shared else {}
    result = project.crawl("site", site, BLOOM_ENABLED=True, **settings)
    assert "Bloom filter: 21 URLs seen, an estimated 0.00 wrongly skipped" in result.err
    assert sorted(site.paths()) == sorted(site.routes)


def test_a_paused_crawl_loads_its_filter_again(project, site):
    site.routes = country_routes(60)
    project.settings |= {"JOBDIR": "job", "BLOOM_ENABLED": True, "HTTPCACHE_ENABLED": False}
    project.crawl("countries", site, CLOSESPIDER_ITEMCOUNT=5)
    assert "61 URLs seen" in project.crawl("countries", site).err
    assert (project.column(), len(site.paths())) == (codes(60), 61)


def test_the_benchmark_counts_what_a_leaky_filter_skips(redis, capsys):
    layers = bloom.plan(1000, 0.2)
    asyncio.run(fill_filter(redis.url(), "leaky", layers, [3000]))
    *_, skipped, estimated = capsys.readouterr().out.strip("| \n").split(" | ")
    assert int(skipped) > 50
    assert int(skipped) == pytest.approx(float(estimated), rel=0.25)
