import gzip
import json
from html import escape
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor

from crawlproj.parsing.links import extract_links
from tests.support.fuzz import seeded

SITE = "http://site.invalid"
URL = f"{SITE}/a/b.html?q=1"


def anchors(*hrefs):
    return "".join(f'<a href="{escape(href)}">x</a>' for href in hrefs).encode()


def scrapys(response):
    links = LinkExtractor().extract_links(response)
    return list(dict.fromkeys(link.url.partition("#")[0] for link in links))


@pytest.mark.parametrize(
    ("href", "expected"),
    [
        ("/c", f"{SITE}/c"),
        (" \n/c?x=1&y=2#top ", f"{SITE}/c?x=1&y=2"),
        ("list_2.html", f"{SITE}/a/list_2.html"),
        ("../c", f"{SITE}/c"),
        ("/c/../d/./e", f"{SITE}/d/e"),
        ("/c #top", f"{SITE}/c%20"),
        ("?page=2", f"{SITE}/a/b.html?page=2"),
        ("#top", URL),
        ("//other.invalid/c", "http://other.invalid/c"),
        ("HTTPS://other.invalid/c", "https://other.invalid/c"),
        ("/é b", f"{SITE}/%C3%A9%20b"),
        ("/view?file=a.pdf", f"{SITE}/view?file=a.pdf"),
    ],
)
def test_makes_an_href_absolute_and_safe(href, expected):
    assert extract_links(anchors(href), URL) == [expected]


@pytest.mark.parametrize(
    "href",
    [
        *("mailto:a@site.invalid", "javascript:go()", "ftp://site.invalid/c", "file:///c"),
        *("/c.PDF", "c.tar.gz", "/c.zip?v=1", "/c.png#top"),
        *("http://[broken/", "http://site.invalid:port/", "http://site.invalid:99999/", "https://"),
    ],
)
def test_skips_what_is_no_web_page(href):
    assert extract_links(anchors(href, "/next"), URL) == [f"{SITE}/next"]


def test_keeps_page_order_and_drops_repeats():
    page = anchors("/z", "/y", "/z#more", f"{SITE}/y") + b"<map><AREA HREF=/x></map><a>none</a>"
    assert extract_links(page, URL) == [f"{SITE}/z", f"{SITE}/y", f"{SITE}/x"]


def test_ignores_text_that_only_looks_like_a_link():
    page = b"<!-- <a href=/1> --><script>'<a href=/2>'</script><p title='<a href=/3>'><a href=/4>"
    assert extract_links(page, URL) == [f"{SITE}/4"]


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("https://cdn.invalid/d/", ["https://cdn.invalid/d/c", "https://cdn.invalid/e"]),
        ("/d/", [f"{SITE}/d/c", f"{SITE}/e"]),
        ("http://[broken", [f"{SITE}/a/c", f"{SITE}/e"]),
        ("javascript:go()", [f"{SITE}/a/c", f"{SITE}/e"]),
    ],
)
def test_honours_a_usable_base(base, expected):
    assert extract_links(f'<base href="{base}">'.encode() + anchors("c", "/e"), URL) == expected


@pytest.mark.parametrize(
    "origin", ["http://127.0.0.1:8000", "http://[::1]:81", "http://me:pw@site.invalid:54321"]
)
def test_a_root_relative_link_keeps_the_whole_origin(origin):
    assert extract_links(anchors("/c"), f"{origin}/a") == [f"{origin}/c"]


def test_a_query_is_escaped_in_the_encoding_of_the_page():
    page = '<a href="/影?q=影">'.encode("gbk")
    assert extract_links(page, URL, "gb18030") == [f"{SITE}/%E5%BD%B1?q=%D3%B0"]


def test_reads_utf16():
    page = '\ufeff<a href="/c?q=é"><a href="d?q=1">'.encode("utf-16-le")
    assert extract_links(page, URL, "utf-16-le") == [f"{SITE}/c?q=%C3%A9", f"{SITE}/a/d?q=1"]


def test_keep_sees_each_href_as_written():
    seen = []

    def keep(href):
        seen.append(href)
        return "view" in href

    page = anchors(" view/1#top ", "/login", "/login")
    assert extract_links(page, URL, keep=keep) == [f"{SITE}/a/view/1"]
    assert seen == ["view/1#top", "/login"]


PIECES = [*"//..??aZ9-_~,+=:@!$&*();'[]|% é#\\", "%2e", "%2F", "%7e", "..", ".pdf", ".html"]
PATHS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
STARTS = ["/", "/a", "a", f"{SITE}/", "https://b.invalid:8080/", "http://B.invalid:80/"]


@seeded
@given(st.sampled_from(STARTS), st.lists(st.sampled_from(PIECES), max_size=8))
def test_agrees_with_scrapy_on_any_path(start, pieces):
    href = start + "".join(pieces)
    if href.startswith(("//", "/\\")):
        href = "/a" + href
    response = HtmlResponse(URL, body=anchors(href), encoding="utf-8")
    assert extract_links(response.body, URL) == scrapys(response)


@seeded
@given(PATHS, PATHS, PATHS.filter(lambda href: " " not in href))
def test_an_href_leads_where_it_should_from_each_page_that_has_it(path, other_path, href):
    pages = [f"{SITE}/{path}", f"{SITE}/{other_path}", SITE, f"{SITE}?a=/b/"]
    urls = [Request(page).url for page in pages]
    remembered = [extract_links(anchors(href), url) for url in urls]
    # No href with a tab in it is remembered, and joining drops the tab.
    assert remembered == [extract_links(anchors(f"{href[0]}\t{href[1:]}"), url) for url in urls]


@seeded
@given(st.sampled_from(["", "//", "http://", "http://["]), st.text(), st.binary())
def test_junk_gives_only_requestable_urls(start, text, junk):
    links = extract_links(anchors("/first", start + text) + b"<a href=" + junk + b">", URL)
    assert links[0] == f"{SITE}/first"
    for link in links:
        assert link.isascii()
        assert "#" not in link
        assert urlsplit(link).scheme in ("http", "https")


def test_agrees_with_scrapy_on_recorded_pages(recorded):
    urls = json.loads((recorded / "web/urls.json").read_text("utf-8"))
    assert urls
    for name, url in urls.items():
        response = HtmlResponse(url, body=gzip.decompress((recorded / "web" / name).read_bytes()))
        assert extract_links(response.body, url, response.encoding) == scrapys(response), name
