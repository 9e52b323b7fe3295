import gzip
import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given

from crawlproj.cache.sitemaps import is_sitemap, latest_moment, read_sitemap
from tests.support.fuzz import chances, damaged, seeded
from tests.support.site import Reply, codes, country_routes, links, redirect, sitemap

OTHER_FORMATS = {
    "text": "\ufeff{0}/view/0\r\n\r\n{0}/view/1\r\n",
    "rss": """<?xml version="1.0"?><rss version="2.0"><channel><link>{0}/view/2</link>
        <item><link>{0}/view/0</link><pubDate>Thu, 02 Jan 2020 03:00:00 +0100</pubDate></item>
        <item><link>{0}/view/1</link></item></channel></rss>""",
    "atom": """<feed xmlns="http://www.w3.org/2005/Atom"><link href="{0}/view/2"/>
        <entry><link rel="edit" href="/view/2"/><link href="{0}/view/0"/>
        <updated>2020-01-02T02:00:00Z</updated></entry>
        <entry><link href="/view/1"/></entry></feed>""",
}


@pytest.fixture
def mapped(site):
    site.routes = country_routes(3)
    del site.routes["/"]
    pages = dict.fromkeys(site.url + path for path in [*site.routes, "/user/login"])
    packed = Reply(
        gzip.compress(sitemap(pages).encode()), headers={"Content-Type": "application/gzip"}
    )
    index = sitemap({f"{site.url}/a.xml.gz": None}, "sitemapindex")
    site.routes |= {"/a.xml.gz": packed, "/index.xml": index}
    return site


@pytest.mark.parametrize("argument", ["start_url", "urls"])
@pytest.mark.parametrize("where", ["/index.xml", "a.xml.gz", "index.xml"])
def test_a_sitemap_is_a_start(project, mapped, argument, where):
    (project.folder / "a.xml.gz").write_bytes(mapped.routes["/a.xml.gz"].body)
    project.write("index.xml", mapped.routes["/index.xml"])
    project.crawl("countries", **{argument: mapped.url * (where[0] == "/") + where})
    assert project.column() == codes(3) and "/user/login" not in mapped.paths()
    assert "3 items, 0 failures" in project.run("reparse", "countries").err


def test_site_takes_just_a_sitemaps_pages(project, mapped):
    mapped.routes |= {"/view/0": redirect("/moved", 301), "/moved": "here"}
    project.crawl("site", f"{mapped.url}/a.xml.gz", deny=".")
    assert len(project.rows("site.csv")) == 5


@pytest.mark.parametrize("flaw", [b"&eacute;", b"\xe9", b"\x0b", b"1 < 2", b"<!-- <url><loc>x -->"])
def test_a_flaw_in_one_entry_changes_no_other(flaw):
    body = b"""<urlset><url><loc>/1</loc><title>%s</title></url>
        <url><loc>/2?a=&apos;&amp;b=2</loc></url><url><lastmod>2020</lastmod></url>
        <url><loc><![CDATA[\n/3?a=1&b=2\n]]></loc></url></urlset>"""
    assert [each.url for each in read_sitemap(body % flaw)] == ["/1", "/2?a='&b=2", "/3?a=1&b=2"]
    with pytest.raises(ValueError, match="hides 1 of its addresses"):
        list(read_sitemap(body % b"<b>bold"))


def test_a_feeds_links_keep_their_ampersands():
    feed = b"<rss><item><link>http://a.test/?a=1&amp;b=2&c=3</link><title>%s</title></item></rss>"
    for title in (b"plain", b"&eacute; \xe9"):
        assert [each.url for each in read_sitemap(feed % title)] == ["http://a.test/?a=1&b=2&c=3"]


def test_one_that_names_another_host_is_read_as_this_ones(project, site):
    site.routes = country_routes(2) | {"/s": sitemap({"http://old.test/view/1": None})}
    assert "names old.test" in project.crawl("countries", f"{site.url}/s").err
    assert project.column() == ["C1"]


def test_one_that_is_cut_short_is_a_failure(project, mapped):
    mapped.routes["/s"] = sitemap(dict.fromkeys(f"{mapped.url}/view/{n}" for n in range(2)))[:-30]
    assert "cut short" in project.crawl("countries", f"{mapped.url}/s", code=1).err


def test_a_bom_a_comment_and_a_bare_ampersand():
    body = b"\xef\xbb\xbf<!-- a -->\n<urlset><url><loc>http://a.test/?a=1&b=2</loc></url></urlset>"
    assert is_sitemap(body) and not is_sitemap(b"<html><urlset>")
    assert [each.url for each in read_sitemap(body)] == ["http://a.test/?a=1&b=2"]


@seeded
@given(chances)
def test_damage_gives_addresses_or_one_kind_of_error(chance):
    own = sitemap({f"http://a.test/{n}": "2020-01-02" for n in range(3)})
    whole = chance.choice([own, *OTHER_FORMATS.values()]).format("http://a.test").encode()
    if is_sitemap(body := damaged(chance.choice([whole, gzip.compress(whole, mtime=0)]), chance)):
        with suppress(ValueError):
            assert all(isinstance(each.url, str) for each in read_sitemap(body))


def test_text_rss_and_atom_are_sitemaps_too(project, mapped):
    for name, text in OTHER_FORMATS.items():
        body = text.format(mapped.url).encode()
        first = next(read_sitemap(body)).lastmod
        assert first == (
            0 if name == "text" else datetime.fromisoformat("2020-01-02T02Z").timestamp()
        )
        mapped.routes[f"/{name}"] = Reply(gzip.compress(body) if name == "text" else body)
        project.crawl("countries", f"{mapped.url}/{name}")
        assert project.column() == codes(2)


def test_sitemaps_as_programs_leave_them():
    urls = ["http://a.test/view/0", "http://a.test/view/1"]
    xml, footer = sitemap(dict.fromkeys(urls)), f"<!-- {'x' * 5000} -->"
    declared = '<?xml version="1.0" encoding="UTF-16"?>' + xml[xml.index("<urlset") :]
    languages = "".join(f'<link rel="alternate" href="{url}"/>' for url in urls)
    for body in (
        declared.encode("utf-16"),
        "\r\n".join(urls).encode("utf-16"),
        "\n".join(["# Generated", "", *urls]).encode(),
        (xml + footer).encode(),
        (OTHER_FORMATS["rss"].format("http://a.test") + footer).encode(),
        f'<feed xmlns="http://www.w3.org/2005/Atom"><entry>{languages}</entry></feed>'.encode(),
    ):
        assert is_sitemap(body) and [each.url for each in read_sitemap(body)] == urls, body
    assert is_sitemap(b"http://a.test/a b\nhttp://a.test/c")
    for text in ("http://a.test/ is ours.", "# A\nhttp://a.test/\nSee", "#EXTM3U\nhttp://a.test/a"):
        assert not is_sitemap(text.encode())


def test_a_sitemap_that_gives_nothing_is_named(project, site):
    site.routes = {"/empty": sitemap({}), "/sitemap.xml": "<title>Not found</title>"}
    site.routes["/list"] = f"{site.url}/empty\nand so on"
    site.routes |= {"/moved.xml": redirect("/home"), "/home": "<p>Hello", "/sitemap.php": ""}
    site.routes["/notice"] = "<b>Warning</b>: no such key" + sitemap({f"{site.url}/home": None})
    site.routes["/news"] = Reply("", headers={"Content-Type": "application/rss+xml"})
    site.routes["/sitemap/"] = links("/home")
    assert "lists no page" in project.crawl("site", f"{site.url}/empty").err
    for path in ("/sitemap.xml", "/moved.xml", "/sitemap.php", "/notice", "/news", "/sitemap/"):
        is_named = "can't be read as one" in project.crawl("site", site.url + path).err
        assert is_named == (path != "/sitemap/"), path
    assert "line 2 of the sitemap" in project.crawl("site", f"{site.url}/list", code=1).err


def test_a_date_lasts_until_it_has_ended_everywhere():
    ends = {
        "2020-12-29": "2020-12-30T12:00Z",
        "2020-12-29Z": "2020-12-30T00:00Z",
        "2020-12-29+01:00": "2020-12-29T23:00Z",
        "2020-02": "2020-03-01T12:00Z",
        "2021": "2022-01-01T12:00Z",
        " 2020-12-29T10:30+02:00\n": "2020-12-29T08:31Z",
        "Tue, 29 Dec 2020 10:30:05 GMT": "2020-12-29T10:30:05Z",
    }
    expected = [datetime.fromisoformat(end).timestamp() for end in ends.values()]
    assert list(map(latest_moment, ends)) == expected
    assert latest_moment(" ") == 0
    unreadable = "soon", "2020-13", "9999", "20201229", "12/29/2020 10:30"
    for text in (time.strftime("%Y-%m"), "29 Dec 2020 08:02:15 PM PST", *unreadable):
        assert time.time() <= latest_moment(text) <= time.time()
