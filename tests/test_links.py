"""`crawlproj.links.LinkExtractor` against Scrapy's."""

import gzip
import inspect
import json
import random
from html import escape

import pytest
from scrapy import linkextractors
from scrapy.http import HtmlResponse, XmlResponse

from crawlproj.links import LinkExtractor
from tests.support.fuzz import EXAMPLES
from tests.support.recorded import SHARED, needs_recordings

ARGUMENTS = [
    {},
    {"allow": r"\d", "deny": ["#t", "/c/"], "unique": False},
    {"allow_domains": "site.invalid", "deny_domains": ["www.site.invalid"], "deny_extensions": []},
    {"restrict_css": ["div", "li"], "restrict_text": "[a1]", "canonicalize": True},
    {"tags": ["img", "link"], "attrs": ["src", "href"], "strip": False, "deny_extensions": "css"},
    {"process_value": lambda url: None if "2" in url else url.replace("http://site.invalid", "..")},
    {"tags": ()},
]
if "deny_tags" in inspect.signature(linkextractors.LinkExtractor).parameters:
    ARGUMENTS.append({"tags": "*", "attrs": "*", "deny_tags": "img", "deny_attrs": ["rel"]})
PIECES = [
    *("http://", "https://", "HTTP://", "//", "site.invalid", "www.site.invalid", ":80", ":x", "@"),
    *("/", "/", "../", "./", ".", "c", "1", "2", ".html", ".PDF", ".css", "?", "?b=1&a=2", ";p"),
    *("#", "#t", "#é", " ", "\t", "\n", "é", "%", "%2F", "[", "]", "\\", "|", "'", ":", "mailto:"),
]
PAGES = ["http://site.invalid", "https://site.invalid/a/b;x?q=/1#f/", "http://site.invalid:81/é/c/"]


def outcome(extractor, response):
    try:
        return [vars_of(link) for link in extractor.extract_links(response)]
    except ValueError as error:
        return str(error)


def vars_of(link):
    return link.url, link.text, link.fragment, link.nofollow


def pairs():
    return [(LinkExtractor(**a), linkextractors.LinkExtractor(**a)) for a in ARGUMENTS]


@pytest.mark.fuzz
def test_any_href_gives_scrapys_link():
    chance, extractors, found = random.Random(29), pairs(), 0

    def href():
        return escape("".join(chance.choices(PIECES, k=chance.randint(0, 5))))

    for _ in range(EXAMPLES):
        tags = [
            '<a href="%s">1</a>',
            '<div><a rel=nofollow href="%s">b</a></div>',
            '<img src="%s">',
        ]
        base = chance.choice(["", "", f'<base href="{href()}">'])
        body = base + "".join(chance.choice(tags) % href() for _ in range(12))
        encoding = chance.choice(["utf-8", "latin-1"])
        response = HtmlResponse(chance.choice(PAGES), body=body, encoding=encoding)
        for ours, scrapys in extractors:
            links = outcome(scrapys, response)
            assert outcome(ours, response) == links, body
            found += len(links)
    assert found > 10 * EXAMPLES


def test_it_takes_arguments_by_position_and_reads_xhtml():
    body = b'<html xmlns="http://www.w3.org/1999/xhtml"><a href="/1">A</a><a href="/b"/></html>'
    response = XmlResponse("http://site.invalid/", body=body)
    links = LinkExtractor(r"/\d").extract_links(response)
    assert links == linkextractors.LinkExtractor(r"/\d").extract_links(response) != []


@needs_recordings
def test_real_pages_give_scrapys_links():
    folder, extractors = SHARED / "data/web", pairs()
    for number, (name, url) in enumerate(json.loads((folder / "urls.json").read_text()).items()):
        response = HtmlResponse(url, body=gzip.decompress((folder / name).read_bytes()))
        for ours, scrapys in (extractors[0], extractors[1 + number % 4]):
            assert outcome(ours, response) == outcome(scrapys, response), url
