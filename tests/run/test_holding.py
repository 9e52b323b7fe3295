"""With RUN_HOLD_OUTPUT, outputs get the items of good runs alone."""

import pytest

from tests.support.databases import stored_rows
from tests.support.reparsing import reparse
from tests.support.shop import REFRESH

SAVING = """
import os, signal
from scrapy import signals

class Clean:
    def process_item(self, item):
        return item | {"clean": True}

class Save:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        crawler.signals.connect(self.opened, signals.spider_opened)
        return self

    def opened(self, spider):
        assert type(spider).__name__ == "Shop"
        self.file = open(spider.name + ".txt", "w", buffering=1)

    def close_spider(self):
        assert not self.crawler.settings["FAILS_TO_CLOSE"]
        assert self.crawler.stats.get_value("response_received_count")

    def process_item(self, item):
        if item["id"] == "7" and (trouble := self.crawler.settings["TROUBLE"]):
            if trouble == "kill" and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            assert trouble == "kill"
        print(item["id"], item["clean"], file=self.file)
        return item
"""


@pytest.fixture
def held(shop, project):
    project.write("local/saving.py", SAVING)
    with (project.folder / "local/settings.py").open("a") as settings:
        settings.write(
            'ITEM_PIPELINES |= {"local.saving.Save": 2, "local.saving.Clean": 1}\n'
            'OUTPUT_PIPELINES, RUN_HOLD_OUTPUT = ["local.saving.Save"], True\n'
            'FEEDS = {"%(name)s.jsonl": {"format": "jsonlines", "overwrite": True}}\n'
        )

    def lines():
        paths = (project.folder / f"shop.{ending}" for ending in ("txt", "jsonl"))
        return [len(path.read_text().splitlines()) if path.exists() else None for path in paths]

    return lines


def test_a_suspect_run_reaches_no_output_until_it_is_accepted(shop, project, held, mongo):
    url = project.settings["MONGO_URL"] = mongo.url("held")

    def prices():
        stored = stored_rows(url, "shop"), project.lines("shop.jsonl")
        return [sum(row["price"] for row in rows) for rows in stored]

    assert "Output: shop in MongoDB" in shop.crawl().err and held() == [40, 40]
    shop.prices = dict.fromkeys(range(8), 11)
    assert "got nothing, as run 2 is suspect" in shop.crawl(code=1, **REFRESH).err
    assert (held(), prices()) == ([40, 40], [400, 400])
    shop.crawl("--accept")
    assert (held(), prices()) == ([8, 8], [408, 88])


def test_a_key_in_lxmls_kind_of_text_has_the_same_id_held_or_not(shop, project, mongo):
    url = project.settings["MONGO_URL"] = mongo.url("held_text")
    shop.spider(more="""'id': response.selector.root.xpath("//p/text()")[0]""")
    shop.prices = {1: 11, 2: 12}
    shop.crawl()
    shop.crawl(RUN_HOLD_OUTPUT=True)
    assert sorted(row["id"] for row in stored_rows(url, "shop")) == ["11", "12"]


def test_items_wait_across_a_pause(shop, held):
    # Scrapy 2.16 delays each callback, and could download all the pages meanwhile.
    shop.crawl(JOBDIR="job", CLOSESPIDER_ITEMCOUNT=3, DOWNLOAD_DELAY=0.03)
    assert held() == [None, None]
    shop.crawl(JOBDIR="job")
    assert held() == [40, 40]


def test_one_worker_delivers_for_all(shop, held, redis):
    shop.crawl("--workers", 2, REDIS_URL=redis.url())
    assert held() == [40, 40]


def test_a_kill_during_the_delivery_is_reported_with_a_way_out(shop, project, held):
    assert project.run("crawl", "shop", start_url=shop.site.url, TROUBLE="kill").code == -9
    assert "good, not delivered" in project.run("runs").out and len(shop.ids()) == 40
    reparse(project, "shop", "--as-of", 1, "--restore")
    assert held() == [40, 40]
    assert "The delivery of run 1 did not end" in shop.crawl().err
    assert "did not end" not in shop.crawl().err


def test_a_worker_that_is_killed_as_it_delivers_fails_the_crawl(shop, held, redis):
    result = shop.crawl("--workers", 2, code=1, REDIS_URL=redis.url(), TROUBLE="kill")
    assert "Error: The delivery of run 1 did not end" in result.err


def test_an_output_that_fails_or_is_away_fails_the_crawl(shop, held):
    assert "An output failed on 1 item" in shop.crawl(code=1, TROUBLE="error").err
    assert "MONGO_URL" in shop.crawl(code=1, MONGO_URL="mongodb://127.0.0.1:1/away").err
    assert [run["delivery"] for run in shop.runs()] == ["failed"] * 2 and len(shop.ids()) == 40


@pytest.mark.parametrize("holds", [True, False])
def test_a_pipeline_that_fails_as_it_closes_fails_the_crawl(shop, project, held, holds):
    settings = {"FAILS_TO_CLOSE": 1, "RUN_HOLD_OUTPUT": holds}
    result = project.run("crawl", "shop", start_url=shop.site.url, **settings)
    assert result.code == 1 and "A pipeline failed as it closed: AssertionError" in result.err
    assert result.stats.get("run/delivery") == ("failed" if holds else None)


def test_an_item_that_cannot_wait_is_lost_aloud(shop, held):
    shop.spider(more='"odd": object()')
    assert "RUN_HOLD_OUTPUT: the item['odd'] holds a object" in shop.crawl(code=1).err
    assert held() == [None, None]
