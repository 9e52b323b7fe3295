import asyncio

from crawlproj.frontier.redis.clock import RedisClock
from crawlproj.frontier.redis.server import Server


def test_only_a_host_with_no_delay_is_spared_a_call_and_not_for_long(redis):
    async def main():
        server = Server(redis.url(), "spider")
        mine, theirs = RedisClock(server), RedisClock(server)
        assert [await mine.take("free", 0) for _ in range(200)] == [0] * 200
        assert redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 100
        theirs.hold("free", 60, 0)
        await theirs.close()
        await asyncio.sleep(0.1)
        assert await mine.take("free", 0) > 30

        theirs.hold("slowed", 0, 60)
        await theirs.close()
        assert await mine.take("slowed", 0) == 0
        assert await mine.take("slowed", 0) > 30
        await server.close()

    redis.client.config_resetstat()
    asyncio.run(main())
