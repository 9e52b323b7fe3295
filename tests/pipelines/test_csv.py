import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.pipelines.cells import cell, unguarded
from tests.support import conditions
from tests.support.fuzz import seeded
from tests.support.project import wait_until
from tests.support.site import Reply, codes, country_routes


def test_any_item_kind_one_row_for_each_key_and_late_fields(project, emit):
    emit(
        "[{'id': 1, 'a': ''}, Data(2, ['x', 'y']), Attrs(3, {'k': Data(0)}), Classic(id=4),"
        " {'id': 1, 'a': 'new'}, {'a': 'keyless'}, {'a': 'keyless'},"
        " *({'id': n} for n in range(1000, 2200)), {'id': 5, 'late': 0}]"
    )
    project.crawl("things")
    rows = project.rows("things.csv")
    assert list(rows[0]) == ["id", "a", "data", "attrs", "unset", "late"]
    assert [{k: v for k, v in row.items() if v} for row in rows if len(row["id"]) < 4] == [
        {"a": "keyless"},
        {"a": "keyless"},
        {"id": "1", "a": "new"},
        {"id": "2", "data": "x|y"},
        {"id": "3", "attrs": '{"k": {"id": 0, "data": null}}'},
        {"id": "4"},
        {"id": "5", "late": "0"},
    ]
    assert len(rows) == 1207


@pytest.mark.parametrize(
    ("excel", "expected"),
    [
        (True, '\ufeffid,\'=name,list,text\r\n-1,\'+1-684,\'@a|=b,"é,""\n"\r\n'),
        (False, 'id,=name,list,text\r\n-1,+1-684,@a|=b,"é,""\n"\r\n'),
    ],
)
def test_excel_mode(project, emit, excel, expected):
    emit(
        """[{'id': -1, '=name': '+1-684', 'list': ['@a', '=b'], 'text': 'é,"\\\\n'}]""".replace(
            "\\\\", "\\"
        )
    )
    project.crawl("things", CSV_EXCEL=excel)
    assert (project.folder / "output/things.csv").read_bytes() == expected.encode()


@seeded
@given(st.text(" \t\r\n=+-@＝a1"))
def test_no_text_reaches_a_spreadsheet_as_a_formula(text):
    guarded = cell(text, excel=True)
    assert not guarded.lstrip().startswith(tuple("=+-@＝"))
    assert unguarded(guarded) == text == cell(text, excel=False)


def test_odd_text_is_kept(project, emit):
    emit(r"[{'id': 'a\ud800', 'bytes': b'\xff', 'nul': 'a\0b'}]")
    project.crawl("things")
    assert project.rows("things.csv") == [{"id": r"a\ud800", "bytes": r"\xff", "nul": "a\0b"}]


@pytest.fixture
def earlier(project):
    return project.write("output/countries.csv", "earlier")


def test_lost_pages_leave_the_earlier_file_until_a_whole_crawl(project, site, earlier):
    site.routes = country_routes(3)
    good, site.routes["/view/2"] = site.routes["/view/2"], Reply("", 500)
    for offline in (False, True):
        result = project.crawl("countries", site, code=1, HTTPCACHE_IGNORE_MISSING=offline)
        assert "countries.partial.csv (2 rows), since pages were lost" in result.err
        assert (earlier.read_text(), project.column(name="countries.partial.csv")) == (
            "earlier",
            codes(2),
        )
    site.routes["/view/2"] = good
    project.crawl("countries", site)
    assert (project.outputs(), project.column()) == (["countries.csv"], codes(3))


def test_finding_nothing_leaves_the_earlier_file(project, site, earlier):
    site.routes = country_routes(0)
    assert "countries.csv is unchanged" in project.crawl("countries", site, code=1).err
    assert earlier.read_text() == "earlier"


def test_an_interrupted_crawl_resumes_with_the_rows_of_all_its_parts(project, site, earlier):
    site.routes = country_routes(60, delay=0.02)
    project.settings |= {"JOBDIR": "job", "HTTPCACHE_ENABLED": False, "DOWNLOAD_DELAY": 0.03}
    for pages in (10, 25):
        run = project.start("crawl", "countries", start_url=site.url)
        wait_until(lambda pages=pages: len(site.log) > pages)
        run.signal(signal.SIGINT)
        assert (run.wait().code, earlier.read_text()) == (1, "earlier")
        assert len(project.rows("countries.partial.csv")) == len(site.paths()) - 1 < 60
    project.crawl("countries", site)
    assert (project.column(), len(site.paths())) == (codes(60), 61)


def test_rows_are_kept_if_the_file_cannot_be_replaced(project, site):
    site.routes = country_routes(2)
    project.write("output/countries.csv/in-the-way", "")
    result = project.crawl("countries", site, code=1)
    [kept] = set(project.outputs()) - {"countries.csv"}
    assert kept in result.err and "Can't replace" in result.err
    assert project.column(name=kept) == codes(2)


@pytest.mark.parametrize("rows", [5, 200])
def test_a_full_disk_leaves_the_earlier_file(project, emit, rows):
    earlier = project.write("output/things.csv", "earlier")
    emit(f"({{'id': n, 'text': 'x' * 100_000}} for n in range({rows}))")
    result = project.crawl("things", code=1, prepare=conditions.file_size(200_000))
    assert "Error: Can't " in result.err
    assert (earlier.read_text(), project.outputs()) == ("earlier", ["things.csv"])


def test_a_fields_serializer_applies(project):
    project.spiders("""
        class Priced(scrapy.Item):
            id, price = scrapy.Field(), scrapy.Field(serializer=lambda cents: f"{cents / 100:.2f}")

        class Things(scrapy.Spider):
            name, item_key, start_urls = "things", "id", ["data:,"]

            def parse(self, response):
                return [Priced(id=1, price=1250), Priced(id=2)]
    """)
    project.crawl("things")
    assert project.column("price", "things.csv") == ["12.50", ""]
    assert "0 changed" in project.run("reparse", "things", "--diff").out


def test_rows_whose_key_is_blank_in_any_way_all_stay(project, emit):
    emit("[{'id': blank, 'n': n} for blank in ([], ' ', {}, float('nan')) for n in (1, 2)]")
    project.crawl("things")
    assert project.column("n", "things.csv") == ["1", "2"] * 4
