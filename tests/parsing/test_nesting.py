import pytest

from crawlproj.parsing.countries import parse_country
from crawlproj.parsing.links import extract_links
from crawlproj.parsing.movies import parse_movie
from crawlproj.parsing.nesting import MAX_DEPTH
from crawlproj.parsing.title import page_title

URL = "http://site.invalid/"
CONTENT = (
    "<title>纸鲸</title><a href=/end>end</a><p>◎片名 纸鲸</p>◎字幕"
    "<table><tr id=places_iso__row><td class=w2p_fw>ER</table>"
).encode()

each_parser = pytest.mark.parametrize(
    ("parse", "expected"),
    [
        (lambda page: parse_country(page, URL).iso, "ER"),
        (lambda page: parse_movie(page, URL).titles, ["纸鲸"]),
        (lambda page: extract_links(page, URL), [f"{URL}end"]),
        (lambda page: page_title(page.decode()), "纸鲸"),
    ],
    ids=["country", "movie", "links", "title"],
)


@each_parser
@pytest.mark.parametrize(
    "before",
    [
        b"<div>" * (MAX_DEPTH - 10),
        b"<p>text<br>" * MAX_DEPTH,
        b"<html><body></body></html>",
        b"<p>\0" + b"x" * 11_000_000,  # More than libxml2 takes in one text by default.
    ],
    ids=["deep", "long", "closed", "huge"],
)
def test_nothing_is_dropped_within_the_limit(parse, expected, before):
    assert parse(before + CONTENT) == expected


@each_parser
@pytest.mark.parametrize("unit", [b"<div>", b"<span></i>"])
def test_deeper_nesting_is_refused(parse, expected, unit):
    with pytest.raises(ValueError, match=f"limit of {MAX_DEPTH}"):
        parse(unit * (MAX_DEPTH + 1) + CONTENT)
