import gzip
from uuid import uuid4

import pytest
from openpyxl import Workbook

from crawlproj.cache import SetupError
from crawlproj.spiders.start_urls import read_url_list
from tests.support.site import Reply, links, redirect


def test_it_yields_each_page_of_the_host_once(project, site, other_site):
    site.routes = {
        "/": "<title> Home\n page </title>"
        + links("/a#1", "/a#2", "/gone", "/data", "/out", other_site.url),
        "/a": "<title>=A</title>",
        "/data": Reply(b"\x00<a href=/x>", headers={"Content-Type": "application/octet-stream"}),
        "/out": redirect(other_site.url),
    }
    project.crawl("site", site)
    rows = [
        (r["url"].removeprefix(site.url), r["status"], r["title"]) for r in project.rows("site.csv")
    ]
    assert rows == [
        ("/", "200", "Home page"),
        ("/a", "200", "'=A"),
        ("/data", "200", ""),
        ("/gone", "404", ""),
    ]
    project.crawl("site", site)
    # A temporary redirect that led to no stored page is asked for again.
    assert (site.paths()[5:], other_site.log) == (["/out"], [])


def test_allow_deny_and_limits(project, site):
    site.default = lambda hit: links(*(hit.path.rstrip("/") + end for end in ("/a", "/b", "/c")))
    project.crawl("site", site, allow="/[ab]$", deny="/b/b", DEPTH_LIMIT=2)
    assert sorted(site.paths()) == ["/", "/a", "/a/a", "/a/b", "/b", "/b/a"]
    result = project.crawl("site", site, CLOSESPIDER_PAGECOUNT=20, CONCURRENT_REQUESTS=1)
    assert "closespider_pagecount" in result.err
    assert 19 <= len(project.rows("site.partial.csv")) < 30


def test_a_list_of_urls_may_span_hosts(project, site, other_site):
    site.routes["/1"] = other_site.routes["/2"] = links("/next")
    project.write("urls.txt", f"{site.url}/1\n{other_site.url}/2\n{site.url}/gone\n")
    project.crawl("site", urls="urls.txt", deny=".")
    assert project.column("status", "site.csv") == ["200", "404", "200"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "start_url=URL or -a urls=FILE"),
        ({"start_url": "http://127.0.0.1:9/", "allow": "(unclosed"}, "allow: '(unclosed'"),
        ({"start_url": "http://127.0.0.1:9/", "alow": "x"}, "'alow'"),
        ({"urls": "nowhere.txt"}, "nowhere.txt"),
    ],
)
def test_bad_arguments_are_named(project, arguments, named):
    assert named in project.crawl("site", code=1, **arguments).err


A, B = "http://a.test/x,1;2", "https://b.test/?q=%C3%A9"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\r\n  {A}#top \r\n\r\n# a comment\r\nhttps://b.test/?q=é\r\n{A}\r\n",
        f"{A}\r{B}\r",
        f'URL\n"{A}"\n{B}\n',
        f'name,url,note\nÉ,"{A}",see http://c.test\n,,\nb,{B},\n',
        f'My pages\n\nName;Link\na;"{A}"\nb;{B}\n',
        f"Exported from a.test\nid\tpage\n1\t{A}\n2\t{B}\n",
        f'sep=;\n#;url\n1;"{A}"\n2;{B}\n',
        f"{A}\tfirst\n{B}\tsecond\n",
        f"{A}  # the first\n{B}\t# the second\n",
        f'url;note\n"{A}";"two\nlines"\n{B};5" nail\n',
        f'"{A}",first page\n{B},second page\n',
    ],
)
def test_lists_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "urls").write_bytes(text.encode(encoding))
    assert read_url_list(tmp_path / "urls") == [A, B]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no URL"),
        (b"/page\nhttp://b.test", "line 1: '/page'"),
        (b"name,website\nAcme,a.test\nBeta,none yet", "line 3: 'none yet'"),
        (b"url\nhttp://a.test\n\nnonsense", "line 4: 'nonsense'"),
        (b'url,name\nhttp://a.test,"5 inch\nhttp://b.test,nail', "not closed, perhaps before '5 i"),
        (b"http://a.test:port/", "line 1"),
        (b"http://a.test/caf\xe9", "UTF-8"),
        (b"PK\x03\x04\x00", "not text"),
        (b"from,to\nhttp://a.test,http://b.test", "several columns"),
        (b"http://a.test/1,one\nhttp://a.test/2,two", "header"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "urls").write_bytes(data)
    with pytest.raises(SetupError, match=cause):
        read_url_list(tmp_path / "urls")


def test_pages_are_read_in_scrapys_encoding(project, site):
    page = "<title>Москва</title><a href='/meta?q=я'></a>"
    site.routes = {
        "/": Reply(page.encode("cp1251"), headers={"Content-Type": "text/html; charset=cp1251"}),
        "/meta?q=%FF": Reply(
            "<meta charset=gb2312><title>囧途</title>".encode("gbk"),
            headers={"Content-Type": "text/html"},
        ),
    }
    project.crawl("site", site)
    assert project.column("title", "site.csv") == ["Москва", "囧途"]


@pytest.mark.parametrize("coding", ["none", "UTF-8", "gzip, binary"])
def test_a_content_encoding_that_is_none_is_passed_over(project, site, coding):
    body = b"<title>Home</title><a href=/a>"
    body = gzip.compress(body) if "gzip" in coding else body
    site.routes = {"/": Reply(body, headers={"Content-Encoding": coding}), "/a": "page"}
    for _ in range(2):
        project.crawl("site", site)
        assert project.column("title", "site.csv") == ["Home", ""]


def test_an_ipv6_address(project, make_site):
    try:
        site = make_site("::1", {"/": links("/a"), "/a": "page"})
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    project.crawl("site", site)
    assert site.paths() == ["/", "/a"]


@pytest.mark.parametrize("link", [";jsessionid={}", "?PHPSESSID={}&a=1", "?a=1&visit={}"])
@pytest.mark.parametrize("way", ["exact", "bloom", "redis"])
def test_a_new_session_id_makes_no_new_link(project, site, redis, link, way):
    site.default = lambda hit: links(*(f"/{n}" + link.format(uuid4().hex) for n in range(3)))
    project.settings |= {
        "REDIS_URL": redis.url() * (way == "redis"),
        "BLOOM_ENABLED": way == "bloom",
    }
    project.crawl("site", site, HTTPCACHE_IGNORED_PARAMETERS="visit", CLOSESPIDER_PAGECOUNT=30)
    assert len(site.paths()) == 4 and all(len(path) > 32 for path in site.paths()[1:])


@pytest.mark.parametrize(("link", "sign"), [("a/b/", "repeats itself"), ("/?t={}", "a new t")])
def test_a_likely_trap_is_named_once(project, site, link, sign):
    site.default = lambda hit: links(link.format(uuid4().hex))
    said = project.crawl("site", site, CLOSESPIDER_PAGECOUNT=40).err
    assert sign in said and "1 warning" in said


def test_a_page_that_reloads_itself_and_short_session_ids_are_pages(project, site):
    reload = '<meta http-equiv="refresh" content="60; url=/">'
    site.default, site.routes["/"] = "page", reload + links("/t?session_id=1", "/t?session_id=2")
    project.crawl("site", site)
    assert len(project.rows("site.csv")) == 3


@pytest.mark.parametrize(
    "text",
    [
        "shop.example:8080\nb.test/x",
        "name,website\nBooking.com,shop.example:8080\n#1 Beta Inc.,b.test/x",
        "Our shops\nDomain;City\nshop.example:8080;Oslo\nhttp://b.test/x;Bern",
    ],
)
def test_bare_domains(tmp_path, text):
    (tmp_path / "urls").write_text(text)
    assert read_url_list(tmp_path / "urls") == ["http://shop.example:8080/", "http://b.test/x"]


def test_a_workbook(tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Shops"],
        [],
        ["Name", "Website"],
        ["A", "a.test"],
        [7, "Click here"],
        ["C"],
        ["D", '=HYPERLINK("http://d.test/","D")'],
    ):
        sheet.append(row)
    sheet["B5"].hyperlink = "https://b.test/x"
    sheet["XFD1000000"].number_format = "0.00"  # A cell for each place up to it would never fit.
    sheet.merged_cells.add("D10:XFC999999")
    sheet["B8"] = "hidden.test"
    sheet.merged_cells.add("B7:B8")
    book.save(tmp_path / "urls.xlsx")
    assert read_url_list(tmp_path / "urls.xlsx") == [
        "http://a.test/",
        "https://b.test/x",
        "http://d.test/",
    ]
