import random

import pytest

from crawlproj.reparse.spreadsheet import readings
from tests.support.databases import stored_rows
from tests.support.reparsing import edit_parser, reparse
from tests.support.shop import Shop
from tests.support.site import country, country_routes


def test_diff_shows_what_an_edit_did_and_writes_nothing(project, site, new_url):
    site.routes = country_routes(4) | {"/view/3": country("C3", phone="+1")}
    edit_parser(project)
    assert (
        "No CSV to compare with"
        in reparse(project, "edited", "--diff", start_url=site.url, code=1).err
    )
    project.crawl("edited", site)
    assert "0 rows added, 0 gone, 0 changed" in reparse(project, "edited", "--diff").out
    edit_parser(
        project, "item.iso = item.iso.replace('C0', 'NEW')", "item.population += item.iso == 'C1'"
    )
    rows, url = project.rows("edited.csv"), new_url("mongodb")
    assert reparse(project, "edited", "--diff", MONGO_URL=url).out.splitlines()[1:] == [
        *("added: 1 row", "  NEW", "gone: 1 row", "  C0"),
        *("population changed: 1 row", "  C1: '1000' -> '1001'"),
    ]
    change = {"key": "C1", "field": "population", "old": "1000", "new": "1001"}
    expected = {"added": ["NEW"], "gone": ["C0"], "changed": [change]}
    assert reparse(project, "edited", "--diff", "--json").json == expected
    assert reparse(project, "edited", "--diff", "--json", "--url", "/2").json["gone"] == []
    assert (project.rows("edited.csv"), project.outputs()) == (rows, ["edited.csv"])
    assert stored_rows(url, "edited") == []


@pytest.fixture
def lamps(foreign, site):
    site.routes["/"] = "page"
    foreign.spiders(f"""
        class Lamps(scrapy.Spider):
            name, start_urls = "lamps", ["{site.url}/"]

            def parse(self, response):
                yield {{"code": 1001, "unit_price": 28748, "tags": ["a", "b"], "new": True}}
                yield {{"code": 2, "unit_price": 1.5, "tags": [], "new": False}}
    """)
    foreign.crawl("lamps", None, "-O", "feed.csv", "-O", "feed.jsonl", "-O", "feed.json")
    return foreign


def test_feeds_and_sheets_that_say_the_same(lamps):
    sheets = {
        "a.csv": "Lamps,,\n\nCode, Unit Price,TAGS,new,Notes\n"
        '"1,001",28748.0,a|b,TRUE,hi\n,,\n2,1.50,,FALSE',
        "b.csv": "sep=;\r\ncode;unit_price;tags;new\r\n1001;28.748;a,b;true\r\n2;1,5;;false\r\n",
    }
    for name, text in sheets.items():
        lamps.write(name, text)
    for name in ("feed.csv", "feed.jsonl", "feed.json", *sheets):
        result = reparse(lamps, "lamps", "--against", name, "--key", "code", "--exit-code")
        assert "0 rows added, 0 gone, 0 changed" in result.out
        assert ("left out: Notes" in result.err) == (name == "a.csv")
    reparse(lamps, "lamps", "--against", "feed.jsonl", "--exit-code")


def test_real_differences_show_and_set_the_exit_code(lamps):
    lamps.write(
        "a.csv", 'code,unit_price,tags,new\n1001,"28,749",a|b,True\n2,1.5,,False\n2,3,,False'
    )
    assert reparse(lamps, "lamps", "--against", "a.csv", "--key", "code", "--json").json == {
        "added": [],
        "gone": ["2"],
        "changed": [{"key": "1001", "field": "unit_price", "old": "28,749", "new": "28748"}],
    }
    feed = lamps.folder / "feed.jsonl"
    feed.write_text(feed.read_text().replace("28748", '"28748"'))
    result = reparse(lamps, "lamps", "--against", feed, "--key", "code", "--exit-code", code=1)
    assert """1001: '"28748"' -> '28748'""" in result.out


def test_files_and_keys_that_cannot_be_used_are_named(lamps):
    (lamps.folder / "wide.csv").write_text("code\n1", encoding="utf-16")
    for name, text, key, cause in (
        ("wide.csv", None, "code", "not a CSV in UTF-8"),
        ("a.csv", "one,two\n1,2", "code", "names a field"),
        ("a.csv", "tags\na", "code", "no column 'code'"),
        ("a.csv", "code\n1,2", "code", "line 2: too many cells"),
        ("a.jsonl", '{"code": 1}\n\n{"code', "code", "row 3 is not a JSON object"),
        ("feed.csv", None, "kode", "no field 'kode'"),
    ):
        if text:
            lamps.write(name, text)
        assert cause in reparse(lamps, "lamps", "--against", name, "--key", key, code=1).err


def test_with_no_csv_the_record_of_runs_is_compared_with(foreign, site):
    foreign.settings["ADDONS"] = {"crawlproj.cache.Addon": 0, "crawlproj.run.Addon": 1}
    shop = Shop(foreign, site, 2)
    shop.crawl()
    assert "Against run 1: 0 rows added, 0 gone, 0" in reparse(foreign, "shop", "--diff").out
    shop.spider(more='"new": 1')
    assert "new changed: 2 rows" in reparse(foreign, "shop", "--exit-code", code=1).out


def test_a_number_reads_the_same_however_it_is_written():
    chance = random.Random(1)
    for _ in range(500):
        number = round(chance.uniform(-1, 1) * 10 ** chance.randrange(10), chance.randrange(3))
        [plain] = readings(repr(number))
        for text in (f"{number:,.2f}", f"{number:.4f}", f" {number:.12E}"):
            assert readings(text) == [plain]
            assert readings(text.translate({44: ".", 46: ","}), decimal_comma=True)[0] == plain
        assert plain not in readings(f"{number + 0.01:,.2f}")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("2026-03-01", text)
        for text in ("1 Mar 2026", "01-Mar-26", "3/1/2026", "01.03.2026", "46082")
    ]
    + [("1.5", "$1.50"), ("Café lamp", "Cafe\u0301\xa0lamp")],
)
def test_other_spellings_of_a_spreadsheet(ours, theirs):
    assert readings(ours)[0] in readings(theirs) and readings(ours)[0] not in readings("2 Mar 2026")


def test_rows_with_blank_keys_are_matched_by_content(project):
    source = """
        class Blank(scrapy.Spider):
            name, item_key, start_urls = "blank", "sku", ["data:,"]

            def parse(self, response):
                return [{"sku": sku, "n": n} for sku, n in [(" ", 0), (" ", 1), ("a", 2)][::%d]]
    """
    project.spiders(source % 1)
    project.crawl("blank")
    project.spiders(source % -1)
    assert "0 rows added, 0 gone, 0 changed" in reparse(project, "blank", "--exit-code").out
