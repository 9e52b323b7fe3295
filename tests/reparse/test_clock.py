"""In a replay the spider reads the time of the run, and outputs read the real time."""

from datetime import UTC, datetime

import pytest

from tests.support.reparsing import items, reparse

SPIDER = """
import datetime, time
LOADED = datetime.date.today()

class Dated(scrapy.Spider):
    name = "dated"

    async def start(self):
        yield scrapy.Request(f"{self.start_url}/{LOADED}/{datetime.date.today()}")

    def parse(self, response):
        self.logger.warning("parsed")
        yield {"text": response.text, "day": time.strftime("%F")}

class Clean:
    def process_item(self, item):
        return item | {"cleaned": str(datetime.date.today())}

class Save:
    def process_item(self, item):
        with open("saved", "w") as file:
            file.write(str(datetime.datetime.now(datetime.UTC).year))
        return item
"""
DAYS = ["2020-02-03", "2021-04-05"]


def row(day):
    return {"text": f"/{day}/{day}", "day": day, "cleaned": day}


@pytest.fixture
def dated(project, site):
    site.default = lambda hit: hit.path
    project.spiders(SPIDER)
    project.settings["ITEM_PIPELINES"] = {"local.spiders.Clean": 1, "local.spiders.Save": 2}
    settings = project.folder / "local/settings.py"
    usual = settings.read_text()
    for day in DAYS:
        settings.write_text(
            f"{usual}import time_machine; time_machine.travel('{day} 12:00').start()"
        )
        assert items(project, "crawl", "dated", start_url=site.url) == [row(day)]
    settings.write_text(usual)
    return project


def test_the_spider_and_its_cleaning_see_the_day_of_each_run(dated, site):
    assert items(dated, "reparse", "dated") == [row(DAYS[1])]
    for when in (["--as-of", 1], ["--as-of", 1, "--jobs", 2], ["--as-of", "2020-12-31"]):
        assert items(dated, "reparse", "dated", *when) == [row(DAYS[0])]
    assert items(dated, "crawl", "dated", "--as-of", 1, start_url=site.url) == [row(DAYS[0])]
    assert [item["cleaned"] for item in items(dated, "reparse", "dated", "--every-run")] == DAYS


def test_as_of_a_date_a_newer_copy_comes_with_its_own_time(dated, site):
    settings = dated.folder / "local/settings.py"
    usual = settings.read_text()
    settings.write_text(
        f"{usual}import time_machine; time_machine.travel('2020-06-07 12:00').start()"
    )
    site.default = "newer"
    dated.run("fetch", f"{site.url}/{DAYS[0]}/{DAYS[0]}", HTTPCACHE_REFRESH=True)
    settings.write_text(usual)
    [item] = items(dated, "reparse", "dated", "--as-of", "2020-12-31")
    assert (item["text"], item["day"]) == ("newer", "2020-06-07")


@pytest.mark.parametrize("declared", [{}, {"OUTPUT_PIPELINES": "local.spiders.Save"}])
def test_outputs_and_the_log_keep_the_real_time(dated, declared):
    result = reparse(dated, "dated", "-O", "rows-%(time)s.jsonl", **declared)
    [feed] = dated.folder.glob("rows-*")
    [logged] = [line for line in result.err.splitlines() if line.endswith("parsed")]
    years = map(int, [feed.name[5:9], logged[:4], (dated.folder / "saved").read_text()])
    assert min(years) >= datetime.now(UTC).year - 1 > 2021
