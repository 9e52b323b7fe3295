"""Redis as it is run in earnest: with replicas, ACLs and a memory limit."""

import pytest

from tests.support import services
from tests.support.project import wait_until
from tests.support.relay import Relay
from tests.support.site import codes, country_routes


@pytest.fixture
def own_redis(tmp_path):
    from redis import Redis

    made = []

    def make():
        (folder := tmp_path / f"redis{len(made)}").mkdir()
        made.append(server := services.Redis(folder))
        server.start()
        server.client = Redis.from_url(server.url())
        return server

    yield make
    for server in made:
        server.client.close()
        server.stop(kill=True)


def test_a_failover(project, site, redis, own_redis):
    first, second = own_redis(), own_redis()
    first.client.config_set("repl-diskless-sync-delay", 0)
    second.client.replicaof("127.0.0.1", first.port)
    wait_until(lambda: second.client.info("replication")["master_link_status"] == "up")
    site.routes = country_routes(200, delay=0.05)
    with Relay(first.port) as name:
        url = f"redis://127.0.0.1:{name.port}/0"
        run = project.start("crawl", "countries", start_url=site.url, REDIS_URL=url)
        wait_until(lambda: len(site.log) > 30)
        first.client.execute_command("FAILOVER")
        name.target = second.port  # Open connections stay with what is now a replica.
        result = run.wait()
    assert (result.code, project.column()) == (0, codes(200)), result.err
    assert second.client.hget("crawlproj:{countries}:crawl", "state") == b"finished"


def test_a_user_who_may_not_run_info(project, site, redis, own_redis):
    server, site.routes = own_redis(), country_routes(2)
    server.client.execute_command("ACL SETUSER ann on >pw ~* +@all -@dangerous")
    project.crawl("countries", site, REDIS_URL=f"redis://ann:pw@127.0.0.1:{server.port}/0")
    assert project.column() == codes(2)


def test_maxmemory_is_explained_and_raising_it_lets_the_crawl_go_on(
    project, site, redis, own_redis
):
    server, site.routes = own_redis(), country_routes(100, delay=0.05)
    run = project.start("crawl", "countries", start_url=site.url, REDIS_URL=server.url())
    wait_until(lambda: len(site.log) > 10)
    server.client.config_set("maxmemory", 1)
    wait_until(lambda: "CONFIG SET maxmemory" in run.err)
    server.client.config_set("maxmemory", 0)
    assert (run.wait().code, project.column()) == (0, codes(100))


def test_workers_need_no_temporary_folder_and_their_prints_pass(project, site, redis):
    project.spiders("""
        import tempfile
        from crawlproj.spiders import countries

        def full(*arguments, **options):
            raise OSError(28, "No space left on device")

        tempfile.mkstemp = tempfile.mkdtemp = full

        class Loud(countries.CountriesSpider):
            name = "loud"

            def parse_page(self, response):
                print("parsed", end="")
                return super().parse_page(response)
    """)
    site.routes = country_routes(3)
    result = project.crawl("loud", site, "--workers", 2, REDIS_URL=redis.url())
    assert (result.out, "died" in result.err, len(project.rows("loud.csv"))) == (
        "parsed" * 3,
        False,
        3,
    )
